"""The expectation suites for bars, features and forecasts."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain import clock
from morrow.components.domain.errors import InvalidInputError
from morrow.components.features.dataset import Dataset
from morrow.components.features.feature_statistics import compute_feature_statistics, compute_recent_statistics
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DateRange
from morrow.components.features.task_spec import TaskSpec, Transform
from morrow.components.market.cleaning import clean
from morrow.expectations.bar_validation import ValidationResult, check_bar_table
from morrow.expectations.suite_runner import raise_on_failure
from morrow.expectations.suites import check_features, check_forecasts
from tests.support import synthetic

ROWS = synthetic.generate_rows(25, 80)
ROWS_WITH_EXTRA = synthetic.generate_rows(1, 300).assign(pe=np.linspace(10, 20, 300))
INVALID_VALUES = pytest.mark.parametrize(
    ("column", "value", "description"),
    [
        ("close", np.nan, "every bar has a close"),
        ("low", -1, "prices are positive"),
        ("high", 1, "open and close lie between low and high"),
        ("pre_close", 1, "moves keep within the day's limit"),
    ],
)


@pytest.fixture(autouse=True)
def set_clock_after_last_close(monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")


def validate_rows(rows) -> ValidationResult:
    return check_bar_table(synthetic.to_bars_table(rows), [], clock.get_current_time())


def count_violations(result: ValidationResult):
    """Return the number of violations of each failed check, by description."""
    return {check.check: check.unexpected for check in result.checks if not check.success}


def replace_values(column, row_mask, value):
    return ROWS.assign(**{column: ROWS[column].mask(row_mask, value)})


def test_valid_bars_pass_all_checks():
    assert count_violations(validate_rows(ROWS)) == {}


def test_missing_trading_day_is_counted():
    assert count_violations(validate_rows(ROWS.drop(7))) == {"no trading day is missed": 1}


@INVALID_VALUES
def test_one_invalid_bar_is_counted_but_does_not_block(column, value, description):
    result = validate_rows(replace_values(column, ROWS.index == 9, value))
    assert count_violations(result) == {description: 1}
    raise_on_failure(result.checks)
    assert result.screened.excluded_symbols == []


@INVALID_VALUES
def test_mostly_invalid_bars_block(column, value, description):
    result = validate_rows(replace_values(column, ROWS.index % 10 > 0, value))
    assert description in count_violations(result)
    with pytest.raises(InvalidInputError, match="failed validation"):
        raise_on_failure(result.checks)


def test_one_unreliable_symbol_does_not_block_the_others():
    result = validate_rows(replace_values("high", ROWS.index < 40, 1))
    raise_on_failure(result.checks)
    assert [excluded.symbol for excluded in result.screened.excluded_symbols] == ["600000.SH"]
    assert result.screened.bars["symbol"].nunique() == 24


def test_symbols_absent_on_the_latest_date_are_counted():
    rows = ROWS[(ROWS["date"] < "2024-06-28") | (ROWS["symbol"] > "600006")]
    assert count_violations(validate_rows(rows)) == {"the newest day lacks at most 20% of the symbols": 6}


def test_stale_symbols_are_counted(monkeypatch):
    monkeypatch.setenv("MORROW_NOW", "2024-07-01T19:00")
    assert count_violations(validate_rows(ROWS)) == {"most symbols have the last close of their exchange": 25}


def build_dataset_with_extra(rows) -> Dataset:
    bars, _ = clean(synthetic.to_bars_table(rows, ("pe",)))
    return Dataset(Panel(bars), TaskSpec(exogenous_columns=("pe",), transforms=(Transform.LEVEL,)))


def check_dataset(dataset: Dataset):
    train_range = DateRange(*dataset.panel.dates[[0, -1]])
    return check_features(
        dataset.feature_names,
        compute_feature_statistics(dataset, train_range, train_range.last),
        compute_recent_statistics(dataset),
    )


def test_valid_features_pass_all_checks():
    assert all(check.success for check in check_dataset(build_dataset_with_extra(ROWS_WITH_EXTRA)))


def test_infinite_feature_blocks():
    dataset = build_dataset_with_extra(ROWS_WITH_EXTRA)
    dataset.features[9, 3] = -np.inf
    with pytest.raises(InvalidInputError, match="inputs are finite"):
        raise_on_failure(check_dataset(dataset))


def test_recently_missing_exogenous_column_blocks():
    dataset = build_dataset_with_extra(ROWS_WITH_EXTRA.assign(pe=ROWS_WITH_EXTRA["pe"][:280]))
    with pytest.raises(InvalidInputError, match="extras still have values"):
        raise_on_failure(check_dataset(dataset))


def test_crossed_quantiles_block():
    dates = {"as_of": pd.Timestamp("2024-01-02"), "date": pd.Timestamp("2024-01-03")}
    forecasts = pd.DataFrame([{"symbol": "A", **dates, "horizon": 1, "q05": 1.0, "price": 3.0, "q95": 2.0}])
    with pytest.raises(InvalidInputError, match=r"Expected: q95 is no lower than the median \(violations: 1\)\.$"):
        raise_on_failure(check_forecasts(forecasts))
