"""Why the strategy sold or kept each position, and why it bought no more."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from morrow.components.domain.messages import Message
from morrow.components.portfolio.market_history import MarketSnapshot
from morrow.components.portfolio.strategy import Order, Positions, TopKDropoutStrategy


@dataclass(frozen=True)
class OrderExplainer:
    """Explains the `orders` that `strategy` generated for `positions`. Stocks are identified by symbol index."""

    strategy: TopKDropoutStrategy
    snapshot: MarketSnapshot
    positions: Positions
    orders: list[Order]

    @cached_property
    def ranked_indices(self) -> list[int]:
        """The stocks that have a score, best first."""
        scores = self.snapshot.scores
        return np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()].tolist()

    @cached_property
    def sold_indices(self) -> set[int]:
        """The indices of the symbols with a sell order."""
        return {order.symbol_index for order in self.orders if order.side == "sell"}

    @cached_property
    def bought_indices(self) -> set[int]:
        """The indices of the symbols with a buy order."""
        return {order.symbol_index for order in self.orders if order.side == "buy"}

    @cached_property
    def _active_count(self) -> int:
        """The number of positions that are not long suspended."""
        return sum(not self.snapshot.is_long_suspended[symbol_index] for symbol_index in self.positions)

    @property
    def _is_rebalance_day(self) -> bool:
        return not self._active_count or self.snapshot.is_rebalance_day

    def get_considered_indices(self) -> list[int]:
        """Return the stocks whose prices determined the orders, including those skipped as too expensive."""
        bought_ranks = [self.ranked_indices.index(symbol_index) + 1 for symbol_index in self.bought_indices]
        considered_count = max([self.strategy.holdings, *bought_ranks])
        return [*self.positions, *self.ranked_indices[:considered_count]]

    def explain_position(self, symbol_index: int) -> str:
        """Return why the position is sold or kept."""
        is_sold = symbol_index in self.sold_indices
        if self.snapshot.days_since_last_bar[symbol_index] > 0:
            return Message("Kept: it has no bar on {date}, so it counts as halted.", date=self.snapshot.date)
        if self.snapshot.is_ineligible[symbol_index]:
            return Message("Sold: it is ST, newly listed, or not a member of the study's universe.")
        if np.isnan(self.snapshot.scores[symbol_index]):
            if is_sold:
                return Message("Sold: it has no score for {date}.", date=self.snapshot.date)
            if self.snapshot.is_omitted_from_scores[symbol_index] and self._is_rebalance_day:
                return Message("Kept: it has no score, but --swaps {swaps} is used up.", swaps=self.strategy.swaps)
            return Message("Kept: it has no score for {date}.", date=self.snapshot.date)
        rank = self.ranked_indices.index(symbol_index) + 1
        holdings = self.strategy.holdings
        if is_sold:
            return Message("Sold: rank {rank} is outside the top {holdings}.", rank=rank, holdings=holdings)
        if rank <= holdings:
            return Message("Kept: rank {rank} is within the top {holdings}.", rank=rank, holdings=holdings)
        if not self._is_rebalance_day:
            return Message("Kept: rank {rank}, but this is not a rebalance day.", rank=rank)
        if len(self.sold_indices) >= self.strategy.swaps:
            return Message("Kept: rank {rank}, but --swaps {swaps} is used up.", rank=rank, swaps=self.strategy.swaps)
        return Message("Kept: rank {rank}, but one lot of each better stock costs too much.", rank=rank)

    def explain_open_slots(self) -> str | None:
        """Return why the orders leave fewer than `holdings` positions. None if they do not, or between rebalances."""
        position_count = self._active_count - len(self.sold_indices) + len(self.bought_indices)
        if position_count >= self.strategy.holdings or not self._is_rebalance_day:
            return None
        if set(self.ranked_indices) - self.positions.keys() - self.bought_indices:
            if self.bought_indices:
                return Message(
                    "Only {count} of {holdings} positions are filled: the cash left after a 5% reserve for price "
                    "moves, or the equal-weight position size, is less than one lot of any other stock.",
                    count=position_count,
                    holdings=self.strategy.holdings,
                )
            return Message(
                "Only {count} of {holdings} positions are filled: one lot of another stock costs more than the cash "
                "left or the equal-weight position size. Raise --cash or lower --holdings.",
                count=position_count,
                holdings=self.strategy.holdings,
            )
        return Message(
            "Only {count} of {holdings} positions are filled: no other eligible stock has a score.",
            count=position_count,
            holdings=self.strategy.holdings,
        )

    def explain_no_orders(self) -> str | None:
        """Return why there are no orders, or None if there are some."""
        if self.orders:
            return None
        if not self._is_rebalance_day:
            interval = self.strategy.rebalance_every
            return Message(
                "This is not a rebalance day: the next --rebalance-every {interval} period starts in {count} sessions.",
                interval=interval,
                count=-self.snapshot.session_index % interval,
            )
        return self.explain_open_slots() or Message(
            "The portfolio is full with --holdings {holdings}, and no position is due to be sold.",
            holdings=self.strategy.holdings,
        )
