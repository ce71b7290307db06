"""Reconciling new bars with stored ones."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.workspace import Workspace
from tests.support import synthetic

ROWS = synthetic.generate_rows(1, 60)
TRUE_RETURNS = (ROWS["close"] / ROWS["pre_close"]).to_numpy()
ALL_COLUMNS = list(ROWS)
CLOSE_COLUMNS = ["symbol", "date", "close"]


def store_tables(directory, *tables):
    """Add each table to the store in `directory`, and return all issues."""
    store = BarStore(Workspace(directory))
    return [issue for table in tables for issue in store.add_bars(synthetic.to_bars_table(table))]


def read_stored_bars(directory):
    return BarStore(Workspace(directory)).read_bars(["600000.SH"])


def read_stored_returns(directory):
    bars = read_stored_bars(directory)
    return (bars["close"] / bars["pre_close"]).to_numpy()


@given(
    split_row=st.integers(2, 50),
    overlap=st.integers(1, 8),
    adjustment_ratio=st.sampled_from([0.5, 0.97, 1, 3]),
    has_pre_close=st.booleans(),
    is_reversed=st.booleans(),
)
def test_overlapping_tables_with_different_adjustments_preserve_returns(
    tmp_path_factory, split_row, overlap, adjustment_ratio, has_pre_close, is_reversed
):
    directory = tmp_path_factory.mktemp("store")
    tables = [ROWS[: split_row + overlap], synthetic.scale_prices(ROWS[split_row:], adjustment_ratio)]
    if is_reversed:
        tables.reverse()
    if not has_pre_close:
        tables = [table.drop(columns="pre_close") for table in tables]
    issues = store_tables(directory, *tables, tables[0])
    assert {issue.kind for issue in issues} <= {"changed"}
    np.testing.assert_allclose(read_stored_returns(directory)[1:], TRUE_RETURNS[1:])


def test_split_on_first_new_date_preserves_returns(tmp_path):
    rows = synthetic.apply_split(ROWS, ROWS["date"][30])
    store_tables(tmp_path, rows[:30], rows[30:])
    np.testing.assert_allclose(read_stored_returns(tmp_path), TRUE_RETURNS)


@pytest.mark.parametrize(("adjustment_ratio", "expected_row_count"), [(1, 60), (0.37, 30)])
def test_table_without_overlap_is_rejected_only_if_the_move_is_impossible(
    tmp_path, adjustment_ratio, expected_row_count
):
    tables = [ROWS[:30], synthetic.scale_prices(ROWS[30:], adjustment_ratio)]
    store_tables(tmp_path, *(table.drop(columns="pre_close") for table in tables))
    np.testing.assert_allclose(read_stored_returns(tmp_path)[1:], TRUE_RETURNS[1:expected_row_count])


def test_incomplete_or_invalid_bars_do_not_overwrite_valid_ones(tmp_path):
    rows = synthetic.apply_split(ROWS, ROWS["date"][30], 1.05)
    invalid_rows = rows.assign(high=rows["high"].mask(rows.index == 7, 0.5))
    store_tables(tmp_path, rows, rows[CLOSE_COLUMNS], invalid_rows)
    np.testing.assert_allclose(read_stored_returns(tmp_path), TRUE_RETURNS)
    np.testing.assert_allclose(read_stored_bars(tmp_path)["high"], rows["high"])


@given(
    overlap=st.sampled_from([-9, 0, 1, 2, 5, 19, 30]),
    seed=st.integers(1, 50),
    price_ratio=st.sampled_from([0.45, 0.7, 1.4, 300]),
    columns=st.sampled_from([ALL_COLUMNS, CLOSE_COLUMNS]),
)
def test_different_security_with_the_same_symbol_is_rejected(tmp_path_factory, overlap, seed, price_ratio, columns):
    directory = tmp_path_factory.mktemp("store")
    other_rows = synthetic.generate_rows(1, 60, seed=seed)[30 - overlap :]
    reference_close = other_rows["close"].iloc[max(0, overlap - 1)]
    other_rows = synthetic.scale_prices(other_rows, price_ratio * ROWS["close"][29] / reference_close)
    if overlap in (1, 2):
        # If half of the shared returns agree to within a tick, the bars count as the same security on another basis.
        return_differences = ROWS["close"] / ROWS["pre_close"] - other_rows["close"] / other_rows["pre_close"]
        assume((return_differences[30 - overlap : 30].abs() > 0.002).all())
    (issue,) = store_tables(directory, ROWS[:30], other_rows[columns])
    assert issue.kind == "refused"
    assert "--replace" in issue.message
    np.testing.assert_allclose(read_stored_returns(directory), TRUE_RETURNS[:30])


@given(
    row=st.integers(55, 59),
    error_factor=st.sampled_from([1.001, 1.03, 10]),
    affects_all_prices=st.booleans(),
    first_new_row=st.sampled_from([0, 54]),
    columns=st.sampled_from([ALL_COLUMNS, list(ROWS.drop(columns="pre_close")), CLOSE_COLUMNS]),
)
def test_bad_tick_is_corrected_and_reported(
    tmp_path_factory, row, error_factor, affects_all_prices, first_new_row, columns
):
    directory = tmp_path_factory.mktemp("store")
    erroneous_rows = ROWS.copy()
    erroneous_rows.loc[row, synthetic.PRICES if affects_all_prices else "close"] *= error_factor
    issues = store_tables(directory, erroneous_rows[columns], ROWS[first_new_row:][columns])
    assert ROWS["date"][row] in [issue.date for issue in issues if issue.message.startswith("Corrected")]
    np.testing.assert_allclose(read_stored_bars(directory)["close"], ROWS["close"])
    np.testing.assert_allclose(read_stored_returns(directory)[1:], TRUE_RETURNS[1:])


@pytest.mark.parametrize("columns", [ALL_COLUMNS, CLOSE_COLUMNS])
def test_back_adjusted_export_does_not_change_stored_prices(tmp_path, columns):
    (issue,) = store_tables(tmp_path, ROWS[:50], synthetic.scale_prices(ROWS, 5.3).round(2)[columns])
    assert "another price basis" in issue.message
    np.testing.assert_allclose(read_stored_bars(tmp_path)["close"], ROWS["close"], atol=0.005)


@pytest.mark.parametrize("columns", [ALL_COLUMNS, CLOSE_COLUMNS])
def test_forward_adjusted_export_is_stored_as_raw_prices(tmp_path, columns):
    raw_rows = synthetic.apply_split(ROWS, ROWS["date"][55])
    adjusted_rows = synthetic.scale_prices(raw_rows, 0.5, raw_rows["date"] < ROWS["date"][55])
    store_tables(tmp_path, ROWS[:50][columns], adjusted_rows[columns])
    np.testing.assert_allclose(read_stored_returns(tmp_path)[1:], TRUE_RETURNS[1:])
    assert read_stored_bars(tmp_path)["close"].iloc[[0, -1]].tolist() == raw_rows["close"][[0, 59]].tolist()
