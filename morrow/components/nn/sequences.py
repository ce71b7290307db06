"""The input data of a network. The functions accept both numpy arrays and torch tensors."""

from typing import Any, NamedTuple

import numpy as np

# Bars before the first output. The features cover longer history, and more burn-in did not improve validation loss.
BURN_IN_STEPS = 8
# The hidden state is reset on fixed dates this many calendar days apart. A date's forecast is therefore identical in a
# backtest and in a daily run, and needs only a bounded history.
STATE_RESET_DAYS = 42


class SequenceData(NamedTuple):
    """The concatenated rows of many time series, and their scaler."""

    features: np.ndarray  # [rows, features], float16 or float32; NaN is imputed with the scaler's offset
    history_length: np.ndarray  # for each row, the number of earlier rows in its series
    scaler: tuple[np.ndarray, np.ndarray, np.ndarray]  # offset, inverse scale, clip limit


def get_sequence_rows(anchor_rows: Any, offsets: Any, history_length: Any) -> Any:
    """Return the row indices `anchor_rows + offsets`, [anchors, offsets].

    An index is clipped to the first row of its anchor's series and to the last row of the data.
    """
    first_rows = anchor_rows - history_length[anchor_rows]
    return (anchor_rows[:, None] + offsets).clip(first_rows[:, None]).clip(None, len(history_length) - 1)


def scale_features(features: Any, offset: Any, inverse_scale: Any, clip_limit: float) -> Any:
    """Return `(features - offset) * inverse_scale`, with 0 for NaN, clipped to ±`clip_limit`."""
    features = features - offset  # promotes float16 to float32
    features *= inverse_scale
    features = np.nan_to_num(features, copy=False) if isinstance(features, np.ndarray) else features.nan_to_num()
    return features.clip(-clip_limit, clip_limit)
