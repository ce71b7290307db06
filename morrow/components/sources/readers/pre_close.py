"""Derivation of `pre_close` from a file's information on dividends and splits."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_first_row_mask, get_symbol_codes

ADJUSTMENT_COLUMNS = ["adjusted_close", "factor", "change_percent"]
_MIN_LOG_FACTOR_CHANGE = 1e-3
_MIN_GAP_NOISE = 1e-3
_PRIOR_LOG_ODDS = 2
_ABSOLUTE_ROUNDING_TOLERANCE = 0.021  # in currency
_RELATIVE_ROUNDING_TOLERANCE = 2e-4
_LARGE_FALL_PERCENT = -5
_MIN_AGREEMENT_COUNT = 3
_MIN_AGREEMENT_RATE = 0.8


def _is_unadjusted(bars: pd.DataFrame, previous_close: pd.Series, expect_unadjusted: bool) -> bool:
    """Return whether `factor` is still to be applied to the prices, as Tushare's is. qlib's is already applied.

    Unadjusted prices gap down when the factor increases. `expect_unadjusted` sets the prior.
    """
    log_factor_change = np.log(bars["factor"] / bars["factor"].shift())
    log_gap = np.log(bars["open"].fillna(bars["close"]) / previous_close)
    is_ex_date = (log_factor_change.abs() > _MIN_LOG_FACTOR_CHANGE) & np.isfinite(log_gap + log_factor_change)
    gap_noise = 2 * log_gap[~is_ex_date].abs().median() + _MIN_GAP_NOISE
    squared_error_reduction = (log_gap**2 - (log_gap + log_factor_change) ** 2)[is_ex_date].sum()
    log_likelihood_ratio = squared_error_reduction / (2 * gap_noise**2)
    threshold = -_PRIOR_LOG_ODDS if expect_unadjusted else _PRIOR_LOG_ODDS
    return bool(log_likelihood_ratio > threshold)


def _derive_from_change_percent(bars: pd.DataFrame, previous_close: pd.Series) -> pd.Series:
    """Return the `pre_close` that `change_percent` implies, and NaN where it is uninformative.

    The percentage is rounded, so it overrides `previous_close` only beyond the rounding tolerance. It is used only
    after earlier bars of the symbol have shown that it is a percentage of these prices and not, say, a fraction.
    """
    implied_pre_close = bars["close"] / (1 + bars["change_percent"] / 100)
    tolerance = _ABSOLUTE_ROUNDING_TOLERANCE + _RELATIVE_ROUNDING_TOLERANCE * previous_close.abs()
    is_different = (implied_pre_close - previous_close).abs() > tolerance
    is_informative = implied_pre_close.notna() & ((bars["close"] - previous_close).abs() > 2 * tolerance)
    is_agreement = is_informative & ~is_different
    agreement_count = is_agreement.groupby(get_symbol_codes(bars)).cumsum()
    informative_count = is_informative.groupby(get_symbol_codes(bars)).cumsum()
    is_reliable = agreement_count >= _MIN_AGREEMENT_COUNT
    is_reliable &= agreement_count > _MIN_AGREEMENT_RATE * informative_count
    # A large fall that the percentage confirms is not a split, so the previous close counts as stated.
    is_confirmed_fall = is_agreement & (bars["change_percent"] < _LARGE_FALL_PERCENT)
    pre_close = implied_pre_close.mask(is_confirmed_fall, previous_close)
    return pre_close.where((is_different | is_confirmed_fall) & is_reliable)


@np.errstate(divide="ignore", invalid="ignore")
def derive_pre_close(bars: pd.DataFrame, expect_unadjusted: bool) -> pd.DataFrame:
    """Fill `pre_close` from `adjusted_close`, `factor`, `change_percent` or the previous close, in that order.

    A stated nonzero `pre_close` is kept. The added column `implied` is true where the previous close was used.
    `expect_unadjusted` is whether the header of the factor column usually accompanies unadjusted prices.
    """
    stated_pre_close = bars["pre_close"].where(bars["pre_close"] != 0)
    is_first_row = get_first_row_mask(bars)
    if stated_pre_close[~is_first_row].notna().all():
        return bars.assign(pre_close=stated_pre_close, implied=False)
    previous_close = bars["close"].shift().mask(is_first_row)
    factor = bars["factor"]
    if factor.notna().any() and not _is_unadjusted(bars, previous_close, expect_unadjusted):
        factor = factor * 0 + 1  # a missing factor stays NaN
    factor = (bars["adjusted_close"] / bars["close"]).fillna(factor)
    derived_pre_close = previous_close * (factor.shift() / factor)
    derived_pre_close = derived_pre_close.fillna(_derive_from_change_percent(bars, previous_close))
    pre_close = stated_pre_close.fillna(derived_pre_close.where(np.isfinite(derived_pre_close)))
    return bars.assign(pre_close=pre_close.fillna(previous_close), implied=pre_close.isna() & previous_close.notna())
