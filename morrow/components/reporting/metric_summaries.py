"""Sentences and tables that summarize evaluation metrics, shared by the pages and the terminal."""

import math
from typing import NamedTuple

from morrow.components.domain.bars import Json
from morrow.components.domain.messages import Message, join_messages
from morrow.components.evaluation.results import LiveRecord, ModelMetrics, PeriodMetrics, PriceErrors, RankingVerdict
from morrow.components.evaluation.significance import SIGNIFICANCE_LEVEL
from morrow.components.reporting.blocks import Table, build_table, format_number
from morrow.components.storage.run_state import Drift


class _MetricColumn(NamedTuple):
    header: str
    format_spec: str


# Enumerated values that are displayed as they are in English: verdicts, targets, the total row and feature transforms.
_VALUE_LABELS: dict[str, Message] = {
    label.message_id: label
    for label in (
        *(Message("beats-naive"), Message("ties-naive"), Message("worse-than-naive")),
        *(Message("beats-chance"), Message("ties-chance"), Message("worse-than-chance")),
        *(Message("close"), Message("open"), Message("all")),
        *(Message("level"), Message("deviation"), Message("difference")),
    )
}
_PRICE_COMPARISONS = {
    "beats-naive": Message("beat “tomorrow equals today”"),
    "ties-naive": Message("was no better and no worse than “tomorrow equals today”"),
    "worse-than-naive": Message("was worse than “tomorrow equals today”"),
}
_PRICE_ADVICE = {
    "beats-naive": Message("The gain is statistically significant, but it is not a profit: it excludes trading costs."),
    "ties-naive": Message("That is the usual result. Use the band, and do not trade on the direction."),
    "worse-than-naive": Message("Use the last close instead of its price forecast."),
}
RANKING_HEADLINES = {
    "beats-chance": Message("The percentile ranked stocks better than chance, before costs."),
    "ties-chance": Message("The percentile ranked no better than chance: do not choose stocks by it."),
    "worse-than-chance": Message("The percentile ranked worse than chance: do not choose stocks by it."),
}
_RANKING_COMPARISONS = {
    "beats-chance": Message("ranked the symbols better than chance"),
    "ties-chance": Message("ranked the symbols no better than chance"),
    "worse-than-chance": Message("ranked the symbols worse than chance"),
}
_DIFFERENCE_VERDICTS = {
    "a-better": Message("A is better"),
    "b-better": Message("B is better"),
    "no-difference": Message("not significant"),
}
PEERS_HINT = Message(
    "Trained with peers, a stock's error was about 1% below naive's, against 0.2% without them: add --peers csi300, "
    "or --peers FILE. --peers none hides this line."
)
_METRIC_COLUMNS = {
    "mse": _MetricColumn("MSE", ".4g"),
    "rmse": _MetricColumn("RMSE", ".4g"),
    "mae": _MetricColumn("MAE", ".4g"),
    "mape": _MetricColumn("MAPE %", ".3f"),
    "mae_vs_naive": _MetricColumn(Message("Error ÷ naive"), ".4f"),
    "p_value": _MetricColumn("p", ".2g"),
    "direction": _MetricColumn(Message("Direction"), ".1%"),
    "pinball": _MetricColumn(Message("Pinball"), ".5f"),
    "coverage": _MetricColumn(Message("In band"), ".1%"),
    "brier_skill": _MetricColumn(Message("Brier skill"), ".4f"),
    "ic": _MetricColumn("IC", ".4f"),
    "rank_ic": _MetricColumn("Rank IC", ".4f"),
    "tradable_ic": _MetricColumn(Message("Tradable IC"), ".4f"),
    "excess_return": _MetricColumn(Message("Annual log excess"), "+.1%"),
}
_BRIEF_METRICS = ("rmse", "mae_vs_naive", "p_value", "coverage")
_FULL_METRICS = ("mse", "rmse", "mae", "mape", "mae_vs_naive", "p_value", "direction", "coverage", "brier_skill")
_RANKING_METRICS = ("rank_ic", "tradable_ic")


def get_value_label(value: str) -> str:
    """Return the translatable form of an enumerated value, such as a verdict or a target, or else `value` itself."""
    return _VALUE_LABELS.get(value, value)


