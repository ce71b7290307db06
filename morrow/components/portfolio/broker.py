"""The simulated broker: cash, positions, corporate actions and order execution."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from morrow.components.domain.bars import Day
from morrow.components.market.boards import Board
from morrow.components.market.costs import get_dividend_tax_rate
from morrow.components.portfolio.market_history import MarketSnapshot, Quotes
from morrow.components.portfolio.strategy import Order, Positions, TopKDropoutStrategy

_MAX_PARTICIPATION_RATE = 0.1  # one order's fraction of the day's traded value
_MAX_DIVIDEND_YIELD = 0.15  # a larger gap between the previous close and the pre_close is a split


class Trade(NamedTuple):
    """A filled order."""

    date: Day
    symbol_index: int
    side: str
    shares: int
    price: float
    cost: float  # fees, stamp duty, slippage and `dividend_tax`
    dividend_tax: float


@dataclass
class _TaxLot:
    """A position's tax basis. The strategy never adds to a position, so each has one purchase."""

    purchase_date: Day
    untaxed_dividends: float = 0.0


def _find_blocking_reason(order: Order, quotes: Quotes) -> str | None:
    """Return the reason code if the market prevents `order` from filling, else None."""
    if np.isnan(quotes.price[order.symbol_index]):
        return "halted"
    if quotes.is_unconfirmed[order.symbol_index]:
        return "doubted_price"
    if order.side == "buy":
        return "limit_up" if quotes.limit_side[order.symbol_index] == 1 else None
    return "limit_down" if quotes.limit_side[order.symbol_index] == -1 else None


class Broker:
    """An account that executes a strategy's orders, one trading day at a time."""

    def __init__(self, cash: float, strategy: TopKDropoutStrategy) -> None:
        self.cash = float(cash)
        self.positions: Positions = {}
        self.trades: list[Trade] = []
        self.unfilled_counts: Counter[str] = Counter()  # blocked or reduced orders, by reason code (a JSON key)
        self.total_dividends = 0.0  # before tax
        self._strategy = strategy
        self._tax_lots: dict[int, _TaxLot] = {}

    def compute_equity(self, snapshot: MarketSnapshot) -> float:
        """Return the cash plus the value of the positions at the mark prices of `snapshot`."""
        symbol_indices = list(self.positions)
        return self.cash + float(snapshot.mark_price[symbol_indices] @ list(self.positions.values()))

    def execute_orders(self, orders: list[Order], snapshot: MarketSnapshot, quotes: Quotes) -> None:
        """Apply the corporate actions in `quotes`, then fill `orders` in sequence at its prices.

        `snapshot` is the previous close, at which the orders were generated.
        """
        self._apply_symbol_changes(quotes)
        self._apply_dividends_and_splits(quotes)
        is_long_suspended = snapshot.is_long_suspended
        is_long_suspended[[change.new_symbol_index for change in quotes.symbol_changes]] = False
        for order in orders:
            reason = _find_blocking_reason(order, quotes)
            position_count = sum(not is_long_suspended[symbol_index] for symbol_index in self.positions)
            if not reason and order.side == "buy" and position_count >= self._strategy.holdings:
                reason = "no_room"  # a sale did not fill
            if reason:
                self.unfilled_counts[reason] += 1
            else:
                self._fill_order(order, snapshot.boards[order.symbol_index], quotes)

    def _apply_symbol_changes(self, quotes: Quotes) -> None:
        for change in quotes.symbol_changes:
            if change.old_symbol_index in self.positions:
                self.positions[change.new_symbol_index] = self.positions.pop(change.old_symbol_index)
                self._tax_lots[change.new_symbol_index] = self._tax_lots.pop(change.old_symbol_index)

    def _apply_dividends_and_splits(self, quotes: Quotes) -> None:
        """Pay a dividend in cash. A split adds shares, and pays cash for a fractional share."""
        for symbol_index, shares in self.positions.items():
            previous_close = quotes.previous_close[symbol_index]
            pre_close = quotes.pre_close[symbol_index]
            if np.isnan(pre_close):
                continue
            is_split = abs(previous_close / pre_close - 1) > _MAX_DIVIDEND_YIELD
            new_shares = int(shares * previous_close / pre_close + 1e-6) if is_split else shares
            payment = shares * previous_close - new_shares * pre_close
            self.positions[symbol_index] = new_shares
            self.cash += payment
            if not is_split:
                self.total_dividends += payment
                self._tax_lots[symbol_index].untaxed_dividends += payment

    def _withhold_dividend_tax(self, symbol_index: int, sold_shares: int, sale_date: Day, board: Board) -> float:
        """Return the tax on the dividends of `sold_shares`, and remove those dividends from the tax lot."""
        lot = self._tax_lots[symbol_index]
        dividends = lot.untaxed_dividends * sold_shares / self.positions[symbol_index]
        lot.untaxed_dividends -= dividends
        return dividends * get_dividend_tax_rate(lot.purchase_date, sale_date, board) if dividends > 0 else 0.0

    def _limit_order_size(self, order: Order, price: float, board: Board, quotes: Quotes) -> int:
        """Return the number of shares that cash and liquidity allow, and count the order if either reduces it.

        A sale is for the whole position, which a split may have changed since the order.
        """
        if order.side == "sell":
            shares = self.positions.get(order.symbol_index, 0)
        else:
            affordable_shares = self._strategy.cost_model.compute_affordable_shares(
                self.cash, price, quotes.date, board
            )
            shares = min(order.shares, affordable_shares)
        max_value = _MAX_PARTICIPATION_RATE * quotes.traded_value[order.symbol_index]
        if shares * price > max_value:
            self.unfilled_counts["cut_by_turnover"] += 1
            return board.round_to_lots(max_value / price)
        if order.side == "buy" and shares < order.shares:
            self.unfilled_counts["cut_by_cash"] += 1
        return shares

    def _fill_order(self, order: Order, board: Board, quotes: Quotes) -> None:
        symbol_index = order.symbol_index
        price = float(quotes.price[symbol_index])
        shares = self._limit_order_size(order, price, board, quotes)
        if not shares:
            return
        is_sale = order.side == "sell"
        dividend_tax = self._withhold_dividend_tax(symbol_index, shares, quotes.date, board) if is_sale else 0.0
        cost = self._strategy.cost_model.compute_cost(shares * price, quotes.date, board, is_sale=is_sale)
        cost += dividend_tax
        held_shares = self.positions.get(symbol_index, 0)
        if not held_shares:
            self._tax_lots[symbol_index] = _TaxLot(quotes.date)
        share_change = -shares if is_sale else shares
        self.cash -= share_change * price + cost
        self.positions[symbol_index] = held_shares + share_change
        if not self.positions[symbol_index]:
            del self.positions[symbol_index]
        self.trades.append(Trade(quotes.date, symbol_index, order.side, shares, price, cost, dividend_tax))
