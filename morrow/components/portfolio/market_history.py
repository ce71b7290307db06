"""Daily views of a panel: the strategy's snapshot at a close, and the broker's quotes on the next day."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from morrow.components.domain.bars import EXTERNAL_SCORE_COLUMN, ST_COLUMN, Day
from morrow.components.domain.settings import StudyOptions
from morrow.components.features.panel import Panel
from morrow.components.market.boards import Board, get_board
from morrow.components.portfolio.symbol_changes import SymbolChange, find_symbol_changes

LONG_SUSPENSION_DAYS = 20  # trading days without a bar, after which a holding is marked down
WRITE_OFF_DAYS = 120  # trading days without a bar, after which a holding is valued at zero
_LONG_SUSPENSION_VALUE_FRACTION = 0.5
_NEW_LISTING_BARS = 120


@dataclass(frozen=True)
class MarketSnapshot:
    """The state of the market at one close. `boards` and the arrays have one value per symbol."""

    date: Day
    session_index: int  # the index of `date` in the exchange's calendar
    is_rebalance_day: bool
    boards: list[Board]
    scores: np.ndarray  # NaN if the symbol has no score or is not eligible
    is_ineligible: np.ndarray  # traded, but is not a member, is ST or is newly listed
    is_omitted_from_scores: np.ndarray  # traded and is eligible, but the day's `--scores` omit it
    last_close: np.ndarray
    valuation_close: np.ndarray  # `last_close`, except after a bad tick; reads the next bar, so not for decisions
    days_since_last_bar: np.ndarray  # in trading days

    @property
    def is_long_suspended(self) -> np.ndarray:
        """Whether each symbol has had no bar for at least `LONG_SUSPENSION_DAYS`."""
        return self.days_since_last_bar >= LONG_SUSPENSION_DAYS

    @property
    def mark_price(self) -> np.ndarray:
        """The value of one share. A long suspension may be a delisting, so it is marked down until trading resumes."""
        is_written_off = self.days_since_last_bar >= WRITE_OFF_DAYS
        return self.valuation_close * np.select(
            [is_written_off, self.is_long_suspended], [0, _LONG_SUSPENSION_VALUE_FRACTION], 1
        )


@dataclass(frozen=True)
class Quotes:
    """The execution conditions of one day. The arrays have one value per symbol."""

    date: Day
    price: np.ndarray  # at which orders fill; NaN if the symbol did not trade
    limit_side: np.ndarray  # of that price: 1 at the upper limit, -1 at the lower, else 0
    traded_value: np.ndarray  # in currency units; infinite if the bar has neither amount nor volume
    is_unconfirmed: np.ndarray
    previous_close: np.ndarray
    pre_close: np.ndarray  # below `previous_close` after a dividend or a split; NaN if no corporate action is stated
    symbol_changes: list[SymbolChange]  # that take effect on this day


class LatestBars(NamedTuple):
    """Each symbol's latest bar on or before a date."""

    rows: np.ndarray  # in the panel; -1 before the symbol's first bar
    has_traded: np.ndarray  # whether the bar is of that date


def find_scored_date_indices(panel: Panel, scores: np.ndarray) -> np.ndarray:
    """Return the ascending date indices on which any row has a score."""
    return np.flatnonzero(np.bincount(panel.date_index[np.isfinite(scores)]))


def _build_latest_row_grid(panel: Panel, first_date_index: int) -> np.ndarray:
    """Return `[dates from first_date_index, symbols]`: each symbol's latest row on or before each date, or -1."""
    grid = np.full((len(panel.dates) - first_date_index, len(panel.symbols)), -1, np.int32)
    np.maximum.at(
        grid, ((panel.date_index - first_date_index).clip(0), panel.symbol_index), np.arange(len(panel), dtype=np.int32)
    )
    return np.maximum.accumulate(grid)


def _compute_traded_value(panel: Panel) -> np.ndarray:
    """Return each bar's amount, else its volume times its close, else infinity."""
    amount = panel.get_column("amount")
    traded_value = np.where(amount > 0, amount, panel.get_column("volume") * panel.close)
    return np.where(traded_value > 0, traded_value, np.inf)


