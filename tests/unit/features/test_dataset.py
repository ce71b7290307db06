"""Features and forward returns: no look-ahead, invariance to the price level, and missing values."""

import numpy as np
import pandas as pd
import pytest

from morrow.components.features.dataset import Dataset
from morrow.components.features.exogenous import Transform
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DataSplit, DateRange, split
from morrow.components.features.task_spec import TaskSpec
from morrow.components.market.cleaning import clean
from tests.support import synthetic

SYMBOL_COUNT = 22
HALTED_ROWS = range(100, 130)
UNLISTED_ROWS = range(320, 400)
BARS = synthetic.generate_rows(SYMBOL_COUNT, 320).drop(HALTED_ROWS).drop(UNLISTED_ROWS)


def build_default_dataset(bars: pd.DataFrame, target: str = "close") -> Dataset:
    dataset, _ = synthetic.build_dataset(bars, target, [1, 5])
    return dataset


def build_cleaned_dataset(bars: pd.DataFrame, exogenous_columns: tuple[str, ...] = ()) -> Dataset:
    task_spec = TaskSpec(exogenous_columns=exogenous_columns, transforms=(Transform.LEVEL,) * len(exogenous_columns))
    cleaned_bars = clean(synthetic.to_bars_table(bars, exogenous_columns))[0]
    return Dataset(Panel(cleaned_bars), task_spec)


def get_full_range(dataset: Dataset) -> DateRange:
    return DateRange(dataset.panel.dates[0], dataset.panel.dates[-1])


DATASET = build_default_dataset(BARS)
DATA_SPLIT: DataSplit = split(DATASET.panel, max_horizon=5)


@pytest.mark.parametrize("date", ["2023-09-28", "2024-05-10"])
def test_features_do_not_depend_on_later_bars(date):
    modified = build_default_dataset(synthetic.apply_split(synthetic.replace_rows_after(BARS, date), "2024-06-03"))
    is_unmodified = DATASET.panel.date <= np.datetime64(date)
    assert DATASET.task_spec.is_cross_sectional
    np.testing.assert_array_equal(modified.features[is_unmodified], DATASET.features[is_unmodified])
    assert (modified.features[~is_unmodified] != DATASET.features[~is_unmodified]).mean() > 0.7


@pytest.mark.parametrize("columns", [list(BARS), ["symbol", "date", "close", "volume"]])
def test_features_do_not_depend_on_the_price_level(columns):
    scaled_bars = synthetic.scale_prices(BARS, 7.3, BARS["symbol"] == "600003.SH")
    expected = build_default_dataset(BARS[columns]).features
    np.testing.assert_allclose(build_default_dataset(scaled_bars[columns]).features, expected, atol=1e-5)


def test_stock_split_does_not_change_features():
    np.testing.assert_allclose(
        build_default_dataset(synthetic.apply_split(BARS, "2024-06-21")).features, DATASET.features, atol=1e-5
    )


def test_labels_do_not_depend_on_bars_after_their_range():
    train_range = DATA_SPLIT.train
    modified = build_default_dataset(synthetic.replace_rows_after(BARS, str(train_range.last)))
    rows = DATASET.rows(train_range, 1)
    returns = DATASET.compute_forward_return_matrix(rows, train_range)
    np.testing.assert_array_equal(modified.compute_forward_return_matrix(rows, train_range), returns)
    expected_labels = DATASET.get_rank_labels(train_range).values
    np.testing.assert_array_equal(modified.get_rank_labels(train_range).values, expected_labels)
    # Each symbol's end of range, and the one halt, leave `horizon` rows without a label.
    assert np.isnan(returns).sum(axis=0).tolist() == [SYMBOL_COUNT + 1, 5 * (SYMBOL_COUNT + 1)]


def test_forward_returns_are_adjusted_for_a_split():
    bars = synthetic.generate_rows(1, 300)
    dataset = build_default_dataset(synthetic.apply_split(bars, bars["date"][292]), "open")
    expected = np.log(bars["open"][[291, 295]] / bars["close"][290])
    np.testing.assert_allclose(
        dataset.compute_forward_return_matrix(np.array([290]), split(dataset.panel).test)[0], expected
    )


def test_forward_return_is_missing_if_the_target_day_is_halted():
    bars = synthetic.generate_rows(1, 300)
    dataset = build_cleaned_dataset(bars.drop(range(100, 103)))
    date_range = get_full_range(dataset)
    returns = [dataset.compute_forward_returns(np.array([99]), horizon, date_range)[0] for horizon in (1, 3, 4)]
    np.testing.assert_allclose(returns, [np.nan, np.nan, np.log(bars["close"][103] / bars["pre_close"][103])])
    assert 99 not in dataset.get_labeled_rows(date_range)


def test_unreported_split_is_excluded_from_labels_features_and_volatility():
    bars = synthetic.generate_rows(1, 300)
    dataset = build_cleaned_dataset(synthetic.apply_split(bars, bars["date"][250]).drop(columns="pre_close"))
    assert np.isnan(dataset.compute_forward_returns(np.array([249]), 1, get_full_range(dataset)))
    assert np.isnan(dataset.features[250, dataset.feature_names.index("return")])
    assert dataset.features[250, dataset.feature_names.index("missing_return")] == 1
    expected_volatility = build_cleaned_dataset(bars).daily_volatility[251:]
    np.testing.assert_allclose(dataset.daily_volatility[251:], expected_volatility, rtol=0.1)


def test_missing_exogenous_value_is_distinguished_from_zero():
    bars = synthetic.generate_rows(1, 300).assign(pe=[*np.linspace(10, 20, 298), 0, np.nan])
    dataset = build_cleaned_dataset(bars, ("pe",))
    np.testing.assert_array_equal(dataset.features[-2:, -2:], [[0, 0], [np.nan, 1]])


@pytest.mark.parametrize(
    ("symbol", "limit"), [("600000.SH", 0.1), ("300001.SZ", 0.2), ("920001.BJ", 0.3), ("510300.SH", 0.1)]
)
def test_features_and_tradable_returns_use_the_price_limit_of_the_board(symbol, limit):
    returns = np.zeros(40)
    returns[[10, 20, 30]] = [limit, -limit, 0.9 * limit]
    bars = synthetic.generate_rows(1, 40)[["date"]].assign(symbol=symbol, close=50 * np.cumprod(1 + returns))
    dataset = build_cleaned_dataset(bars)
    assert np.flatnonzero(dataset.get_feature("limit_up", np.arange(40))).tolist() == [10]
    assert np.flatnonzero(dataset.get_feature("limit_down", np.arange(40))).tolist() == [20]
    tradable_returns = dataset.compute_holding_returns(np.arange(38), get_full_range(dataset)).tradable
    assert np.flatnonzero(np.isnan(tradable_returns)).tolist() == [9, 10, 19, 20]
