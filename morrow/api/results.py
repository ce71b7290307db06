"""The result types of the commands that run no flow. The others are in `components.reporting`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every command imports this module, and needs only some of these
    import pandas as pd

    from morrow.components.domain.data_quality import CheckResult, DataIssue
    from morrow.components.evaluation.results import LiveRecord
    from morrow.components.publishing.order_list import OrderList
    from morrow.components.research.comparison import MetricDifference
    from morrow.components.storage.ledger import AliasChange
    from morrow.components.storage.run_state import Drift
    from morrow.components.tracking.registry_state import ModelVersion

SHORT_RUN_ID_LENGTH = 8  # the prefix by which a backtest is shown


@dataclass(frozen=True)
class InitResult:
    """The result of `morrow init`. `is_created` is false if the settings file already existed."""

    settings_path: Path
    is_created: bool


@dataclass(frozen=True)
class ApprovalResult:
    """The result of `morrow approve`. Exactly one of the two paths is set."""

    source_count: int
    source_path: Path | None = None
    workspace_root: Path | None = None


@dataclass(frozen=True)
class DeploymentResult:
    """The result of `morrow deploy`. Each deployment name has the form `<flow>/<work pool>`."""

    deployment_names: list[str]
    cron: str


@dataclass(frozen=True)
class ExportResult:
    """The result of `morrow export`."""

    study: str
    csv_path: Path
    row_count: int


@dataclass(frozen=True)
class SymbolSummary:
    """The extent of one symbol's bars. Dates are YYYY-MM-DD."""

    symbol: str
    name: str | None
    bar_count: int
    first_date: str
    last_date: str
    last_close: float


@dataclass(frozen=True)
class BarSummary:
    """The result of `morrow ingest`, and part of that of `morrow check`."""

    symbols: list[SymbolSummary]
    issues: list[DataIssue]


@dataclass(frozen=True)
class BarCheckResult:
    """The result of `morrow check`. `bars` is set only if the caller requested the table."""

    summary: BarSummary
    checks: list[CheckResult]
    bars: pd.DataFrame | None


@dataclass(frozen=True)
class ChallengerStatus:
    """The challenger and its shadow test. `likelihood_ratio` is the evidence that it beats the champion."""

    version: ModelVersion
    shadow_day_count: int
    likelihood_ratio: float


@dataclass(frozen=True)
class StudyStatus:
    """The result of `morrow status`, `morrow promote` and `morrow rollback`.

    Attributes:
        days_behind: The number of trading days that have closed since `as_of`.
        stale_symbols: The symbols whose last bar is before `as_of`.
        alias_changes: The most recent ones, oldest first.
    """

    study: str
    as_of: str
    days_behind: int
    stale_symbols: list[str]
    champion: ModelVersion
    challenger: ChallengerStatus | None
    previous_champion: ModelVersion | None
    pin_reason: str | None
    live_accuracy: LiveRecord
    drift: list[Drift]
    alias_changes: list[AliasChange]
    warnings: list[str]


@dataclass(frozen=True)
class OrdersResult:
    """The result of `morrow orders`. `warnings` includes those of `order_list`."""

    study: str
    order_list: OrderList
    warnings: list[str]


@dataclass(frozen=True)
class BacktestGroup:
    """Backtests that differ only in their seed. `run_ids` and `seeds` are parallel lists."""

    study: str
    run_ids: list[str]
    seeds: list[int]


@dataclass(frozen=True)
class ComparisonResult:
    """The result of `morrow compare`."""

    group_a: BacktestGroup
    group_b: BacktestGroup
    differences: list[MetricDifference]


@dataclass(frozen=True)
class StudySummary:
    """One study of `morrow study list`. `security_names` is parallel to `symbols`."""

    study: str
    symbols: list[str]
    security_names: list[str | None]
    target: str
    peer_group: str | None
    champion: ModelVersion | None


@dataclass(frozen=True)
class StudyListResult:
    """The result of the `morrow study` commands. `errors` has the message of each study that cannot be loaded."""

    studies: list[StudySummary]
    errors: dict[str, str]
