"""Order generation from scores, positions and cash. The backtest and `morrow orders` both use it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from morrow.components.domain.settings import StudyOptions
from morrow.components.market.costs import CostModel
from morrow.components.portfolio.market_history import MarketSnapshot

Positions = dict[int, int]  # shares, by symbol index
_MIN_DEFAULT_HOLDING_DAYS = 10  # trading days; determines the default number of swaps
_MAX_DEFAULT_HOLDINGS = 50
_SYMBOLS_PER_DEFAULT_HOLDING = 10
_PRICE_BUFFER = 1.05  # a price may rise by this factor before an order fills


class Order(NamedTuple):
    """An order for the next trading day."""

    symbol_index: int  # into the panel's symbols
    side: Literal["buy", "sell"]
    shares: int


@dataclass(frozen=True)
class TopKDropoutStrategy:
    """Top-k dropout: hold the `holdings` best-scored symbols in equal weights, and replace `swaps` per rebalance."""

    holdings: int
    swaps: int
    rebalance_every: int  # trading days
    cost_model: CostModel
    has_explicit_swaps: bool = False  # then `swaps` also limits the sales of holdings that the scores omit

    @classmethod
    def from_options(cls, options: StudyOptions, symbol_count: int) -> "TopKDropoutStrategy":
        """Build the strategy. The default number of holdings depends on `symbol_count`, the scored symbols."""
        default_holdings = int(np.clip(symbol_count // _SYMBOLS_PER_DEFAULT_HOLDING, 1, _MAX_DEFAULT_HOLDINGS))
        holdings = options.holdings or default_holdings
        holding_days = max(_MIN_DEFAULT_HOLDING_DAYS, options.hold)
        swaps = options.swaps or max(1, holdings * options.rebalance_every // holding_days)
        return cls(
            holdings=holdings,
            swaps=min(swaps, holdings),
            rebalance_every=options.rebalance_every,
            cost_model=CostModel(options.commission, options.slippage),
            has_explicit_swaps=options.swaps is not None,
        )

    def generate_orders(self, snapshot: MarketSnapshot, positions: Positions, cash: float) -> list[Order]:
        """Return the sales, then the purchases, each in order of priority.

        Long-suspended positions are ignored. Between rebalances, only holdings that became ineligible are sold.
        """
        is_long_suspended = snapshot.is_long_suspended
        prices = snapshot.last_close
        held_indices = [index for index in sorted(positions) if not is_long_suspended[index]]
        if held_indices and not snapshot.is_rebalance_day:
            return [Order(index, "sell", positions[index]) for index in held_indices if snapshot.is_ineligible[index]]

        target_value = (cash + sum(positions[index] * prices[index] for index in held_indices)) / self.holdings
        top_indices = self._select_top_symbols(snapshot, held_indices, target_value)
        sold_indices = self._select_sales(snapshot, held_indices, top_indices)
        for index in sold_indices:
            value = positions[index] * prices[index]
            cash += value - self.cost_model.compute_cost(value, snapshot.date, snapshot.boards[index], is_sale=True)

        free_slot_count = max(0, self.holdings - len(held_indices) + len(sold_indices))
        bought_indices = [index for index in top_indices if index not in held_indices][:free_slot_count]
        sales = [Order(index, "sell", positions[index]) for index in sold_indices]
        return sales + self._build_purchases(snapshot, bought_indices, target_value, cash / _PRICE_BUFFER)

    def _select_top_symbols(self, snapshot: MarketSnapshot, held_indices: list[int], target_value: float) -> list[int]:
        """Return up to `holdings` symbol indices, best score first.

        A symbol that is not held is skipped if its minimum order costs more than `target_value`.
        """
        ranking = np.argsort(-snapshot.scores, kind="stable")[: np.isfinite(snapshot.scores).sum()]
        top_indices = []
        for index in map(int, ranking):
            min_order_value = snapshot.boards[index].min_order_shares * snapshot.last_close[index] * _PRICE_BUFFER
            if index in held_indices or min_order_value <= target_value:
                top_indices.append(index)
            if len(top_indices) == self.holdings:
                break
        return top_indices

    def _select_sales(self, snapshot: MarketSnapshot, held_indices: list[int], top_indices: list[int]) -> list[int]:
        """Return the holdings to sell: the ineligible, those that `--scores` omits, then the worst outside the top.

        Any other holding without a score is kept.
        """
        scores = snapshot.scores
        sold_indices = [index for index in held_indices if snapshot.is_ineligible[index]]
        omitted_indices = [index for index in held_indices if snapshot.is_omitted_from_scores[index]]
        if self.has_explicit_swaps:
            omitted_indices = omitted_indices[: max(0, self.swaps - len(sold_indices))]
        sold_indices += omitted_indices
        outranked_indices = [index for index in held_indices if index not in top_indices and np.isfinite(scores[index])]
        outranked_indices.sort(key=lambda index: scores[index])
        return sold_indices + outranked_indices[: max(0, self.swaps - len(sold_indices))]

    def _build_purchases(
        self, snapshot: MarketSnapshot, symbol_indices: list[int], target_value: float, cash: float
    ) -> list[Order]:
        """Return an order of up to `target_value` for each symbol in turn, while `cash` lasts."""
        purchases = []
        for index in symbol_indices:
            price = snapshot.last_close[index]
            budget = min(target_value, cash)
            shares = self.cost_model.compute_affordable_shares(budget, price, snapshot.date, snapshot.boards[index])
            if shares:
                purchases.append(Order(index, "buy", shares))
                cash -= shares * price
        return purchases
