"""The paired test of two backtests."""

import numpy as np
import pytest

from morrow.components.research.comparison import collect_seed_variants, compare_backtests
from morrow.components.storage.backtest_records import BacktestRecord, DailySeries

DAY_COUNT = 500
DATES = (np.datetime64("2024-01-01") + np.arange(DAY_COUNT).astype("timedelta64[D]")).astype(str).tolist()
COMMON_NOISE = np.random.default_rng(0).normal(0, 0.1, DAY_COUNT)


def build_record(family, seed, mean_ic):
    seed_noise = np.random.default_rng([seed, ord(family)]).normal(0, 0.005, DAY_COUNT)
    daily_ic = DailySeries(dates=DATES, values=(COMMON_NOISE + mean_ic + seed_noise).tolist())
    return BacktestRecord(
        run_id=f"{family}{seed}",
        model_run_ids=[],
        study=family,
        config_digest=family,
        seed=seed,
        is_stochastic=True,
        daily_metrics={"tradable_ic": daily_ic},
    )


@pytest.mark.parametrize(
    ("mean_ics_a", "mean_ics_b", "expected_verdict"),
    [
        ([0.055], [0.05], "no-difference"),
        ([0.055, 0.055, 0.055], [0.05, 0.05, 0.05], "a-better"),
        ([0.07, 0.055, 0.04], [0.05, 0.05, 0.05], "no-difference"),
        ([0.03], [0.05], "b-better"),
    ],
)
def test_difference_must_exceed_the_variation_between_seeds(mean_ics_a, mean_ics_b, expected_verdict):
    records_a = [build_record("a", seed, mean_ic) for seed, mean_ic in enumerate(mean_ics_a)]
    records_b = [build_record("b", seed, mean_ic) for seed, mean_ic in enumerate(mean_ics_b)]
    all_records = records_a + records_b

    (difference,) = compare_backtests(
        collect_seed_variants(records_a[0], all_records), collect_seed_variants(records_b[0], all_records)
    )

    assert difference.verdict == expected_verdict
