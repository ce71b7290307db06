"""Feature scalers. Each is fitted on training rows only and is saved with its model."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

_MAX_SAMPLE_ROWS = 50_000
_MAX_Z_SCORE = 5
_NO_CLIPPING = 1e30


class Scaler(NamedTuple):
    """Computes `(x - offset) * inverse_scale`, clipped to ±`clip_limit`. NaN becomes 0, the scaled offset."""

    offset: np.ndarray  # [features]
    inverse_scale: np.ndarray  # [features]
    clip_limit: np.ndarray  # [1]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the entries of `Forecaster.arrays`. Their keys are part of the model format."""
        return {"shift": self.offset, "gain": self.inverse_scale, "bound": self.clip_limit}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `to_arrays`, ignoring other keys."""
        return cls(arrays["shift"], arrays["gain"], arrays["bound"])


def _build_scaler(offset: np.ndarray, scale: np.ndarray, clip_limit: float) -> Scaler:
    # A feature that was constant in training is mapped to 0, because the model has learned nothing about it.
    is_varying = scale > 1e-6 * np.maximum(np.abs(offset), 1e-3)
    inverse_scale = np.divide(1, scale, out=np.zeros(len(scale)), where=is_varying)
    return Scaler(offset.astype(np.float32), inverse_scale.astype(np.float32), np.full(1, clip_limit, np.float32))


def sample_rows(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the features of at most 50,000 evenly spaced `rows`."""
    stride = len(rows) // _MAX_SAMPLE_ROWS + 1
    return features[rows[::stride]]


def compute_mean_and_std(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and standard deviation over its finite values; 0 if it has none."""
    finite_values = np.ma.masked_invalid(features.astype(float))
    return finite_values.mean(axis=0).filled(0), finite_values.std(axis=0).filled(0)


def fit_standard_scaler(features: np.ndarray, rows: np.ndarray) -> Scaler:
    """Return a scaler to z-scores, clipped to ±5, estimated from a sample of `rows`."""
    mean, std = compute_mean_and_std(sample_rows(features, rows))
    return _build_scaler(mean, std, _MAX_Z_SCORE)


def fit_min_max_scaler(features: np.ndarray, rows: np.ndarray) -> Scaler:
    """Return a scaler that maps the range of `rows` to [0, 1], without clipping."""
    return _build_scaler(features[rows].min(axis=0), np.ptp(features[rows], axis=0), _NO_CLIPPING)
