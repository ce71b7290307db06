"""Recording published, backfilled and shadow forecasts in the ledger, and reading them back."""

import logging
from datetime import date, datetime
from functools import cache

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Json, get_dates, get_symbols, to_day, to_json_records
from morrow.components.domain.errors import MorrowError
from morrow.components.evaluation.monitoring import compute_loss_differentials
from morrow.components.features.panel import Panel
from morrow.components.features.validated_data import ValidatedData
from morrow.components.market.calendars import infer_calendars
from morrow.components.models.forecasting import predict_latest_prices, predict_prices_since
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import NO_SHADOW_TEST, Ledger
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.registry_state import ModelVersion, RegistryState, load_registry_state

log = logging.getLogger(__name__)


def add_ledger_columns(
    forecasts: pd.DataFrame, version: ModelVersion, bars: pd.DataFrame, now: datetime
) -> pd.DataFrame:
    """Add `model_version`, and `late`: whether the forecast's trading day had opened by `now`."""
    calendars = dict(zip(get_symbols(bars), infer_calendars(bars)))
    has_opened = cache(lambda calendar, forecast_date: now >= calendar.get_session_start(forecast_date))
    is_late = [
        has_opened(calendars[symbol], forecast_date)
        for symbol, forecast_date in zip(forecasts["symbol"], get_dates(forecasts))
    ]
    return forecasts.assign(model_version=version.number, late=np.array(is_late, bool))


def _backfill_version(context: CommandContext, data: ValidatedData, version: ModelVersion, shadow_test: str) -> None:
    ledger = Ledger(context.workspace, data.name)
    first_date = to_day(max(ledger.get_last_as_of(version.target, shadow_test) or "", version.trained_through))
    if first_date >= data.as_of:
        return
    try:
        forecasts = predict_prices_since(version.load(), data.dataset_cache, first_date)
    except MorrowError as error:
        log.warning("The missed days are not backfilled. %s", error)
        return
    forecasts = forecasts[get_dates(forecasts, "as_of") < data.as_of]
    forecasts = add_ledger_columns(forecasts, version, data.panel.bars, context.now)
    ledger.record_forecasts(forecasts, version.target, context.now, shadow_test, superseding=False)


def backfill_forecasts(context: CommandContext, data: ValidatedData, registry_state: RegistryState) -> None:
    """Record the forecasts of missed days. It must run before training or an alias change replaces the versions."""
    if registry_state.champion:
        _backfill_version(context, data, registry_state.champion, NO_SHADOW_TEST)
    challenger = registry_state.challenger
    if challenger and challenger.shadow_test is not None:
        _backfill_version(context, data, challenger, challenger.shadow_test)


def record_shadow_forecasts(context: CommandContext, data: ValidatedData) -> None:
    """Record the challenger's forecasts. They are not published, so an error is only logged."""
    challenger = load_registry_state(context.workspace, data.name).challenger
    if challenger is None or challenger.shadow_test is None or data.as_of < to_day(challenger.trained_through):
        return
    try:
        forecasts = predict_latest_prices(challenger.load(), data.dataset_cache).table
        forecasts = add_ledger_columns(forecasts, challenger, data.panel.bars, context.now)
    except Exception as error:
        log.warning("The challenger made no forecast in this run. %s", error)
        return
    forecasts = forecasts[~forecasts["stale"]].dropna(subset=["price", "q05", "q95"])
    Ledger(context.workspace, data.name).record_forecasts(
        forecasts, challenger.target, context.now, challenger.shadow_test
    )


def compute_shadow_gains(ledger: Ledger, challenger: ModelVersion | None, panel: Panel) -> np.ndarray:
    """Return the challenger's daily loss reduction against the champion since its shadow test began."""
    if challenger is None or challenger.shadow_test is None:
        return np.empty(0)
    start_date = challenger.shadow_test.rpartition(" ")[2]  # the test is named "MODEL since DATE"
    published = ledger.read_forecasts(challenger.target, since=start_date)
    shadow = ledger.read_forecasts(challenger.target, challenger.shadow_test, start_date)
    return compute_loss_differentials(published, shadow, panel, challenger.target)


def find_last_published_date(workspace: Workspace, study: str) -> str:
    """Return the newest as-of date in the ledger for any target, or an empty string if there is none."""
    ledger = Ledger(workspace, study)
    return max(ledger.get_last_as_of(target) or "" for target in ("close", "open"))


def read_past_forecasts(workspace: Workspace, study: str, as_of: date | None) -> list[Json]:
    """Return the ledger rows as of `as_of` if a later date has been published; otherwise an empty list."""
    champion = load_registry_state(workspace, study).champion
    if as_of is None or champion is None or str(as_of) >= find_last_published_date(workspace, study):
        return []
    rows = Ledger(workspace, study).read_forecasts(champion.target, since=as_of)
    return to_json_records(rows[get_dates(rows, "as_of") == to_day(as_of)].assign(stale=False))
