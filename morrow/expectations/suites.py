"""The expectation suites. Range checks skip nulls, so each required column also has a not-null check."""

import sys
from datetime import datetime
from typing import Any

import great_expectations.expectations as gxe
import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates, get_last_row_mask
from morrow.components.domain.data_quality import CheckResult, DataIssue, Severity
from morrow.components.domain.messages import Message
from morrow.components.features.feature_statistics import RECENT_DAYS, FeatureStatistics
from morrow.components.market.anomalies import AnomalyMasks
from morrow.components.market.calendars import infer_calendars
from morrow.components.market.screening import (
    MAX_INVALID_BAR_FRACTION,
    MAX_MISSING_SYMBOL_FRACTION,
    ScreenedBars,
    find_unreliable_symbols,
)
from morrow.expectations.suite_runner import run_suite


def check_sources(ingestion_issues: list[DataIssue]) -> list[CheckResult]:
    """Warn if ingestion rejected a file or a symbol. Bars that were never read cannot fail `check_bars`."""
    rejection_flags = [int(issue.kind is Severity.REJECTED) for issue in ingestion_issues]
    table = pd.DataFrame({"is_rejected": rejection_flags or [0]})
    expectation = gxe.ExpectColumnValuesToBeInSet(column="is_rejected", value_set=[0])
    return run_suite(Message("sources"), table, {}, {Message("every file and symbol can be read"): expectation})


# One unreliable symbol does not block the others, but a source whose symbols are mostly unreliable is rejected.
_MIN_RELIABLE_SYMBOL_SHARE = 0.5
_MIN_CURRENT_SYMBOL_SHARE = 0.5
_MAX_MISSING_SHARE_INCREASE = 0.5  # a feature's recent share of missing values, less its share in training


def _require_positive(column: str) -> Any:
    return gxe.ExpectColumnValuesToBeBetween(column=column, min_value=0, strict_min=True, max_value=sys.float_info.max)


def _require_at_most(column: str, max_value: float, min_row_share: float = 1) -> Any:
    return gxe.ExpectColumnValuesToBeBetween(column=column, max_value=max_value, mostly=min_row_share)


def _require_ordered(lower_column: str, upper_column: str, or_equal: bool) -> Any:
    return gxe.ExpectColumnPairValuesAToBeGreaterThanB(column_A=upper_column, column_B=lower_column, or_equal=or_equal)


def _check_rows(anomalies: AnomalyMasks) -> list[CheckResult]:
    violation_masks = {
        Message("every bar has a close"): anomalies.has_no_close,
        Message("prices are positive"): anomalies.has_nonpositive_price,
        Message("open and close lie between low and high"): anomalies.is_outside_high_low,
        Message("volume and amount are finite and not negative"): anomalies.has_invalid_quantity,
        Message("bars fall on trading days"): anomalies.is_non_trading_day,
        Message("moves keep within the day's limit"): anomalies.is_close_beyond_limit | anomalies.is_range_beyond_limit,
        Message("no trading day is missed"): anomalies.missed_day_count > 0,
        Message("volume and amount fit the price"): anomalies.has_unit_change,
    }
    table = pd.DataFrame({description: mask.view(np.int8) for description, mask in violation_masks.items()})
    # Great Expectations vectorizes a set check, but runs a range check value by value.
    warning_checks = {
        description: gxe.ExpectColumnValuesToBeInSet(column=description, value_set=[0])
        for description in violation_masks
    }
    return run_suite(Message("bars"), table, {}, warning_checks)


