"""Generating the next trading day's orders for a user's positions. No order is submitted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.features.panel import Panel
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.market.securities import Security
from morrow.components.portfolio.market_history import MarketHistory, MarketSnapshot
from morrow.components.portfolio.strategy import Order, Positions, TopKDropoutStrategy
from morrow.components.publishing.flags import compute_flags, get_last_rows, infer_st_from_names
from morrow.components.publishing.order_reasons import OrderExplainer
from morrow.components.publishing.order_size import split_order
from morrow.components.publishing.raw_prices import check_raw_prices, compare_broker_prices
from morrow.components.sources.readers.positions import PositionFile
from morrow.components.storage.context import CommandContext


class BrokerOrder(NamedTuple):
    """An order within the exchange's size limits. `price` is the last close, and `value` is `shares` times that."""

    symbol: str
    name: str | None
    side: str
    shares: int
    price: float
    value: float
    flags: list[str]


class PositionDecision(NamedTuple):
    """A current position, and why it is sold or kept."""

    symbol: str
    name: str
    shares: int
    reason: str


@dataclass(frozen=True)
class OrderList:
    """The orders for `trade_date`, from the scores of `as_of`. Dates are YYYY-MM-DD.

    Attributes:
        holdings, swaps: The strategy's effective settings.
        shares_column: The column of the positions file from which the share counts were read.
        halted_symbols: The positions that cannot be traded.
        uncovered_symbols: The positions that are not stocks of the study.
    """

    as_of: str
    trade_date: str
    trade_at: str
    holdings: int
    swaps: int
    cash: float
    shares_column: str
    positions: list[PositionDecision]
    orders: list[BrokerOrder]
    no_orders_reason: str | None
    halted_symbols: list[str]
    uncovered_symbols: list[str]
    warnings: list[str]


def require_current_bars(context: CommandContext, panel: Panel) -> None:
    """Raise an error if a trading day has closed since the last date of `panel`."""
    as_of = panel.dates[-1]
    if panel.exchanges[0].count_days_behind(as_of, context.effective_time):
        raise InvalidInputError(
            Message("The forecasts are stale: the market has closed since {day}. Run `morrow run` first.", day=as_of)
        )


def align_forecast_scores(panel: Panel, forecasts: pd.DataFrame) -> np.ndarray:
    """Return one score for each row of `panel`. All are NaN except those of the forecasts as of its last date."""
    current_forecasts = forecasts[get_dates(forecasts, "as_of") == panel.dates[-1]]
    scores = np.full(len(panel), np.nan)
    scores[get_last_rows(panel, current_forecasts["symbol"])] = current_forecasts["score"]
    return scores


def _build_latest_snapshot(config: StudyConfig, panel: Panel, scores: np.ndarray, names: pd.Series) -> MarketSnapshot:
    """Return the market at the last close. Unless `with_st` is set, a stock with an ST name is not eligible."""
    last_date_index = len(panel.dates) - 1
    market = MarketHistory(panel, last_date_index, config)
    if not config.with_st:
        last_rows = panel.symbol_offsets[1:] - 1
        market.is_eligible[last_rows] &= ~infer_st_from_names(names, panel, last_rows)
    return market.get_snapshot(last_date_index, scores)


def _build_strategy(config: StudyConfig, snapshot: MarketSnapshot, positions: Positions) -> TopKDropoutStrategy:
    """Return the strategy. Its default `holdings` is at least the number of positions, to avoid a forced sell-off."""
    ranked_count = int(np.isfinite(snapshot.scores).sum())
    if not ranked_count:
        raise InvalidInputError(
            Message("No stock has a score for {day}, so no orders can be generated.", day=snapshot.date)
        )
    strategy = TopKDropoutStrategy.from_options(config, ranked_count)
    position_count = sum(not snapshot.is_long_suspended[symbol_index] for symbol_index in positions)
    if config.holdings or position_count <= strategy.holdings:
        return strategy
    return TopKDropoutStrategy.from_options(config.model_copy(update={"holdings": position_count}), ranked_count)


