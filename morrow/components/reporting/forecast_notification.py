"""The notifications of a daily run. Unusual events come first, because a service may truncate the text."""

from morrow.components.domain.messages import Message, join_messages
from morrow.components.features.validated_data import ValidatedData
from morrow.components.publishing.forecast_batch import ForecastBatch
from morrow.components.reporting.blocks import MISSING_VALUE
from morrow.components.reporting.forecast_formatting import (
    FormattedForecast,
    describe_interval_misses,
    select_shortest_horizon,
)
from morrow.components.reporting.forecast_report import ForecastReport
from morrow.components.reporting.notifications import Notifier
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import Ledger
from morrow.components.tracking.reasons import ReasonCode, parse_reason
from morrow.components.tracking.registry_state import CHAMPION, ModelVersion

_MAX_STOCKS = 20
_MAX_LISTED_EVENTS = 5
_MAX_WARNINGS = 2


def _describe_new_champion(context: CommandContext, batch: ForecastBatch) -> str | None:
    champion = batch.champion
    changes = [
        change for change in Ledger(context.workspace, batch.study).read_alias_history() if change.alias == CHAMPION
    ]
    if len(changes) < 2 or champion.trained_through != str(batch.as_of):
        return None
    if parse_reason(changes[-1].reason).code is ReasonCode.REFITTED:
        return None
    return Message(
        "There is a new champion: {model}, version {version}.", model=champion.model, version=champion.number
    )


def _describe_stale_csv(context: CommandContext, study: str) -> str | None:
    if not context.studies.load_run_state(study).is_csv_stale:
        return None
    return Message("The CSV could not be written, so it has earlier forecasts. Close it and run again.")


def _format_title(forecast: FormattedForecast) -> str:
    return f"{forecast.name} {forecast.symbol}".strip()


def _format_forecast(forecast: FormattedForecast) -> str:
    values = {
        Message("90% band"): forecast.interval,
        Message("Limits"): forecast.limits,
        Message("P(up)"): forecast.p_up,
        Message("Percentile"): forecast.percentile,
        Message("Last forecast"): forecast.previous_outcome,
        Message("Last 60 days"): forecast.recent_accuracy,
    }
    details = [join_messages([label, value]) for label, value in values.items() if value != MISSING_VALUE]
    heading = f"{_format_title(forecast)} {forecast.last_close} → {forecast.price} ({forecast.change})"
    return join_messages([heading, join_messages([*forecast.flags, *details], " · ")], "\n")


def _format_missed_interval(forecast: FormattedForecast) -> str:
    actual = join_messages([_format_title(forecast), forecast.previous_actual])
    outcome = join_messages([forecast.previous_outcome, forecast.previous_interval])
    return join_messages([actual, outcome], ", ")


def notify_forecasts(context: CommandContext, data: ValidatedData, report: ForecastReport, failure: str | None) -> None:
    """Send the forecasts, preceded by the training `failure` and other unusual events."""
    batch = report.batch
    forecasts = select_shortest_horizon(report.stocks)
    events = [failure, _describe_stale_csv(context, batch.study), _describe_new_champion(context, batch)]
    missed_forecasts = [forecast for forecast in forecasts if forecast.miss_side]
    parts = [
        *filter(None, [*events, describe_interval_misses(forecasts)]),
        *map(_format_missed_interval, missed_forecasts[:_MAX_LISTED_EVENTS]),
        *batch.warnings[:_MAX_WARNINGS],
        *(join_messages([symbol, reason], ": ") for symbol, reason in batch.excluded_symbols[:_MAX_LISTED_EVENTS]),
        *report.headlines,
        *map(_format_forecast, forecasts[:_MAX_STOCKS]),
    ]
    title = Message("{study} as of {day}", study=batch.study, day=batch.as_of)
    Notifier(context.settings, context.select_language(data.config)).send_parts("forecasts", title, parts)


def notify_promotion(context: CommandContext, data: ValidatedData, champion: ModelVersion, reason: str) -> None:
    """Announce that a different recipe has become the champion."""
    title = Message("{study} has a new champion", study=data.name)
    body = Message(
        "{model}, version {version}: {reason}.", model=champion.model, version=champion.number, reason=reason
    )
    Notifier(context.settings, context.select_language(data.config)).send_notification("promotion", title, body)
