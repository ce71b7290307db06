"""The champion's forecasts for one as-of date. This module imports none of Prefect, MLflow, torch or statsmodels."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from morrow.components.domain.bars import (
    DERIVED_FORECAST_COLUMNS,
    FORECAST_COLUMNS,
    Day,
    Json,
    get_dates,
    to_day,
    to_json_records,
)
from morrow.components.domain.data_quality import ExcludedSymbol
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.evaluation.track_record import (
    PREVIOUS_COLUMNS,
    PREVIOUS_DETAIL_COLUMNS,
    RECORD_COLUMNS,
    compute_track_records,
    get_first_recent_date,
)
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.features.panel import Panel
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.peer_universe import MIN_STOCKS_WITHOUT_PEERS
from morrow.components.market.securities import Security
from morrow.components.market.symbols import is_index
from morrow.components.publishing.flags import add_flags
from morrow.components.publishing.inference import ForecastCache, InferenceResult, run_inference
from morrow.components.publishing.ledger_writes import add_ledger_columns, find_last_published_date
from morrow.components.publishing.stored_bars import load_screened_bars
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import FORECAST_KEY_COLUMNS, Ledger
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import ModelVersion, load_registry_state

_PUBLISHED_COLUMNS = [
    *FORECAST_COLUMNS,
    "last_close",
    "model_version",
    "name",
    *DERIVED_FORECAST_COLUMNS,
    "flags",
    *PREVIOUS_COLUMNS,
    *RECORD_COLUMNS,
    *PREVIOUS_DETAIL_COLUMNS,
]


@dataclass(frozen=True)
class ForecastBatch:
    """What the terminal, the CSV, the page, the server and the ledger all show.

    Attributes:
        pin_reason: Why the champion is pinned, if a user chose it.
        should_suggest_peers: Whether the study is small and has no `peers` setting.
        recent_panel: The bars of the last days.
        recent_forecasts: The ledger rows of the last days.
    """

    study: str
    as_of: Day
    champion: ModelVersion
    pin_reason: str | None
    forecasts: pd.DataFrame
    excluded_symbols: list[ExcludedSymbol]
    warnings: list[str]
    should_suggest_peers: bool
    recent_panel: Panel
    recent_forecasts: pd.DataFrame

    @cached_property
    def rows(self) -> list[Json]:
        """The published columns of `forecasts`, with values that JSON can hold."""
        return to_json_records(self.forecasts[_PUBLISHED_COLUMNS])

    @cached_property
    def content_digest(self) -> str:
        """A hash of everything that is published."""
        champion = [self.champion.number, self.champion.run_id, self.pin_reason]
        return compute_digest(
            self.as_of, champion, self.rows, self.excluded_symbols, self.warnings, self.should_suggest_peers
        )


def reject_past_date(champion: ModelVersion, as_of: Day, study: str) -> None:
    """Raise an error if `champion` was trained on bars after `as_of`."""
    if as_of < to_day(champion.trained_through):
        raise InvalidInputError(
            Message(
                "The champion of {study} was trained on bars through {trained_through}, so it has seen what "
                "followed {as_of}. To see how a model would have done then, use `morrow backtest`.",
                study=study,
                trained_through=champion.trained_through,
                as_of=as_of,
            )
        )


def require_latest_date(context: CommandContext, data: ValidatedData) -> None:
    """Raise an error if `--until` or the clock hides bars from which forecasts were already published."""
    last_published_date = find_last_published_date(context.workspace, data.name)
    if data.visibility.has_hidden_bars and str(data.as_of) < last_published_date:
        raise InvalidInputError(
            Message(
                "{study} has published forecasts as of {last_date}, and a run as of {as_of} would replace them with "
                "older ones. Omit --until or the date, or read the earlier forecasts with `morrow export`.",
                study=data.name,
                last_date=last_published_date,
                as_of=data.as_of,
            )
        )


def _restore_expired_forecasts(forecasts: pd.DataFrame, ledger: Ledger, target: str) -> pd.DataFrame:
    """For a stale symbol whose forecast date has opened, use the ledger's forecast and not a newer model's."""
    is_expired = forecasts["stale"] & forecasts["late"]
    if not is_expired.any():
        return forecasts
    ledger_rows = ledger.read_forecasts(target, since=get_dates(forecasts[is_expired], "as_of").min())
    recorded = forecasts[FORECAST_KEY_COLUMNS].merge(ledger_rows, how="left")
    is_restored = is_expired & (recorded["last_close"] == forecasts["last_close"])
    columns = ["price", "q05", "q95", "score", "p_up", "percentile", "model_version"]
    forecasts = forecasts.copy()
    forecasts.loc[is_restored, columns] = recorded.loc[is_restored, columns].astype(forecasts[columns].dtypes)
    return forecasts.assign(change=forecasts["price"] / forecasts["last_close"] - 1)


def build_forecast_batch(
    context: CommandContext,
    state: StudyState,
    inference: InferenceResult,
    champion: ModelVersion,
    pin_reason: str | None,
) -> ForecastBatch:
    """Add names, flags and each symbol's recent accuracy to the forecasts of `inference`."""
    config = context.studies.resolve_config(state)
    recent_panel = Panel(inference.recent_bars)
    ledger = Ledger(context.workspace, state.name)
    recent_forecasts = ledger.read_forecasts(champion.target, since=get_first_recent_date(recent_panel))
    securities = MarketDataLoader(context).load_securities(config)
    forecasts = add_ledger_columns(inference.forecasts, champion, recent_panel.bars, context.now)
    forecasts["name"] = [securities.get(symbol, Security()).name for symbol in forecasts["symbol"]]
    forecasts = _restore_expired_forecasts(forecasts, ledger, champion.target)
    forecasts = add_flags(forecasts, recent_panel)
    forecasts = forecasts.join(compute_track_records(recent_forecasts, recent_panel, champion.target), on="symbol")
    stock_count = sum(not is_index(symbol) for symbol in recent_panel.symbols)
    return ForecastBatch(
        study=state.name,
        as_of=recent_panel.dates[-1],
        champion=champion,
        pin_reason=pin_reason,
        forecasts=forecasts,
        excluded_symbols=inference.excluded_symbols,
        warnings=[*inference.warnings, *filter(None, [state.peers_warning])],
        should_suggest_peers=config.peers is None and 0 < stock_count < MIN_STOCKS_WITHOUT_PEERS,
        recent_panel=recent_panel,
        recent_forecasts=recent_forecasts,
    )


