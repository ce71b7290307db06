"""Each symbol's recent track record: its published forecasts against outcomes, and its test-range intervals."""

import base64
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates, get_symbol_codes, get_symbol_offsets
from morrow.components.evaluation.evaluator import Evaluator, compute_interval_hits
from morrow.components.evaluation.monitoring import join_outcomes
from morrow.components.features.panel import Panel
from morrow.components.models.prediction import Prediction

TRACK_RECORD_DAYS = 60
PREVIOUS_COLUMNS = ["previous_price", "previous_q05", "previous_q95", "previous_actual", "previous_in_band"]
PREVIOUS_DETAIL_COLUMNS = ["previous_bar_price", "previous_late"]
RECORD_COLUMNS = ["record_days", "record_coverage", "record_mae_vs_naive"]
_STORED_DTYPE = "<f2"


def select_recent_bars(bars: pd.DataFrame) -> pd.DataFrame:
    """Return each symbol's last `TRACK_RECORD_DAYS` + 1 bars."""
    symbol_end_rows = get_symbol_offsets(bars)[1:][get_symbol_codes(bars)]
    later_bar_counts = symbol_end_rows - np.arange(len(bars)) - 1
    return bars[later_bar_counts <= TRACK_RECORD_DAYS].reset_index(drop=True)


def get_first_recent_date(panel: Panel) -> np.datetime64:
    """Return the date `TRACK_RECORD_DAYS` trading days before the panel's last, or its first date if it is shorter."""
    return panel.dates[-TRACK_RECORD_DAYS - 1 :][0]


def _evaluate_forecasts(forecasts: pd.DataFrame, panel: Panel, target: str) -> pd.DataFrame:
    """Return the forecasts that have an outcome, with columns for the outcome and the errors."""
    joined = join_outcomes(forecasts, panel, target)
    actual_returns = joined.actual_returns
    evaluated = forecasts.assign(
        previous_actual=joined.last_close * (1 + actual_returns),
        in_band=compute_interval_hits(actual_returns, joined.quantiles),
        error=np.abs(actual_returns - joined.quantiles[:, 1]),
        naive_error=np.abs(actual_returns),
    )
    return evaluated[~np.isnan(actual_returns)]


def _select_previous_forecasts(evaluated: pd.DataFrame, panel: Panel, target: str) -> pd.DataFrame:
    """Return, indexed by symbol, the `previous_*` columns of the forecast for its last bar."""
    last_rows = panel.symbol_offsets[1:] - 1
    last_date_by_symbol = dict(zip(panel.symbols, panel.date[last_rows]))
    last_dates = np.array([last_date_by_symbol[symbol] for symbol in evaluated["symbol"]], "datetime64[D]")
    previous = evaluated[get_dates(evaluated) == last_dates]
    previous = previous.rename(columns={name: f"previous_{name}" for name in ("price", "q05", "q95")})
    previous = previous.assign(previous_in_band=(previous["in_band"] == 1).astype(object)).set_index("symbol")
    previous["previous_late"] = previous["late"].astype(object)
    last_prices = pd.Series(panel.get_column(target)[last_rows], panel.symbols)
    previous["previous_bar_price"] = last_prices.reindex(previous.index)
    return previous[PREVIOUS_COLUMNS + PREVIOUS_DETAIL_COLUMNS]


def _aggregate_on_time_forecasts(evaluated: pd.DataFrame) -> pd.DataFrame:
    """Return, indexed by symbol, the `record_*` columns of the forecasts that were not late."""
    by_symbol = evaluated[~evaluated["late"]].groupby("symbol")
    return pd.DataFrame(
        {
            "record_days": by_symbol.size(),
            "record_coverage": by_symbol["in_band"].mean(),
            "record_mae_vs_naive": by_symbol["error"].sum() / by_symbol["naive_error"].sum().replace(0, np.nan),
        }
    )


def compute_track_records(forecasts: pd.DataFrame, panel: Panel, target: str) -> pd.DataFrame:
    """Return, for each symbol of `panel`, the forecast for its last bar and the accuracy of its on-time forecasts.

    Only the shortest horizon of the ledger's `forecasts` is used. Values that do not exist are NaN.
    """
    evaluated = _evaluate_forecasts(forecasts[forecasts["horizon"] == forecasts["horizon"].min()], panel, target)
    previous = _select_previous_forecasts(evaluated, panel, target)
    table = previous.join(_aggregate_on_time_forecasts(evaluated), how="outer").reindex(panel.symbols)
    return table.assign(record_days=table["record_days"].fillna(0).astype(int))


def _encode_intervals(intervals: np.ndarray) -> str:
    return base64.b64encode(intervals.astype(_STORED_DTYPE).tobytes()).decode()


@dataclass(frozen=True)
class HoldoutIntervals:
    """A model's prediction intervals on the last days of the test range. The field names are stored in figures.json.

    `packed` holds, by symbol, the lower and upper simple returns, [as_ofs, 2]. They are stored with every model
    version, and therefore as base64-encoded float16.
    """

    as_ofs: list[str] = field(default_factory=list)
    packed: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_prediction(cls, evaluator: Evaluator, prediction: Prediction) -> "HoldoutIntervals":
        """Extract the intervals of the last `TRACK_RECORD_DAYS` + 1 dates."""
        panel = evaluator.dataset.panel
        first_date_index = max(0, len(panel.dates) - TRACK_RECORD_DAYS - 1)
        dates = panel.dates[first_date_index:]
        is_recent = panel.date_index[evaluator.rows] >= first_date_index
        rows = evaluator.rows[is_recent]
        symbol_indices = panel.symbol_index[rows]
        quantiles = evaluator.get_published_quantiles(prediction)[is_recent]
        intervals = np.full((len(panel.symbols), len(dates), 2), np.nan, _STORED_DTYPE)
        intervals[symbol_indices, panel.date_index[rows] - first_date_index] = quantiles[:, [0, 2]]
        packed = {panel.symbols[index]: _encode_intervals(intervals[index]) for index in np.unique(symbol_indices)}
        return cls(dates.astype(str).tolist(), packed)

    def merge_with(self, later: "HoldoutIntervals", first_later_date: np.datetime64) -> "HoldoutIntervals":
        """Return `later`, with the values of this object on its dates before `first_later_date`."""
        dates = np.array(later.as_ofs, "datetime64[D]")
        is_earlier = (dates < first_later_date)[:, None]
        packed = {}
        for symbol in sorted({*self.packed, *later.packed}):
            packed[symbol] = _encode_intervals(
                np.where(is_earlier, self.get_intervals(symbol, dates), later.get_intervals(symbol, dates))
            )
        return HoldoutIntervals(later.as_ofs, packed)

    @cached_property
    def _stored_dates(self) -> np.ndarray:
        return np.array(self.as_ofs, "datetime64[D]")

    def get_intervals(self, symbol: str, as_of_dates: np.ndarray) -> np.ndarray:
        """Return the symbol's lower and upper returns, [as_of_dates, 2], with NaN where none is stored."""
        if symbol not in self.packed:
            return np.full((len(as_of_dates), 2), np.nan)
        intervals = np.frombuffer(base64.b64decode(self.packed[symbol]), _STORED_DTYPE).reshape(-1, 2)
        indices = np.searchsorted(self._stored_dates, as_of_dates).clip(0, len(self._stored_dates) - 1)
        is_stored = self._stored_dates[indices] == as_of_dates
        return np.where(is_stored[:, None], intervals[indices].astype(float), np.nan)
