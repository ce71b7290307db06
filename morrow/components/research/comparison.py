"""A paired test of two backtests on their common days. Its standard error includes the variance between seeds."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from morrow.components.evaluation.significance import SIGNIFICANCE_LEVEL, compute_hac_half_width
from morrow.components.portfolio.performance import TRADING_DAYS_PER_YEAR
from morrow.components.storage.backtest_records import BacktestRecord

MIN_COMMON_DAYS = 20
_MIN_SEEDS_FOR_MEASURED_VARIANCE = 3  # with fewer, the variance between seeds is at least the typical one
_MIN_STANDARD_ERROR = 1e-12
ComparisonVerdict = Literal["a-better", "b-better", "no-difference"]


class _MetricSpec(NamedTuple):
    name: str
    scale: float  # multiplies the daily values
    is_higher_better: bool
    typical_seed_std: float  # somewhat more than was measured on 300 A-shares


_METRICS = (
    _MetricSpec("tradable_ic", scale=1, is_higher_better=True, typical_seed_std=0.002),
    _MetricSpec("rank_ic", scale=1, is_higher_better=True, typical_seed_std=0.002),
    _MetricSpec("excess_return", scale=TRADING_DAYS_PER_YEAR, is_higher_better=True, typical_seed_std=0.05),
    _MetricSpec("mae_vs_naive", scale=1, is_higher_better=False, typical_seed_std=0.0007),
)


@dataclass(frozen=True)
class MetricDifference:
    """The test of one metric. `mean_difference` is A minus B, and `half_width` that of its 95% confidence interval."""

    metric: str
    mean_a: float
    mean_b: float
    mean_difference: float
    half_width: float
    p_value: float
    day_count: int
    verdict: ComparisonVerdict


def collect_seed_variants(record: BacktestRecord, all_records: list[BacktestRecord]) -> list[BacktestRecord]:
    """Return `record` and, for each other seed, the last backtest that differs from it only in that seed."""
    records_by_seed = {
        variant.seed: variant
        for variant in all_records
        if variant.config_digest == record.config_digest and variant.is_stochastic
    }
    records_by_seed[record.seed] = record
    return list(records_by_seed.values())


def _build_daily_table(records: list[BacktestRecord], metric: _MetricSpec) -> pd.DataFrame:
    """Return the scaled daily values of `metric`, with one column per record, on the dates that all records have."""
    columns = {}
    for record in records:
        if metric.name in record.daily_metrics:
            daily_series = record.daily_metrics[metric.name]
            columns[record.run_id] = pd.Series(daily_series.values, daily_series.dates)
    return metric.scale * pd.DataFrame(columns).dropna()


def _estimate_seed_variance(daily_table: pd.DataFrame, metric: _MetricSpec, depends_on_seed: bool) -> float:
    """Return the variance that the choice of seeds adds to the mean over the columns of `daily_table`."""
    seed_count = daily_table.shape[1]
    variance = float(daily_table.mean().var()) if seed_count > 1 else 0.0
    if depends_on_seed and seed_count < _MIN_SEEDS_FOR_MEASURED_VARIANCE:
        variance = max(variance, metric.typical_seed_std**2)
    return variance / seed_count


def _choose_verdict(metric: _MetricSpec, mean_difference: float, p_value: float) -> ComparisonVerdict:
    """Require significance after a Bonferroni correction, and a minimum size.

    The size matters because two nearly identical models can differ significantly by a negligible amount.
    """
    is_significant = p_value < SIGNIFICANCE_LEVEL / len(_METRICS)
    if not (is_significant and abs(mean_difference) > metric.typical_seed_std):
        return "no-difference"
    return "a-better" if (mean_difference > 0) == metric.is_higher_better else "b-better"


def _compare_metric(
    records_a: list[BacktestRecord], records_b: list[BacktestRecord], metric: _MetricSpec
) -> MetricDifference | None:
    table_a, table_b = _build_daily_table(records_a, metric).align(
        _build_daily_table(records_b, metric), "inner", axis=0
    )
    if len(table_a) < MIN_COMMON_DAYS:
        return None
    daily_differences = (table_a.mean(axis=1) - table_b.mean(axis=1)).sort_index().to_numpy()
    mean_difference = float(daily_differences.mean())
    critical_value = float(ndtri(1 - SIGNIFICANCE_LEVEL / 2))
    sampling_variance = (compute_hac_half_width(daily_differences) / critical_value) ** 2
    seed_variance = _estimate_seed_variance(table_a, metric, records_a[0].is_stochastic)
    seed_variance += _estimate_seed_variance(table_b, metric, records_b[0].is_stochastic)
    standard_error = np.sqrt(sampling_variance + seed_variance)
    p_value = float(2 * ndtr(-abs(mean_difference) / standard_error)) if standard_error > _MIN_STANDARD_ERROR else 1.0
    return MetricDifference(
        metric=metric.name,
        mean_a=float(table_a.mean(axis=None)),
        mean_b=float(table_b.mean(axis=None)),
        mean_difference=mean_difference,
        half_width=float(critical_value * standard_error),
        p_value=p_value,
        day_count=len(daily_differences),
        verdict=_choose_verdict(metric, mean_difference, p_value),
    )


def compare_backtests(records_a: list[BacktestRecord], records_b: list[BacktestRecord]) -> list[MetricDifference]:
    """Test each metric that both sides have on at least `MIN_COMMON_DAYS` days. Each side has one record per seed."""
    differences = (_compare_metric(records_a, records_b, metric) for metric in _METRICS)
    return [difference for difference in differences if difference]
