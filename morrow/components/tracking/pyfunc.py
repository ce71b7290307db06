"""A model in MLflow's python_function flavor. Stored models name this module as their loader, so it must not move."""

import logging
from pathlib import Path
from typing import Any

import pandas as pd

from morrow.components.domain.bars import DERIVED_FORECAST_COLUMNS, FORECAST_COLUMNS, get_dates
from morrow.components.domain.data_quality import ExcludedSymbol, Severity
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.market.screening import ScreenedBars
from morrow.components.market.universe import Universe
from morrow.components.models.forecasting import LatestForecasts, predict_latest_prices
from morrow.components.models.model import Model
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.components.sources.readers.table import RawTable, convert_frame_to_table

log = logging.getLogger(__name__)
_MAX_GRID_CELLS_PER_BAR = 200
_ALWAYS_ALLOWED_GRID_CELLS = 5_000_000
_MAX_REPORTED_ISSUES = 3


def _check_density(bars: pd.DataFrame) -> None:
    """Reject sparse `bars`: cross-sectional features allocate a grid of dates by symbols."""
    symbol_count = bars["symbol"].nunique()
    date_count = bars["date"].nunique()
    if symbol_count * date_count > max(_ALWAYS_ALLOWED_GRID_CELLS, _MAX_GRID_CELLS_PER_BAR * len(bars)):
        raise InvalidInputError(
            Message(
                "The {bar_count:,} bars are spread over {symbol_count:,} symbols and {date_count:,} dates, and the "
                "limit is {limit} combinations per bar. Send the last 400 trading days of every symbol.",
                bar_count=len(bars),
                symbol_count=symbol_count,
                date_count=date_count,
                limit=_MAX_GRID_CELLS_PER_BAR,
            )
        )


def _restore_symbol_case(symbols: pd.Series, input_table: RawTable) -> list[str]:
    """Return `symbols`, which parsing converted to upper case, as `input_table` spells them."""
    if "symbol" not in input_table.header:
        return list(symbols)
    input_symbols = input_table.rows[input_table.header.index("symbol")].unique()
    spellings = {str(symbol).upper(): str(symbol) for symbol in input_symbols}
    return [spellings.get(symbol, symbol) for symbol in symbols]


class PyfuncModel:
    """Forecasts from bars that the caller supplies. Without `peer_bars`, the peers are taken from those bars."""

    def __init__(self, model: Model, universe: Universe, peer_bars: ScreenedBars | None = None) -> None:
        self.model = model
        self._universe = universe
        self._peer_bars = peer_bars

    def predict(self, model_input: Any, params: object = None) -> pd.DataFrame:
        """Return each symbol's forecasts from its newest bar, and log the symbols that have none.

        `model_input` has the columns that `morrow check --csv` prints. `params` is MLflow's, and is unused.
        """
        frame = pd.DataFrame(model_input)
        if frame.empty:
            raise InvalidInputError(
                Message("There are no bars to forecast from. Send rows with at least a date and a close.")
            )
        forecasts = self.predict_table(convert_frame_to_table(frame))
        for symbol, reason in forecasts.excluded_symbols:
            log.warning("%s has no forecast. %s", symbol, reason)
        return forecasts.table

    def predict_table(self, table: RawTable) -> LatestForecasts:
        """Parse and validate `table` as bars, and return the excluded symbols and the forecasts, with text dates."""
        bars, issues = parse_bar_table(table, "unnamed", "request", self.model.task_spec.exogenous_columns)
        if bars.empty:
            raise InvalidInputError(
                join_messages([Message("There are no usable bars."), *issues[:_MAX_REPORTED_ISSUES]])
            )
        _check_density(bars)
        screened_bars = self._universe.prepare_bars(bars, self._peer_bars)
        screened_bars.require_bars(issues)
        forecasts = predict_latest_prices(self.model, DatasetCache(screened_bars))
        rejected_symbols = [
            ExcludedSymbol(issue.symbol, issue.message) for issue in issues if issue.kind is Severity.REJECTED
        ]
        symbols = _restore_symbol_case(forecasts.table["symbol"], table)
        dates = {name: get_dates(forecasts.table, name).astype(str) for name in ("as_of", "date")}
        output = forecasts.table[FORECAST_COLUMNS + DERIVED_FORECAST_COLUMNS].assign(symbol=symbols, **dates)
        return LatestForecasts(output, forecasts.excluded_symbols + rejected_symbols, forecasts.undated_horizons)


def _load_pyfunc(path: str) -> PyfuncModel:
    """Load the model in the directory `path`. MLflow calls this function by name."""
    return PyfuncModel(Model.load(Path(path)), Universe.load(Path(path)))
