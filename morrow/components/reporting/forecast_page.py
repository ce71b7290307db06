"""A study's forecast page."""

from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.messages import Message
from morrow.components.evaluation.results import LiveRecord
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.market.calendars import TradingCalendar
from morrow.components.reporting import metric_summaries, sections
from morrow.components.reporting.blocks import Section, Text, build_section
from morrow.components.reporting.forecast_cards import build_forecast_cards
from morrow.components.reporting.forecast_formatting import describe_interval_misses, select_shortest_horizon
from morrow.components.reporting.forecast_report import ForecastReport
from morrow.components.reporting.page import ExclusionCard, ForecastPageData, Page
from morrow.components.storage.context import CommandContext

_CARD_LEGEND = [
    Message("The forecast is the median of the possible prices. Nine days in ten should end within the 90% band."),
    Message(
        "P(up) is the probability of ending above the last close. Limits are the lowest and highest prices that the "
        "exchange allows on the next day."
    ),
    Message(
        "The percentile ranks a stock among its peers by its expected return after the next trading day, from 0 "
        "(worst) to 100 (best)."
    ),
    Message(
        "The chart shows the price over the last 60 days, adjusted for dividends. Blue bands were published, gray ones "
        "are from the test range, and the dark one is the next day's. An orange dot marks a day outside its band."
    ),
    Message("Dashed purple bands were made late, after their day had opened. They do not count in the live record."),
    Message("After a dividend or a split, the forecast is compared with the adjusted price beside the actual one."),
]


def _build_alerts(report: ForecastReport, warnings: list[str]) -> list[Text]:
    batch = report.batch
    alerts = [*warnings, describe_interval_misses(report.stocks), *batch.warnings]
    if batch.pin_reason:
        alerts.append(Message("The champion is pinned: {reason}.", reason=batch.pin_reason))
    if batch.excluded_symbols:
        count = len(batch.excluded_symbols)
        alerts.append(Message("Symbols without a forecast: {count}. They are listed last.", count=count))
    return [Text(alert, is_warning=True) for alert in alerts if alert]


def _build_diagnostic_sections(report: ForecastReport, live: LiveRecord) -> list[Section]:
    champion = report.batch.champion
    evaluation = report.evaluation
    champion_description = Message(
        "The champion: {model}, version {version}, trained through {day}.",
        model=champion.model,
        version=champion.number,
        day=champion.trained_through,
    )
    drift = Text(metric_summaries.describe_drift(evaluation.drift)) if evaluation.drift else None
    return [
        build_section(Message("Can it be trusted?"), Text(champion_description), *map(Text, report.verdicts)),
        build_section(Message("How to read a card"), *map(Text, _CARD_LEGEND)),
        build_section(Message("Live record"), Text(metric_summaries.describe_live_accuracy(live)), drift),
        *evaluation.sections,
    ]


def _build_page_data(
    context: CommandContext, data: ValidatedData, report: ForecastReport, calendar: TradingCalendar
) -> ForecastPageData:
    batch = report.batch
    securities = MarketDataLoader(context).load_securities(data.config)
    next_session = calendar.add_trading_days(batch.as_of, 1)
    target = batch.champion.target
    exclusions = [
        ExclusionCard(symbol, securities[symbol].name if symbol in securities else None, reason)
        for symbol, reason in batch.excluded_symbols
    ]
    return ForecastPageData(
        cards=build_forecast_cards(
            report.stocks, batch.recent_panel, target, batch.recent_forecasts, report.evaluation.test_intervals
        ),
        exclusions=exclusions,
        as_of=str(batch.as_of),
        written_at=f"{context.now.astimezone(calendar.time_zone):%Y-%m-%d %H:%M}",
        is_expired=calendar.count_days_behind(batch.as_of, context.now) > 0,
        expires_at=None if str(next_session) == "NaT" else calendar.get_session_end(next_session).isoformat(),
    )


def build_forecast_page(
    context: CommandContext,
    data: ValidatedData,
    report: ForecastReport,
    live: LiveRecord,
    checks: list[CheckResult],
    warnings: list[str],
) -> Page:
    """Build the page. `warnings` are shown at the top, before those of the forecast batch."""
    batch = report.batch
    first_forecast = select_shortest_horizon(report.stocks)[0]
    calendar = batch.recent_panel.exchanges[batch.recent_panel.symbols.index(first_forecast.symbol)]
    headline, *secondary_headlines = report.headlines
    target = metric_summaries.get_value_label(batch.champion.target)
    return Page(
        title=batch.study,
        subtitle=Message("The {target} of {day}", target=target, day=first_forecast.row["date"]),
        verdict=batch.champion.tags["verdict"],
        headline=headline,
        introduction=[*map(Text, secondary_headlines), *_build_alerts(report, warnings)],
        sections=[*_build_diagnostic_sections(report, live), sections.build_data_section(data.issues, checks)],
        forecast_data=_build_page_data(context, data, report, calendar),
    )