def _explain_positions(
    position_file: PositionFile, stock_indices: dict[str, int], explainer: OrderExplainer
) -> list[PositionDecision]:
    decisions = []
    for symbol, shares in position_file.items():
        if symbol in stock_indices:
            reason = explainer.explain_position(stock_indices[symbol])
        else:
            reason = Message("Kept: it is not a stock of the study.")
        decisions.append(PositionDecision(symbol, position_file.names[symbol], shares, reason))
    return decisions


def _collect_warnings(panel: Panel, position_file: PositionFile, explainer: OrderExplainer) -> list[str]:
    """Return the warnings on prices and unfilled positions. Raise an error if the bars have adjusted prices."""
    warnings = [*position_file.warnings, *check_raw_prices(panel, explainer.get_considered_indices())]
    last_closes = {
        panel.symbols[symbol_index]: float(explainer.snapshot.last_close[symbol_index])
        for symbol_index in explainer.positions
    }
    warnings += compare_broker_prices(last_closes, position_file.market_prices)
    open_slots_warning = explainer.explain_open_slots() if explainer.orders else None
    if open_slots_warning:
        warnings.append(open_slots_warning)
    return warnings


def _build_broker_orders(
    orders: list[Order], panel: Panel, snapshot: MarketSnapshot, names: list[str | None], flags: list[list[str]]
) -> list[BrokerOrder]:
    """Price `orders` and split those above the exchange's maximum. `names` and `flags` are indexed by symbol."""
    broker_orders = []
    for symbol_index, side, total_shares in orders:
        symbol = panel.symbols[symbol_index]
        price = float(snapshot.last_close[symbol_index])
        for shares in split_order(total_shares, snapshot.boards[symbol_index]):
            value = round(shares * price, 2)
            broker_orders.append(
                BrokerOrder(symbol, names[symbol_index], side, shares, price, value, flags[symbol_index])
            )
    return broker_orders


def build_order_list(
    context: CommandContext,
    config: StudyConfig,
    panel: Panel,
    scores: np.ndarray,
    position_file: PositionFile,
    cash: float,
) -> OrderList:
    """Apply the strategy of `config` at the last close. `scores` has one value for each row of `panel`."""
    securities = MarketDataLoader(context).load_securities(config)
    names: list[str | None] = [securities.get(symbol, Security()).name for symbol in panel.symbols]
    name_column = pd.Series(names, dtype="str")
    snapshot = _build_latest_snapshot(config, panel, scores, name_column)

    last_rows = panel.symbol_offsets[1:] - 1
    stock_indices = {symbol: index for index, symbol in enumerate(panel.symbols) if panel.is_stock[last_rows[index]]}
    positions = {stock_indices[symbol]: shares for symbol, shares in position_file.items() if symbol in stock_indices}
    strategy = _build_strategy(config, snapshot, positions)
    orders = strategy.generate_orders(snapshot, positions, cash)
    explainer = OrderExplainer(strategy, snapshot, positions, orders)
    warnings = _collect_warnings(panel, position_file, explainer)
    is_stale = np.zeros(len(last_rows), bool)  # a stock without a bar on the last date is flagged as halted instead
    flags = compute_flags(panel, last_rows, name_column, is_stale, is_halted=snapshot.days_since_last_bar > 0)
    return OrderList(
        as_of=str(snapshot.date),
        trade_date=str(panel.exchanges[0].add_trading_days(snapshot.date, 1)),
        trade_at=config.trade_at,
        holdings=strategy.holdings,
        swaps=strategy.swaps,
        cash=cash,
        shares_column=position_file.column_name,
        positions=_explain_positions(position_file, stock_indices, explainer),
        orders=_build_broker_orders(orders, panel, snapshot, names, flags),
        no_orders_reason=explainer.explain_no_orders(),
        halted_symbols=[panel.symbols[index] for index in positions if "halted" in flags[index]],
        uncovered_symbols=sorted(position_file.keys() - stock_indices.keys()),
        warnings=warnings,
    )
