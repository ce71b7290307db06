"""The page sections and charts that several kinds of report share."""

from morrow.components.domain.data_quality import CheckResult, DataIssue, sort_by_severity
from morrow.components.domain.messages import Message, join_messages
from morrow.components.evaluation.prediction_series import PredictionSeries
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.features.spans import DataSplit
from morrow.components.models.model import Model
from morrow.components.reporting import metric_summaries
from morrow.components.reporting.blocks import (
    ACCENT_COLOR,
    DARK_COLOR,
    Chart,
    Section,
    Text,
    build_chart,
    build_section,
    build_series,
    build_table,
)

_MAX_LISTED_ISSUES = 3000
_LOSS_CURVE_LABELS = {
    "train_loss": Message("training"),
    "valid_loss": Message("validation"),
    "test_loss": Message("test"),
}


def build_comparison_section(
    metrics: list[ModelMetrics], selected_model: str, data_split: DataSplit, failures: dict[str, str]
) -> Section:
    """Compare each model's test metrics with naive's. `failures` maps each untrained model to the reason."""
    method = Message(
        "Trained on {train}, selected on {valid}, and tested here on {test}, one day ahead. Errors are in price "
        "units. “Error ÷ naive” and p (Diebold-Mariano) use the absolute error as a fraction of the last close.",
        train=data_split.train,
        valid=data_split.valid,
        test=data_split.test,
    )
    warnings = [
        Text(Message("{names} could not be trained: {reason}", names=name, reason=reason), is_warning=True)
        for name, reason in failures.items()
    ]
    metrics_table = metric_summaries.build_metrics_table(metrics, selected_model)
    return build_section(Message("Against naive"), Text(method), metrics_table, *warnings)


def build_peers_section(peer_metrics: list[ModelMetrics], selected_model: str) -> Section:
    """Show each model's test metrics on the peers. The section is empty for a study without peers."""
    title = Message("On the peers")
    if not peer_metrics:
        return build_section(title)
    method = Message("The models were trained and selected on the peers only. These are the peers' test results.")
    return build_section(title, Text(method), metric_summaries.build_metrics_table(peer_metrics, selected_model))


def build_prediction_charts(name: str, predictions: PredictionSeries | None) -> list[Chart]:
    """Chart the predictions of the model `name` against the outcomes, as prices and as returns."""
    if predictions is None:
        return []
    dates = predictions.dates
    last_close = predictions.last_close
    prices = [
        build_series(Message("actual"), dates, last_close * (1 + predictions.actual), color=DARK_COLOR),
        build_series(name, dates, last_close * (1 + predictions.median)),
    ]
    returns = [
        build_series("5%", dates, 100 * predictions.lower, "edge", ACCENT_COLOR),
        build_series(Message("90% band"), dates, 100 * predictions.upper, "band", ACCENT_COLOR),
        build_series(Message("actual"), dates, 100 * predictions.actual, "dots", DARK_COLOR),
        build_series(name, dates, 100 * predictions.median),
    ]
    price_title = Message("{name}: price of {symbol}", name=name, symbol=predictions.symbol)
    return_title = Message("{name}: return of {symbol}", name=name, symbol=predictions.symbol)
    return [
        build_chart(price_title, prices),
        build_chart(return_title, returns, y_label=Message("% from the last close")),
    ]


def build_loss_chart(model: Model) -> Chart | None:
    """Chart the loss per epoch. Return None for an ensemble, and for a model that is not trained in epochs."""
    if model.name not in model.estimators:
        return None
    fitted_config = model.estimators[model.name].facts
    curves = fitted_config.get("curves")
    if not curves:
        return None
    losses = [
        build_series(label, range(1, len(curves[key]) + 1), curves[key])
        for key, label in _LOSS_CURVE_LABELS.items()
        if key in curves
    ]
    title = Message("{name}: loss, epoch {epoch} selected", name=model.name, epoch=fitted_config["epochs"]["price"])
    return build_chart(title, losses, x_label=Message("epoch"), is_log_scale="test_loss" in curves)


def build_model_sections(models: dict[str, Model], prediction_charts: list[Chart]) -> list[Section]:
    """Build the section of `prediction_charts` and that of the loss curves of `models`."""
    note = Message(
        "Any forecast near the last close looks accurate on a price chart, because it follows the price one day "
        "late. Assess it by the chart of returns."
    )
    return [
        build_section(Message("Actual against predicted"), Text(note), *prediction_charts),
        build_section(Message("Loss curves"), *map(build_loss_chart, models.values())),
    ]


def build_data_section(issues: list[DataIssue], checks: list[CheckResult]) -> Section:
    """List the failed checks and the most severe data issues."""
    issue_rows = [[issue.symbol, issue.date, issue.message] for issue in sort_by_severity(issues)[:_MAX_LISTED_ISSUES]]
    failed_check_rows = [[check.check, f"{check.unexpected:,}"] for check in checks if not check.success]
    sentences = [
        Message(
            "{passed} of {count} Great Expectations checks passed. Data issues: {issue_count:,}.",
            passed=len(checks) - len(failed_check_rows),
            count=len(checks),
            issue_count=len(issues),
        )
    ]
    if len(issues) > len(issue_rows):
        sentences.append(
            Message("The first {count:,} are listed; `morrow check` gives them all.", count=len(issue_rows))
        )
    check_table = build_table([Message("Check"), Message("Failures")], failed_check_rows, is_prose=True)
    issue_columns = [Message("Symbol"), Message("Date"), Message("Problem")]
    issue_table = build_table(issue_columns, issue_rows, is_searchable=True, is_prose=True)
    tables = [block for block in (check_table, issue_table) if block.rows]
    return build_section(Message("Data"), Text(join_messages(sentences)), *tables)