def generate_forecasts(context: CommandContext, data: ValidatedData) -> ForecastBatch:
    """Run the study's champion on `data`, and cache the result. The caller must hold the write lock."""
    registry_state = load_registry_state(context.workspace, data.name)
    champion = registry_state.champion
    assert champion
    reject_past_date(champion, data.as_of, data.name)
    require_latest_date(context, data)
    inference = run_inference(context, data.state, data.dataset_cache, champion.load())
    ForecastCache(context, data.state, champion).save_result(inference, data)
    return build_forecast_batch(context, data.state, inference, champion, registry_state.pin_reason)


def load_forecast_batch(
    context: CommandContext, state: StudyState, champion: ModelVersion, pin_reason: str | None
) -> ForecastBatch:
    """Return the forecasts of `champion` from the cache or from the stored bars. It writes nothing."""
    model = champion.load()  # also for a cached result, so that a corrupt or unapproved model is reported
    if cached := ForecastCache(context, state, champion).load_result():
        return build_forecast_batch(context, state, cached.result, champion, pin_reason)
    screened = load_screened_bars(context, state, with_peers=bool(champion.peer_group))
    reject_past_date(champion, screened.as_of, state.name)
    inference = run_inference(context, state, DatasetCache(screened), model)
    return build_forecast_batch(context, state, inference, champion, pin_reason)