def _check_symbols(
    bars: pd.DataFrame, anomalies: AnomalyMasks, screened: ScreenedBars, due_time: datetime
) -> list[CheckResult]:
    last_dates = get_dates(bars)[get_last_row_mask(bars)]
    lag_days = [
        exchange.count_days_behind(last_date, due_time)
        for exchange, last_date in zip(infer_calendars(bars), last_dates)
    ]
    table = pd.DataFrame(
        {"is_unreliable": find_unreliable_symbols(bars, anomalies).view(np.int8), "lag_days": lag_days}
    )
    # Only the counts matter: this column has one value for each expected symbol, and is not aligned with the others.
    table["is_absent"] = np.nan
    coverage = screened.latest_coverage
    if coverage:
        table.loc[: coverage.expected_count - 1, "is_absent"] = (
            np.arange(coverage.expected_count) >= coverage.present_count
        ).astype(float)
    reliability_check = Message(
        "at least half of the symbols have at most {share:.0%} invalid bars", share=MAX_INVALID_BAR_FRACTION
    )
    coverage_check = Message(
        "the newest day lacks at most {share:.0%} of the symbols", share=MAX_MISSING_SYMBOL_FRACTION
    )
    freshness_check = Message("most symbols have the last close of their exchange")
    blocking_checks = {reliability_check: _require_at_most("is_unreliable", 0, _MIN_RELIABLE_SYMBOL_SHARE)}
    warning_checks = {
        coverage_check: _require_at_most("is_absent", 0, 1 - MAX_MISSING_SYMBOL_FRACTION),
        freshness_check: _require_at_most("lag_days", 0, _MIN_CURRENT_SYMBOL_SHARE),
    }
    return run_suite(Message("symbols"), table, blocking_checks, warning_checks)


def check_bars(
    bars: pd.DataFrame, anomalies: AnomalyMasks, screened: ScreenedBars, due_time: datetime
) -> list[CheckResult]:
    """Check `bars` before any is dropped. They should include the last session that closed by `due_time`."""
    return _check_rows(anomalies) + _check_symbols(bars, anomalies, screened, due_time)


def check_features(
    feature_names: list[str], training_statistics: FeatureStatistics, recent_statistics: FeatureStatistics
) -> list[CheckResult]:
    """Check that features are finite, and not missing much more often than in training.

    A model receives missing-value indicators, but cannot learn to handle a gap that its training data lacked.
    """
    is_exogenous = np.array([name.startswith("extra_") for name in feature_names])
    missing_increase = recent_statistics.missing_fraction - training_statistics.missing_fraction
    table = pd.DataFrame(
        {
            "infinite": training_statistics.infinite_count + recent_statistics.infinite_count,
            "missing_increase": missing_increase,
            "exogenous_missing_increase": missing_increase * is_exogenous,
        }
    )
    exogenous_check = Message("the extras still have values in the last {count} days", count=RECENT_DAYS)
    missing_check = Message("no input has gone missing in the last {count} days", count=RECENT_DAYS)
    blocking_checks = {
        Message("inputs are finite"): _require_at_most("infinite", 0),
        exogenous_check: _require_at_most("exogenous_missing_increase", _MAX_MISSING_SHARE_INCREASE),
    }
    warning_checks = {missing_check: _require_at_most("missing_increase", _MAX_MISSING_SHARE_INCREASE)}
    return run_suite(Message("model inputs"), table, blocking_checks, warning_checks)


def check_forecasts(forecasts: pd.DataFrame) -> list[CheckResult]:
    """Check that forecasts are unique, complete and positive, with ordered quantiles and dates. All checks block."""
    unique_keys = gxe.ExpectCompoundColumnsToBeUnique(column_list=["symbol", "as_of", "horizon"])
    checks = {Message("one forecast for each symbol, day and horizon"): unique_keys}
    for column in "q05", "price", "q95":
        checks[Message("{column} is not null", column=column)] = gxe.ExpectColumnValuesToNotBeNull(column=column)
    for column in "q05", "q95":
        checks[Message("{column} is positive and finite", column=column)] = _require_positive(column)
    checks[Message("the median is no lower than q05")] = _require_ordered("q05", "price", or_equal=True)
    checks[Message("q95 is no lower than the median")] = _require_ordered("price", "q95", or_equal=True)
    checks[Message("date is later than as_of")] = _require_ordered("as_of", "date", or_equal=False)
    return run_suite(Message("forecasts"), forecasts, checks, {})
