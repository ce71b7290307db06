"""Assigns features to the groups for which importance is reported."""

import re

from morrow.components.domain.messages import Message

# The first matching pattern applies. The English names are values in the JSON output.
_PATTERN_BY_GROUP = {
    Message("calendar"): r"^(days_to|break_|\w+day$)",
    Message("the market's state"): r"^market",
    Message("similar stocks"): r"neighbours",
    Message("limits and halts"): r"^(limit_|halted|missing_)",
    Message("size and liquidity"): r"^rank_(size|illiquidity)$",
    Message("turnover"): r"turnover|surge|busy|above_cost",
    Message("volatility and risk"): r"volatility|risk|beta|with_market|range_|skew|best_day|worst_day|er_20|size_20",
    Message("trend"): r"_\d+$|momentum|persistence|calm_return|with_session",
    Message("the day's bar"): r"",
}
_EXOGENOUS_PATTERN = r"extra_(.+?)(_deviation|_difference)?$"


def _find_group(feature_name: str) -> str:
    if exogenous_match := re.search(_EXOGENOUS_PATTERN, feature_name):
        return exogenous_match[1]
    return next(group for group, pattern in _PATTERN_BY_GROUP.items() if re.search(pattern, feature_name))


def group_features(feature_names: list[str]) -> dict[str, list[int]]:
    """Return each group's indices into `feature_names`. Each exogenous column forms a separate group."""
    indices_by_group: dict[str, list[int]] = {}
    for index, name in enumerate(feature_names):
        indices_by_group.setdefault(_find_group(name), []).append(index)
    return indices_by_group
