"""Per-feature statistics over a date range, for validation and drift detection."""

from dataclasses import dataclass

import numpy as np

from morrow.components.domain.arrays import StoredFloatArray
from morrow.components.features.dataset import Dataset
from morrow.components.features.scaling import compute_mean_and_std, sample_rows
from morrow.components.features.spans import DateRange

RECENT_DAYS = 20
_ROW_BATCH_SIZE = 50_000


@dataclass(frozen=True)
class FeatureStatistics:
    """Each array has one value per feature."""

    mean: StoredFloatArray
    std: StoredFloatArray
    missing_fraction: StoredFloatArray
    infinite_count: StoredFloatArray


def compute_feature_statistics(
    dataset: Dataset, date_range: DateRange, last_checked_date: np.datetime64
) -> FeatureStatistics:
    """Estimate the statistics from a sample of `date_range`. Count infinities in all rows to `last_checked_date`."""
    sample = sample_rows(dataset.features, dataset.rows(date_range))
    checked_rows = np.flatnonzero(dataset.panel.date <= last_checked_date)
    batches = np.array_split(checked_rows, len(checked_rows) // _ROW_BATCH_SIZE + 1)
    infinite_count = np.sum([np.isinf(dataset.features[batch]).sum(axis=0) for batch in batches], axis=0)
    mean, std = compute_mean_and_std(sample)
    return FeatureStatistics(mean, std, np.isnan(sample).mean(axis=0), infinite_count)


def compute_recent_statistics(dataset: Dataset) -> FeatureStatistics:
    """Return the statistics of the last `RECENT_DAYS` dates."""
    recent_dates = dataset.panel.dates[-RECENT_DAYS:]
    return compute_feature_statistics(dataset, DateRange(recent_dates[0], recent_dates[-1]), recent_dates[-1])