def build_price_headline(verdict: str, mae_vs_naive: float) -> str:
    """State the price verdict in one short sentence."""
    if verdict == "beats-naive":
        gain = format_number(1 - mae_vs_naive, ".1%")
        return Message("In the test, the error was {gain} below that of “tomorrow equals today”.", gain=gain)
    if verdict == "ties-naive":
        return Message("The prices are in practice no better than “tomorrow equals today”: use the bands.")
    return Message("The prices did worse than “tomorrow equals today”: use only the bands.")


def _get_comparison_and_advice(errors: PriceErrors) -> tuple[Message, Message]:
    """Distinguish a tie that is not significant from one that is significant but below the minimum effect size."""
    is_significant_tie = errors.verdict == "ties-naive" and errors.p_value < SIGNIFICANCE_LEVEL
    if not is_significant_tie:
        return _PRICE_COMPARISONS[errors.verdict], _PRICE_ADVICE[errors.verdict]
    advice = Message("The difference is real but too small to matter. Use the band, and do not trade on the direction.")
    if errors.mae_vs_naive < 1:
        return Message("was slightly better than “tomorrow equals today”"), advice
    return Message("was slightly worse than “tomorrow equals today”"), advice


def describe_price_verdict(metrics: ModelMetrics) -> str:
    """Compare a model's test error with naive's, and advise how to use its forecasts."""
    errors = metrics.errors
    if metrics.model == "naive":
        return Message(
            "No model did better on validation than “tomorrow equals today”, so the forecast is the last close."
        )
    if not errors.days:
        return Message("These symbols have no test days yet on which to evaluate {model}.", model=metrics.model)
    comparison, advice = _get_comparison_and_advice(errors)
    return Message(
        "On {days} test days, {model} {verdict}: its error was {ratio:.4f} of naive's (p = {p:.2g}). {advice}",
        days=errors.days,
        model=metrics.model,
        verdict=comparison,
        ratio=errors.mae_vs_naive,
        p=errors.p_value,
        advice=advice,
    )


def describe_peer_verdict(peer_group: str, metrics: ModelMetrics) -> str:
    """Compare a model's test error on the peers with naive's."""
    return Message(
        "On its peers, {group}, the verdict is {verdict}: its error was {ratio:.4f} of naive's (p = {p:.2g}).",
        group=peer_group,
        verdict=get_value_label(metrics.errors.verdict),
        ratio=metrics.errors.mae_vs_naive,
        p=metrics.errors.p_value,
    )


def describe_direction_skill(errors: PriceErrors) -> str | None:
    """Compare the Brier score of `p_up` with the base rate's. Return None if it was not measured."""
    if math.isnan(errors.brier_skill):
        return None
    values = {"skill": errors.brier_skill, "p": errors.brier_p_value}
    if errors.brier_skill > 0 and errors.brier_p_value < SIGNIFICANCE_LEVEL:
        return Message("P(up) beat the base rate: its Brier skill was {skill:+.3f} (p = {p:.2g}).", **values)
    return Message("P(up) was no better than the base rate: its Brier skill was {skill:+.3f} (p = {p:.2g}).", **values)


def _describe_exposures(ranking: RankingVerdict) -> str | None:
    if math.isnan(ranking.volatility_exposure):
        return None
    style_exposures = Message(
        "The score's correlation with volatility was {volatility:+.2f}, and with size {size:+.2f}.",
        volatility=ranking.volatility_exposure,
        size=ranking.size_exposure,
    )
    if math.isnan(ranking.industry_exposure):
        return style_exposures
    industry_exposure = Message("Industries explain {share:.0%} of it.", share=max(ranking.industry_exposure, 0))
    return join_messages([style_exposures, industry_exposure])


