"""Each stock's nearest neighbors by return correlation, which serve as a proxy for its industry."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from morrow.components.domain.machine import get_core_count
from morrow.components.features.panel import Panel

_SIMILARITY_WINDOW = 160  # trading days
_UPDATE_PERIOD_DAYS = 28  # counted from the epoch, so that features do not depend on where the bars start or end
_ACTIVITY_WINDOW = 5  # trading days before an update, in which a symbol must have traded
_NEIGHBOR_COUNT = 12
_NORM_REGULARIZATION = 20  # shrinks the similarities of a symbol with a short history toward 0
_SYMBOL_BATCH_SIZE = 500
_MAX_THREADS = 4  # each takes 0.1 GiB for the whole market


def _find_neighbors(returns: np.ndarray, peer_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and weights [symbols, neighbors] of the peers most similar to each row of `returns`.

    `returns` is [symbols, days]. A weight is the similarity minus that of the first excluded peer.
    """
    returns = returns / np.sqrt((returns**2).sum(axis=1, keepdims=True) + _NORM_REGULARIZATION)
    peer_returns = returns[peer_indices].T
    count = min(_NEIGHBOR_COUNT + 1, len(peer_indices))
    neighbor_indices = []
    weights = []
    batch_starts = range(_SYMBOL_BATCH_SIZE, len(returns), _SYMBOL_BATCH_SIZE)
    for batch in np.array_split(np.arange(len(returns)), batch_starts):
        similarity = returns[batch] @ peer_returns
        similarity[batch[:, None] == peer_indices] = 0
        nearest = np.argpartition(similarity, -count, axis=1)[:, -count:]
        nearest_similarity = np.take_along_axis(similarity, nearest, axis=1).clip(0)
        neighbor_indices.append(peer_indices[nearest])
        weights.append(nearest_similarity - nearest_similarity.min(axis=1, keepdims=True))
    return np.vstack(neighbor_indices), np.vstack(weights)


def compute_neighbor_means(
    panel: Panel, standardized_returns: np.ndarray, series_list: list[np.ndarray], date_mask: np.ndarray
) -> np.ndarray:
    """Return [series, rows]: each series' weighted mean over the neighbors that traded on the row's date.

    It is NaN where no neighbor traded, and in update periods that have no date in `date_mask`.
    """
    row_grid = np.full((len(panel.dates), len(panel.symbols)), -1, np.int32)
    row_grid[panel.date_index, panel.symbol_index] = np.arange(len(panel))
    neighbor_means = np.full((len(series_list), len(panel)), np.nan, np.float32)

    def fill_period(start: int, end: int) -> None:
        if not date_mask[start:end].any():
            return
        recent_rows = row_grid[max(0, start - _ACTIVITY_WINDOW) : start]
        active_symbols = np.flatnonzero((recent_rows >= 0).any(axis=0))
        peer_indices = np.flatnonzero(((recent_rows >= 0) & panel.is_peer[recent_rows]).any(axis=0)[active_symbols])
        if not len(peer_indices):
            return
        past_rows = row_grid[max(0, start - _SIMILARITY_WINDOW) : start, active_symbols].T
        neighbor_indices, weights = _find_neighbors(
            np.where(past_rows >= 0, standardized_returns[past_rows], 0), peer_indices
        )
        period_rows = row_grid[start:end, active_symbols]
        neighbor_rows = period_rows[:, neighbor_indices]
        for output, series in zip(neighbor_means, series_list):
            neighbor_values = series[neighbor_rows]
            is_usable = (neighbor_rows >= 0) & panel.is_peer[neighbor_rows] & ~np.isnan(neighbor_values)
            usable_weights = weights * is_usable
            total_weight = usable_weights.sum(axis=2)
            has_mean = (period_rows >= 0) & (total_weight > 1e-9)
            weighted_sum = np.nansum(usable_weights * neighbor_values, axis=2)
            output[period_rows[has_mean]] = weighted_sum[has_mean] / total_weight[has_mean]

    period_starts = np.flatnonzero(np.diff(panel.dates.astype(int) // _UPDATE_PERIOD_DAYS)) + 1
    period_ends = [*period_starts[1:], len(row_grid)]
    with ThreadPoolExecutor(min(get_core_count(), _MAX_THREADS)) as executor:
        list(executor.map(fill_period, period_starts, period_ends))
    return neighbor_means
