"""Features from user-supplied columns (the `extras` setting), each with a transform that makes it stationary."""

from enum import StrEnum

import numpy as np

from morrow.components.features.base_features import FeatureIterator
from morrow.components.features.panel import Panel

_DEVIATION_WINDOW = 60


class Transform(StrEnum):
    """Applied to the column's inverse hyperbolic sine, which is logarithmic for large values and allows any sign."""

    LEVEL = "level"
    DEVIATION = "deviation"  # from the rolling mean
    DIFFERENCE = "difference"


def transform_column(panel: Panel, column: str, transform: Transform) -> np.ndarray:
    """Return the inverse hyperbolic sine of `column` with `transform` applied."""
    level = np.arcsinh(panel.get_column(column))
    if transform is Transform.DEVIATION:
        return level - panel.compute_rolling_mean(level, _DEVIATION_WINDOW)
    if transform is Transform.DIFFERENCE:
        return level - panel.shift_values(level)
    return level


def generate_exogenous_features(
    panel: Panel, columns: tuple[str, ...], transforms: tuple[Transform, ...], include_ranks: bool
) -> FeatureIterator:
    """Yield each column's transformed value, a missing-value indicator and, optionally, its rank within the date."""
    for column, transform in zip(columns, transforms, strict=True):
        values = transform_column(panel, column, transform)
        suffix = "" if transform is Transform.LEVEL else f"_{transform}"
        yield f"extra_{column}{suffix}", values
        yield f"missing_extra_{column}", np.isnan(values)
        if include_ranks:  # a rank needs no transform, and preserves the level that differencing removes
            yield f"rank_extra_{column}", panel.cross_section.compute_ranks(panel.get_column(column))