class MarketHistory:
    """A panel, prepared for simulation from `first_date_index` on. Date indices refer to `panel.dates`.

    `is_new_listing`, `is_eligible` and `valuation_close` have one value per row of the panel.
    """

    def __init__(self, panel: Panel, first_date_index: int, options: StudyOptions) -> None:
        self.panel = panel
        self.first_date_index = first_date_index
        self.boards = [get_board(symbol) for symbol in panel.symbols]
        self._options = options
        self._latest_row_grid = _build_latest_row_grid(panel, first_date_index)
        self._fill_price = panel.get_column(options.trade_at)
        self._pre_close = panel.get_column("pre_close")
        self._traded_value = _compute_traded_value(panel)
        self._has_no_user_score = np.isnan(panel.get_column(EXTERNAL_SCORE_COLUMN))

        is_listed_after_start = panel.date_index[panel.symbol_offsets[:-1]] > 0
        self.is_new_listing = (panel.history_length < _NEW_LISTING_BARS) & is_listed_after_start[panel.symbol_index]
        self.is_eligible = self._compute_eligibility(slice(None))
        self.unknown_return_rows = np.flatnonzero(np.isnan(self._pre_close) & (panel.history_length > 0))
        self.bad_tick_rows = self._find_bad_ticks()
        self.valuation_close = panel.close.copy()
        self.valuation_close[self.bad_tick_rows] = panel.close[self.bad_tick_rows - 1]
        self.symbol_changes = find_symbol_changes(panel, first_date_index - _NEW_LISTING_BARS)
        for change in self.symbol_changes:
            self._link_successor(change)

    def _find_bad_ticks(self) -> np.ndarray:
        """Return the rows with an unknown return that the symbol's next bar reverses."""
        rows = np.setdiff1d(self.unknown_return_rows, self.panel.symbol_offsets[1:] - 1)
        close = self.panel.close
        distance_to_previous = np.abs(np.log(close[rows + 1] / close[rows - 1]))
        distance_to_current = np.abs(np.log(close[rows + 1] / close[rows]))
        return rows[self.panel.is_unconfirmed[rows] & (distance_to_previous < distance_to_current / 2)]

    def _link_successor(self, change: SymbolChange) -> None:
        """Update eligibility: a successor is not a new listing, and its copy of the old bars is not a second stock."""
        panel = self.panel
        old_rows = np.arange(*panel.symbol_offsets[change.old_symbol_index : change.old_symbol_index + 2])
        new_rows = np.arange(*panel.symbol_offsets[change.new_symbol_index : change.new_symbol_index + 2])
        self.is_new_listing[new_rows] &= self.is_new_listing[old_rows[-1]]
        self.is_eligible[new_rows] = self._compute_eligibility(new_rows)
        duplicate_rows = new_rows[panel.date_index[new_rows] < change.date_index]
        eligible_duplicate_rows = duplicate_rows[self.is_eligible[duplicate_rows]]
        self.is_eligible[old_rows] |= np.isin(panel.date_index[old_rows], panel.date_index[eligible_duplicate_rows])
        self.is_eligible[duplicate_rows] = False

    def _compute_eligibility(self, rows: np.ndarray | slice) -> np.ndarray:
        is_eligible = self.panel.is_member[rows] & self.panel.is_stock[rows]
        if not self._options.with_st:
            is_eligible &= self.panel.get_column(ST_COLUMN)[rows] != 1
        if not self._options.with_new:
            is_eligible &= ~self.is_new_listing[rows]
        return is_eligible

    def get_latest_bars(self, date_index: int) -> LatestBars:
        """Return each symbol's latest bar on or before `date_index`."""
        rows = self._latest_row_grid[date_index - self.first_date_index]
        return LatestBars(rows, (rows >= 0) & (self.panel.date_index[rows] == date_index))

    def _get_session_index(self, date_index: int) -> int:
        return int(np.searchsorted(self.panel.exchanges[0].days, self.panel.dates[date_index]))

    def _is_rebalance_day(self, date_index: int, scored_date_indices: np.ndarray) -> bool:
        """Return whether the date is the first scored one of a `rebalance_every` period of the exchange's calendar.

        A scored date also counts if the previous one is over half a period earlier, as with month-end scores.
        """
        scored_index = int(np.searchsorted(scored_date_indices, date_index))
        if scored_index == len(scored_date_indices) or scored_date_indices[scored_index] != date_index:
            return False
        session_index = self._get_session_index(date_index)
        gap = session_index - self._get_session_index(scored_date_indices[scored_index - 1]) if scored_index else 1
        period = self._options.rebalance_every
        return session_index % period < gap or 2 * gap > period

    def get_snapshot(
        self, date_index: int, scores: np.ndarray, scored_date_indices: np.ndarray | None = None
    ) -> MarketSnapshot:
        """Return the snapshot at the close of `date_index`. `scores` has one value per row of the panel.

        Pass `scored_date_indices`, the result of `find_scored_date_indices`, to avoid recomputing it for each date.
        """
        panel = self.panel
        rows, has_traded = self.get_latest_bars(date_index)
        if scored_date_indices is None:
            scored_date_indices = find_scored_date_indices(panel, scores)
        symbol_scores = np.where(has_traded, scores[rows], np.nan)
        for change in self.symbol_changes:
            if date_index < change.date_index and np.isnan(symbol_scores[change.old_symbol_index]):
                symbol_scores[change.old_symbol_index] = symbol_scores[change.new_symbol_index]
        is_eligible = has_traded & self.is_eligible[rows]
        has_user_scores = self._options.scores is not None and np.isfinite(symbol_scores).any()
        return MarketSnapshot(
            date=panel.dates[date_index],
            session_index=self._get_session_index(date_index),
            is_rebalance_day=self._is_rebalance_day(date_index, scored_date_indices),
            boards=self.boards,
            scores=np.where(is_eligible, symbol_scores, np.nan),
            is_ineligible=has_traded & ~self.is_eligible[rows],
            is_omitted_from_scores=is_eligible
            & np.isnan(symbol_scores)
            & self._has_no_user_score[rows]
            & has_user_scores,
            last_close=np.where(rows >= 0, panel.close[rows], np.nan),
            valuation_close=np.where(rows >= 0, self.valuation_close[rows], np.nan),
            days_since_last_bar=date_index - panel.date_index[rows],
        )

    def get_quotes(self, date_index: int) -> Quotes:
        """Return the conditions under which orders fill on `date_index`."""
        panel = self.panel
        rows, has_traded = self.get_latest_bars(date_index)
        # A pre_close states a corporate action only relative to a valid previous close of the same symbol.
        has_previous_close = has_traded & (panel.history_length[rows] > 0) & ~np.isin(rows - 1, self.bad_tick_rows)
        return Quotes(
            date=panel.dates[date_index],
            price=np.where(has_traded, self._fill_price[rows], np.nan),
            limit_side=panel.compute_limit_side(rows, self._options.trade_at),
            traded_value=self._traded_value[rows],
            is_unconfirmed=panel.is_unconfirmed[rows],
            previous_close=panel.close[rows - 1],
            pre_close=np.where(has_previous_close, self._pre_close[rows], np.nan),
            symbol_changes=[change for change in self.symbol_changes if change.date_index == date_index],
        )
