"""One terminal renderer for each result type."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from morrow.api.results import SHORT_RUN_ID_LENGTH
from morrow.api.serialization import serialize_difference, serialize_order
from morrow.cli.terminal import MAX_ROWS, Terminal
from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.data_quality import sort_by_severity
from morrow.components.domain.messages import Message, join_messages
from morrow.components.reporting import blocks, forecast_formatting, metric_summaries
from morrow.components.reporting.translation import Translator
from morrow.components.tracking.reasons import parse_reason

if TYPE_CHECKING:  # most of these modules import libraries that take seconds to load
    import pandas as pd

    from morrow.api.results import (
        ApprovalResult,
        BacktestGroup,
        BarCheckResult,
        BarSummary,
        ComparisonResult,
        DeploymentResult,
        ExportResult,
        InitResult,
        OrdersResult,
        StudyListResult,
        StudyStatus,
        StudySummary,
        SymbolSummary,
    )
    from morrow.components.domain.data_quality import CheckResult
    from morrow.components.portfolio.performance import PerformanceMetrics
    from morrow.components.publishing.order_list import OrderList
    from morrow.components.reporting.backtest_report import BacktestResult
    from morrow.components.reporting.forecast_report import ForecastReport, RunResult
    from morrow.components.reporting.paper_report import ReproductionResult
    from morrow.components.storage.ledger import AliasChange
    from morrow.components.tracking.registry_state import ModelVersion

_MAX_ISSUES = 40
_MAX_STUDY_SYMBOLS = 6
_MAX_ALIAS_CHANGES = 5


def _render_page_path(terminal: Terminal, page_path: Path) -> None:
    terminal.print_line(Message("Report: {path}", path=page_path))


def _get_verdict_label(version: ModelVersion) -> str | None:
    verdict = version.tags.get("verdict")
    return metric_summaries.get_value_label(verdict) if verdict else None


def _render_forecast_tables(terminal: Terminal, report: ForecastReport) -> None:
    """Print the title, the forecasts, the accuracy of earlier ones, the excluded symbols and the warnings."""
    batch = report.batch
    terminal.print_line(
        Message(
            "{study}: the {target} as of {as_of}. Champion: {model}, version {version}, {verdict}.",
            study=batch.study,
            target=metric_summaries.get_value_label(batch.champion.target),
            as_of=batch.as_of,
            model=batch.champion.model,
            version=batch.champion.number,
            verdict=_get_verdict_label(batch.champion),
        )
    )
    terminal.print_blank_line()
    terminal.print_table(forecast_formatting.build_forecasts_table(report.stocks))
    terminal.print_table(forecast_formatting.build_accuracy_table(report.stocks))
    terminal.print_line(forecast_formatting.describe_interval_misses(report.stocks))
    for excluded in batch.excluded_symbols[:MAX_ROWS]:
        terminal.print_line(Message("Excluded: {symbol}. {reason}", symbol=excluded.symbol, reason=excluded.reason))
    hidden_count = len(batch.excluded_symbols) - MAX_ROWS
    if hidden_count > 0:
        terminal.print_line(Message("{count} more are excluded; --json lists them all.", count=hidden_count))
    terminal.print_lines(batch.warnings)


def _render_forecast(terminal: Terminal, report: ForecastReport) -> None:
    _render_forecast_tables(terminal, report)
    terminal.print_lines(report.verdicts)


def _render_run(terminal: Terminal, result: RunResult) -> None:
    report = result.report
    _render_forecast_tables(terminal, report)
    if report.evaluation.metrics:
        terminal.print_table(
            metric_summaries.build_metrics_table(report.evaluation.metrics, report.batch.champion.model, brief=True)
        )
    terminal.print_lines(report.verdicts)
    if result.tuning:
        terminal.print_line(
            Message(
                "The best of {trials} trials is {name}: {recipe}. `morrow status` shows its progress as a challenger.",
                trials=result.tuning.trial_count,
                name=result.tuning.recipe_name,
                recipe=result.tuning.parameters,
            )
        )
    _render_page_path(terminal, result.page_path)


def _render_portfolio(terminal: Terminal, performance: PerformanceMetrics) -> None:
    from morrow.components.reporting import portfolio_summaries  # only a backtest needs its imports

    terminal.print_blank_line()
    terminal.print_table(portfolio_summaries.build_yearly_returns_table(performance))
    terminal.print_table(portfolio_summaries.build_performance_table(performance))
    terminal.print_lines(
        [
            portfolio_summaries.describe_strategy(performance),
            portfolio_summaries.build_performance_headline(performance),
            performance.warning,
        ]
    )


def _render_backtest(terminal: Terminal, result: BacktestResult) -> None:
    terminal.print_lines(result.warnings)
    if result.metrics:
        terminal.print_table(
            metric_summaries.build_metrics_table(result.metrics, result.price_metrics.model, brief=True)
        )
    terminal.print_table(metric_summaries.build_yearly_metrics_table(result.yearly_metrics))
    terminal.print_lines(result.verdicts)
    if result.performance:
        _render_portfolio(terminal, result.performance)
    terminal.print_line(Message("Run id for `morrow compare`: {run_id}", run_id=result.run_id[:SHORT_RUN_ID_LENGTH]))
    _render_page_path(terminal, result.page_path)


def _render_reproduction(terminal: Terminal, result: ReproductionResult) -> None:
    terminal.print_line(
        Message(
            "{count:,} rows, {test_count} of them for testing. ADF p = {p_value:.4f}.",
            count=result.row_count,
            test_count=result.test_row_count,
            p_value=result.claim.adf_p,
        )
    )
    for model, published_metrics in result.paper.published.items():
        values = ", ".join(f"{metric.upper()} {value}" for metric, value in published_metrics.items())
        terminal.print_line(Message("The paper's {model}: {values}", model=model, values=values))
    terminal.print_blank_line()
    terminal.print_table(metric_summaries.build_metrics_table(result.metrics, None))
    terminal.print_line(result.summary)
    _render_page_path(terminal, result.page_path)


def _build_symbols_table(summaries: list[SymbolSummary]) -> blocks.Table:
    """Return a table with one row for each symbol. It has a name column only if some symbol has a name."""
    cells_by_header: dict[str, list[Any]] = {Message("Symbol"): [summary.symbol for summary in summaries]}
    if any(summary.name for summary in summaries):
        cells_by_header[Message("Name")] = [summary.name or None for summary in summaries]
    cells_by_header[Message("Bars")] = [summary.bar_count for summary in summaries]
    cells_by_header[Message("First")] = [summary.first_date for summary in summaries]
    cells_by_header[Message("Last")] = [summary.last_date for summary in summaries]
    cells_by_header[Message("Last close")] = [summary.last_close for summary in summaries]
    return blocks.build_table(list(cells_by_header), zip(*cells_by_header.values()))


def _render_bar_summary(terminal: Terminal, summary: BarSummary, checks: list[CheckResult] | None = None) -> None:
    if summary.symbols:
        terminal.print_table(_build_symbols_table(summary.symbols))
    issues = sort_by_severity(summary.issues)
    for issue in issues[:_MAX_ISSUES]:
        location = " ".join(filter(None, [issue.symbol, issue.date]))
        terminal.print_line(join_messages([location, issue.message], ": "))
    for check in checks or []:
        if check.required and not check.success:
            terminal.print_line(Message("`morrow run` would reject these bars. Expected: {check}.", check=check.check))
    terminal.print_line(Message("Data issues: {count}.", count=len(issues) or Message("none")))
    if len(issues) > _MAX_ISSUES:
        terminal.print_line(Message("--json lists them all."))


def _print_bars_csv(bars: pd.DataFrame) -> None:
    from morrow.components.reporting.csv_export import escape_formula

    symbols = bars["symbol"].cat.rename_categories(escape_formula)
    bars.assign(symbol=symbols).to_csv(sys.stdout, index=False, lineterminator="\n")


def _render_check(terminal: Terminal, result: BarCheckResult) -> None:
    if result.bars is None:
        _render_bar_summary(terminal, result.summary, result.checks)
    else:
        _print_bars_csv(result.bars)


def _render_positions(terminal: Terminal, order_list: OrderList) -> None:
    terminal.print_line(
        Message(
            "Positions: {count}, read from the column {column!r}. Cash: {cash:,.2f}. "
            "--holdings {holdings}, --swaps {swaps}.",
            count=len(order_list.positions),
            column=order_list.shares_column,
            cash=order_list.cash,
            holdings=order_list.holdings,
            swaps=order_list.swaps,
        )
    )
    headers = [Message("Symbol"), Message("Name"), Message("Shares"), Message("Decision")]
    rows = [
        [position.symbol, position.name, f"{position.shares:,}", position.reason] for position in order_list.positions
    ]
    if rows:
        terminal.print_table(blocks.build_table(headers, rows), show_all_rows=True)


def _render_orders(terminal: Terminal, result: OrdersResult) -> None:
    order_list = result.order_list
    _render_positions(terminal, order_list)
    terminal.print_line(
        Message(
            "{study}: orders for the {trade_at} of {date}, at the last close's prices.",
            study=result.study,
            trade_at=metric_summaries.get_value_label(order_list.trade_at),
            date=order_list.trade_date,
        )
    )
    if order_list.orders:
        rows = [serialize_order(order) for order in order_list.orders]
        terminal.print_table(forecast_formatting.build_orders_table(rows), show_all_rows=True)
    else:
        terminal.print_lines([Message("There is nothing to trade."), order_list.no_orders_reason])
    if order_list.halted_symbols:
        terminal.print_line(Message("Halted, and so kept: {symbols}.", symbols=", ".join(order_list.halted_symbols)))
    if order_list.uncovered_symbols:
        symbols = ", ".join(order_list.uncovered_symbols)
        terminal.print_line(Message("Not in the study, and so not traded: {symbols}.", symbols=symbols))
    terminal.print_lines(result.warnings)


def _describe_backtest_group(side: str, group: BacktestGroup) -> Message:
    return Message("{side} is {study}, with the seeds {seeds}.", side=side, study=group.study, seeds=group.seeds)


def _render_comparison(terminal: Terminal, result: ComparisonResult) -> None:
    terminal.print_line(_describe_backtest_group("A", result.group_a))
    terminal.print_line(_describe_backtest_group("B", result.group_b))
    rows = [serialize_difference(difference) for difference in result.differences]
    terminal.print_table(metric_summaries.build_differences_table(rows))


def _describe_data_age(status: StudyStatus) -> Message:
    if status.days_behind:
        age = Message("{count} trading days behind", count=status.days_behind)
    else:
        age = Message("up to date")
    return Message(
        "{study}: bars through {as_of} ({behind}); stale symbols: {count}.",
        study=status.study,
        as_of=status.as_of,
        behind=age,
        count=len(status.stale_symbols),
    )


def _describe_version(alias_label: Message, version: ModelVersion) -> Message:
    return Message(
        "{alias}: {model}, version {version}, {verdict}, trained through {trained_through}.",
        alias=alias_label,
        model=version.model,
        version=version.number,
        verdict=_get_verdict_label(version),
        trained_through=version.trained_through,
    )


def _describe_alias_change(change: AliasChange) -> Message:
    return Message(
        "{time}  {alias} → {version} ({actor}): {reason}",
        time=change.at,
        alias=change.alias,
        version=change.version or Message("none"),
        actor=change.by,
        reason=parse_reason(change.reason).message,
    )


def _render_status(terminal: Terminal, status: StudyStatus) -> None:
    terminal.print_line(_describe_data_age(status))
    terminal.print_line(_describe_version(Message("Champion"), status.champion))
    if status.challenger:
        terminal.print_line(_describe_version(Message("Challenger"), status.challenger.version))
        terminal.print_line(
            Message(
                "Shadow test: {days} days so far, with a likelihood ratio of {ratio:.2g}. Promotion needs 20.",
                days=status.challenger.shadow_day_count,
                ratio=status.challenger.likelihood_ratio,
            )
        )
    if status.previous_champion:
        terminal.print_line(_describe_version(Message("Previous"), status.previous_champion))
    if status.pin_reason:
        terminal.print_line(
            Message("Pinned: {reason}. `morrow promote --auto` restores automatic promotion.", reason=status.pin_reason)
        )
    terminal.print_line(metric_summaries.describe_live_accuracy(status.live_accuracy))
    terminal.print_lines(status.warnings)
    if status.drift:
        terminal.print_line(metric_summaries.describe_drift(status.drift))
    terminal.print_lines(map(_describe_alias_change, status.alias_changes[-_MAX_ALIAS_CHANGES:]))


def _build_study_row(summary: StudySummary) -> list[object]:
    labels = [name or symbol for symbol, name in zip(summary.symbols, summary.security_names)]
    if len(labels) > _MAX_STUDY_SYMBOLS:
        labels = [*labels[:_MAX_STUDY_SYMBOLS], "…"]
    champion = summary.champion
    return [
        summary.study,
        len(summary.symbols),
        " ".join(labels),
        metric_summaries.get_value_label(summary.peer_group) if summary.peer_group else None,
        champion.trained_through if champion else None,
        _get_verdict_label(champion) if champion else None,
    ]


def _render_study_error(terminal: Terminal, study: str, error: object) -> None:
    terminal.print_line(join_messages([study, str(error)], ": "))


def _render_study_list(terminal: Terminal, result: StudyListResult) -> None:
    headers = [
        Message("Study"),
        Message("Count"),
        Message("Stocks"),
        Message("Peers"),
        Message("Trained"),
        Message("Verdict"),
    ]
    if result.studies:
        terminal.print_table(blocks.build_table(headers, map(_build_study_row, result.studies)))
    else:
        terminal.print_line(Message("There is no study."))
    for study, error in result.errors.items():
        _render_study_error(terminal, study, error)


def _render_init(terminal: Terminal, result: InitResult) -> None:
    if result.is_created:
        terminal.print_line(Message("Wrote {file}", file=result.settings_path))
    else:
        terminal.print_line(Message("{file} already exists, and was not changed.", file=result.settings_path))


def _render_export(terminal: Terminal, result: ExportResult) -> None:
    terminal.print_line(Message("Wrote {file}", file=result.csv_path))


def _render_approval(terminal: Terminal, result: ApprovalResult) -> None:
    terminal.print_line(Message("Approved source files: {count}.", count=result.source_count))


def _render_deployment(terminal: Terminal, result: DeploymentResult) -> None:
    names = ", ".join(result.deployment_names)
    terminal.print_line(Message("Deployed {names}. Start `morrow worker --pool cpu` and `--pool gpu`.", names=names))


def _get_forecast_study(report: ForecastReport) -> str:
    return report.batch.study


def _get_run_study(result: RunResult) -> str:
    return result.report.batch.study


def _get_study(result: BacktestResult | ExportResult | OrdersResult | ReproductionResult | StudyStatus) -> str:
    return result.study


class _ResultView(NamedTuple):
    """The renderer of a result type and, if the type concerns one study, the accessor of that study's name."""

    render: Callable[[Terminal, Any], None]
    get_study: Callable[[Any], str] | None = None


