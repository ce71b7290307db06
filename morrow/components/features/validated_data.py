"""The result of the validation stage."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from morrow.components.domain.bars import Day, compute_bar_fingerprint, get_symbols
from morrow.components.domain.data_quality import CheckResult, DataIssue
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.settings import StudyConfig
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.features.panel import Panel
from morrow.components.ingestion.loader import BarVisibility
from morrow.components.market.screening import ScreenedBars
from morrow.components.storage.study_state import StudyState

_MONTH_LOOKBACK = np.timedelta64(45, "D")  # covers a training sequence that ends on the month's first day


class Fingerprints(NamedTuple):
    """Content hashes of a study's bars."""

    training_bars: str  # the peers' bars if there are any, else the study's
    all_bars: str

    @classmethod
    def from_bars(cls, screened: ScreenedBars, until: Day | None = None) -> Self:
        """Hash the bars through `until`."""
        study_fingerprint = compute_bar_fingerprint(screened.bars, until)
        if screened.peer_bars is None:
            return cls(study_fingerprint, study_fingerprint)
        peer_fingerprint = compute_bar_fingerprint(screened.peer_bars, until)
        return cls(peer_fingerprint, compute_digest(peer_fingerprint, study_fingerprint))


def get_month_start(date: Day) -> Day:
    """Return the first calendar day of the month of `date`."""
    return date.astype("datetime64[M]").astype("datetime64[D]")


def create_dataset_cache(screened: ScreenedBars) -> DatasetCache:
    """Return the cache through which the stages of a daily run share the features of the current month."""
    return DatasetCache(screened, get_month_start(screened.as_of) - _MONTH_LOOKBACK)


@dataclass(frozen=True)
class ValidatedData:
    """A study's valid bars through the as-of date.

    Attributes:
        peer_config: The configuration with which the peers were ingested, if there are any.
        panel: The study's own bars. The peers' are in `screened`.
        issues: All data issues. The first `ingestion_issue_count` are from ingestion and need not recur.
    """

    state: StudyState
    config: StudyConfig
    peer_config: StudyConfig | None
    screened: ScreenedBars
    panel: Panel
    fingerprints: Fingerprints
    dataset_cache: DatasetCache
    visibility: BarVisibility
    issues: list[DataIssue]
    ingestion_issue_count: int
    checks: list[CheckResult]

    @property
    def name(self) -> str:
        """The study's name."""
        return self.state.name

    @property
    def as_of(self) -> Day:
        """The last date that a forecast may use."""
        return self.panel.dates[-1]

    @property
    def peer_group(self) -> str | None:
        """The name of the peer universe, if its bars are present."""
        return None if self.screened.peer_bars is None else self.config.peer_group

    @property
    def training_symbols(self) -> list[str]:
        """The symbols that models train on: the peers if there are any."""
        return self.panel.symbols if self.screened.peer_bars is None else get_symbols(self.screened.peer_bars)