def describe_ranking(ranking: RankingVerdict | None) -> list[str]:
    """Describe the ranking's verdict and, if they were measured, its style exposures."""
    if ranking is None:
        return []
    if ranking.has_skill:
        advice = Message("That excludes trading costs.")
    else:
        advice = Message("Do not choose stocks by the score.")
    verdict = Message(
        "The score comes from {model}, which {how} ({verdict}): Rank IC {rank_ic:.3f} (p = {p:.2g}), "
        "tradable IC {tradable_ic}. {advice}",
        model=ranking.model,
        how=_RANKING_COMPARISONS[ranking.verdict],
        verdict=get_value_label(ranking.verdict),
        rank_ic=ranking.rank_ic,
        p=ranking.p_value,
        tradable_ic=format_number(ranking.tradable_ic, ".3f"),
        advice=advice,
    )
    exposures = _describe_exposures(ranking)
    return [verdict, exposures] if exposures else [verdict]


def describe_live_accuracy(live: LiveRecord) -> str:
    """Describe the accuracy of the published forecasts whose outcomes are known."""
    counts = Message(
        "The ledger holds {count:,} forecasts, of which {late:,} were made after their day had opened "
        "and do not count.",
        count=live.forecast_count,
        late=live.late_count,
    )
    errors = live.errors
    if errors is None:
        return join_messages([Message("No live forecast has an outcome yet."), counts])
    accuracy = Message(
        "Over {days} live days the error was {ratio:.3f} of naive's (p = {p:.2g}, {verdict}), "
        "and {coverage:.1%} of outcomes fell in the 90% band.",
        days=errors.days,
        ratio=errors.mae_vs_naive,
        p=errors.p_value,
        verdict=get_value_label(errors.verdict),
        coverage=errors.coverage,
    )
    return join_messages([accuracy, describe_direction_skill(errors), counts])


def describe_drift(drifts: list[Drift]) -> str:
    """List the features that have drifted furthest from their training means."""
    return Message(
        "Features furthest from their training means over the last 20 days, in standard deviations: {shifts}.",
        shifts=", ".join(f"{drift.input} {drift.shift:+.1f}" for drift in drifts),
    )


def build_metrics_table(all_metrics: list[ModelMetrics], highlighted_model: str | None, brief: bool = False) -> Table:
    """Build a table with one row per model. `brief` selects the few columns that fit a terminal."""
    names: list[str] = list(_BRIEF_METRICS if brief else _FULL_METRICS)
    if any(metrics.skill for metrics in all_metrics):
        names += _RANKING_METRICS
    rows = []
    for metrics in all_metrics:
        values = metrics.to_json()
        cells = [format_number(values[name], _METRIC_COLUMNS[name].format_spec) for name in names]
        rows.append([metrics.model, *cells, get_value_label(metrics.errors.verdict)])
    headers = [_METRIC_COLUMNS[name].header for name in names]
    return build_table([Message("Model"), *headers, Message("Verdict")], rows, highlighted_model)


def build_yearly_metrics_table(periods: list[PeriodMetrics]) -> Table:
    """Build a table of each year's metrics with their 95% confidence intervals. The row of all years is highlighted."""
    rows = []
    for period in periods:
        cells = []
        for name, estimate in period.estimates.items():
            format_spec = ".3f" if name.endswith("ic") else _METRIC_COLUMNS[name].format_spec
            cells.append(
                f"{format_number(estimate.mean, format_spec)} ± {format_number(estimate.half_width, format_spec)}"
            )
        rows.append([get_value_label(str(period.year)), period.day_count, *cells])
    headers = [_METRIC_COLUMNS[name].header for name in periods[-1].estimates]
    return build_table([Message("Year"), Message("Days"), *headers], rows, get_value_label("all"))


def build_differences_table(differences: list[Json]) -> Table:
    """Build a table of the `differences` of `morrow compare`."""
    rows = []
    for difference in differences:
        header, format_spec = _METRIC_COLUMNS[difference["figure"]]
        half_width = format_number(difference["margin"], format_spec).lstrip("+")
        rows.append(
            [
                header,
                format_number(difference["a"], format_spec),
                format_number(difference["b"], format_spec),
                f"{format_number(difference['difference'], format_spec)} ± {half_width}",
                format_number(difference["p_value"], ".2g"),
                _DIFFERENCE_VERDICTS[difference["verdict"]],
            ]
        )
    return build_table(["", "A", "B", "A − B", "p", Message("Verdict")], rows)