_RUN_VIEW = _ResultView(_render_run, _get_run_study)
_STATUS_VIEW = _ResultView(_render_status, _get_study)
_STUDY_LIST_VIEW = _ResultView(_render_study_list)
# Keyed by command, because dispatching on the result's class would import the module of every result type.
VIEWS_BY_COMMAND = {
    "approve": _ResultView(_render_approval),
    "backtest": _ResultView(_render_backtest, _get_study),
    "check": _ResultView(_render_check),
    "compare": _ResultView(_render_comparison),
    "demo": _RUN_VIEW,
    "deploy": _ResultView(_render_deployment),
    "export": _ResultView(_render_export, _get_study),
    "forecast": _ResultView(_render_forecast, _get_forecast_study),
    "ingest": _ResultView(_render_bar_summary),
    "init": _ResultView(_render_init),
    "orders": _ResultView(_render_orders, _get_study),
    "promote": _STATUS_VIEW,
    "reproduce": _ResultView(_render_reproduction, _get_study),
    "rollback": _STATUS_VIEW,
    "run": _RUN_VIEW,
    "status": _STATUS_VIEW,
    "study_add": _STUDY_LIST_VIEW,
    "study_delete": _STUDY_LIST_VIEW,
    "study_list": _STUDY_LIST_VIEW,
    "study_remove": _STUDY_LIST_VIEW,
    "tune": _RUN_VIEW,
}


def get_result_study(command: str, result: object) -> str | None:
    """Return the name of the study that a result of `command` concerns, or None if it is not about exactly one."""
    get_study = VIEWS_BY_COMMAND[command].get_study
    if get_study is None or isinstance(result, BatchResult):
        return None
    return get_study(result)


def render_result(command: str, result: object, translate: Translator) -> None:
    """Print a result of `command`. For a `BatchResult`, print each study's result and then the errors."""
    terminal = Terminal(translate)
    render = VIEWS_BY_COMMAND[command].render
    if not isinstance(result, BatchResult):
        render(terminal, result)
        return
    for study_result in result.results.values():
        render(terminal, study_result)
        terminal.print_blank_line()
    for study, error in result.errors.items():
        _render_study_error(terminal, study, error)
