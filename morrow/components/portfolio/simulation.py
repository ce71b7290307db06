"""The daily loop of a portfolio backtest."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day
from morrow.components.domain.settings import StudyOptions
from morrow.components.features.panel import Panel
from morrow.components.portfolio.broker import Broker, Trade
from morrow.components.portfolio.market_history import MarketHistory, find_scored_date_indices
from morrow.components.portfolio.strategy import TopKDropoutStrategy

_MIN_DEFAULT_CASH = 1_000_000
_DEFAULT_CASH_PER_HOLDING = 200_000
_SCORE_INTERVAL_QUANTILE = 0.9


@dataclass(frozen=True)
class SimulationResult:
    """The history of a simulation. `equity` and `dividends` have one value for the close of each of `dates`."""

    market: MarketHistory
    strategy: TopKDropoutStrategy
    dates: np.ndarray
    equity: np.ndarray
    dividends: np.ndarray  # received on each day, before tax
    last_score_date: Day
    trades: pd.DataFrame  # the fields of `Trade`, with `symbol` instead of `symbol_index`
    unfilled_counts: dict[str, int]  # by reason code
    position_history: pd.DataFrame  # one row per position and date: `date_index`, `row` and `weight`


class _PositionRecord(NamedTuple):
    date_index: int
    row: int  # of the symbol's latest bar in the panel
    weight: float  # as a fraction of the equity


def _find_last_date_index(panel: Panel, scored_date_indices: np.ndarray, options: StudyOptions) -> int:
    """Return the date index on which the orders of the next scores would have filled, had there been any."""
    gaps = np.diff(scored_date_indices)
    interval = np.quantile(gaps, _SCORE_INTERVAL_QUANTILE, method="higher") if len(gaps) else options.rebalance_every
    return int(min(scored_date_indices[-1] + 1 + max(interval, options.hold), len(panel.dates) - 1))


def _build_trade_table(trades: list[Trade], symbols: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(trades, columns=["date", "symbol", "side", "shares", "price", "cost", "dividend_tax"])
    symbol_indices = table["symbol"].to_numpy(int)
    return table.astype({"date": "datetime64[s]"}).assign(symbol=np.array(symbols, object)[symbol_indices])


def _build_position_table(records: list[_PositionRecord]) -> pd.DataFrame:
    column_types = {"date_index": int, "row": int, "weight": float}
    return pd.DataFrame(records, columns=list(column_types)).astype(column_types)


def simulate_portfolio(panel: Panel, rows: np.ndarray, scores: np.ndarray, options: StudyOptions) -> SimulationResult:
    """Trade on `scores`, one for each of the panel's `rows`, from the first scored date until the scores run out."""
    row_scores = np.full(len(panel), np.nan)
    row_scores[rows] = scores
    scored_date_indices = find_scored_date_indices(panel, row_scores)
    first_date_index = int(scored_date_indices[0])
    last_date_index = _find_last_date_index(panel, scored_date_indices, options)
    market = MarketHistory(panel, first_date_index, options)
    snapshot = market.get_snapshot(first_date_index, row_scores, scored_date_indices)
    strategy = TopKDropoutStrategy.from_options(options, int(np.isfinite(snapshot.scores).sum()))
    initial_cash = options.cash or max(_MIN_DEFAULT_CASH, _DEFAULT_CASH_PER_HOLDING * strategy.holdings)
    broker = Broker(initial_cash, strategy)

    equity = [broker.cash]
    cumulative_dividends = [0.0]
    position_records = []
    for date_index in range(first_date_index + 1, last_date_index + 1):
        orders = strategy.generate_orders(snapshot, broker.positions, broker.cash)
        broker.execute_orders(orders, snapshot, market.get_quotes(date_index))
        snapshot = market.get_snapshot(date_index, row_scores, scored_date_indices)
        equity.append(broker.compute_equity(snapshot))
        cumulative_dividends.append(broker.total_dividends)
        latest_rows = market.get_latest_bars(date_index).rows
        mark_price = snapshot.mark_price
        for symbol_index, shares in broker.positions.items():
            weight = shares * mark_price[symbol_index] / equity[-1]
            position_records.append(_PositionRecord(date_index, latest_rows[symbol_index], weight))

    return SimulationResult(
        market=market,
        strategy=strategy,
        dates=panel.dates[first_date_index : last_date_index + 1],
        equity=np.array(equity),
        dividends=np.diff(cumulative_dividends, prepend=0),
        last_score_date=panel.dates[scored_date_indices[-1]],
        trades=_build_trade_table(broker.trades, panel.symbols),
        unfilled_counts=dict(broker.unfilled_counts),
        position_history=_build_position_table(position_records),
    )
