"""The validation stage: it checks ingested bars and returns the valid ones."""

import logging
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import Day, to_day
from morrow.components.domain.data_quality import CheckResult, DataIssue, Severity, sort_by_severity
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.features.panel import Panel
from morrow.components.features.validated_data import Fingerprints, ValidatedData, create_dataset_cache
from morrow.components.ingestion.loader import BarVisibility
from morrow.components.ingestion.study_ingestion import IngestionResult
from morrow.components.market.anomalies import detect_anomalies
from morrow.components.market.calendars import infer_calendars
from morrow.components.market.cleaning import build_remark_issues
from morrow.components.market.peers import attach_peer_bars, require_min_peer_count, truncate_to_peer_dates
from morrow.components.market.screening import ScreenedBars, screen_bars
from morrow.components.storage.context import CommandContext
from morrow.expectations.suite_runner import describe_failed_checks
from morrow.expectations.suites import check_bars, check_sources

log = logging.getLogger(__name__)
_MAX_LOGGED_NEW_ISSUES = 20
_MAX_LOGGED_OLD_ISSUES = 5
_NEW_ISSUE_SEVERITIES = (Severity.REJECTED, Severity.INCOMPLETE, Severity.CHANGED)


@dataclass(frozen=True)
class ValidationResult:
    """The valid bars, and what was found in all of them. A blocking check may have failed."""

    screened: ScreenedBars
    issues: list[DataIssue]
    checks: list[CheckResult]


@dataclass(frozen=True)
class StudyValidation:
    """The validation of a study's bars beside its peers'.

    Attributes:
        ingestion: The input, without its peers if they failed validation.
        missing_peer_dates: Trading days that the study's bars have and the peers' lack.
    """

    ingestion: IngestionResult
    result: ValidationResult
    visibility: BarVisibility
    missing_peer_dates: list[Day] = field(default_factory=list)


class _PeerBars(NamedTuple):
    screened: ScreenedBars
    visibility: BarVisibility


def check_bar_table(bars: pd.DataFrame, ingestion_issues: list[DataIssue], due_time: datetime) -> ValidationResult:
    """Detect anomalies and run the expectation suites. The bars must be up to date at `due_time`."""
    if bars.empty:
        reasons = join_messages(sort_by_severity(ingestion_issues)[:3]) or Message("Check --since and --until.")
        raise InvalidInputError(Message("There are no usable bars. {reasons}", reasons=reasons))
    anomalies = detect_anomalies(bars)
    screened = screen_bars(bars, anomalies)
    issues = [*ingestion_issues, *screened.issues, *build_remark_issues(bars, anomalies)]
    checks = check_bars(bars, anomalies, screened, due_time) + check_sources(ingestion_issues)
    return ValidationResult(screened, issues, checks)


def _filter_serious_issues(issues: list[DataIssue]) -> list[DataIssue]:
    return [issue for issue in sort_by_severity(issues) if issue.kind is not Severity.INFO]


def _raise_on_failure(result: ValidationResult) -> None:
    if description := describe_failed_checks(result.checks):
        examples = [issue for issue in _filter_serious_issues(result.issues) if issue.date][:2]
        raise InvalidInputError(join_messages([description, *examples, Message("`morrow check` lists the rest.")]))
    result.screened.require_bars(result.issues)


def _log_issues(issues: list[DataIssue]) -> None:
    """Log the issues that arose in this run, then the most recent of the others."""
    serious_issues = _filter_serious_issues(issues)
    new_issues = [issue for issue in serious_issues if issue.kind in _NEW_ISSUE_SEVERITIES]
    old_issues = sorted(
        set(serious_issues) - set(new_issues), key=lambda issue: (issue.date, issue.symbol), reverse=True
    )
    for issue in [*new_issues[:_MAX_LOGGED_NEW_ISSUES], *old_issues[:_MAX_LOGGED_OLD_ISSUES]]:
        log.warning("%s", issue)


def _validate_peers(context: CommandContext, peers: IngestionResult) -> _PeerBars:
    bars, visibility = peers.load_bars(context)
    result = check_bar_table(bars, peers.issues, context.effective_time)
    _raise_on_failure(result)
    return _PeerBars(require_min_peer_count(result.screened), visibility)


def _find_missing_peer_dates(peers: ScreenedBars, withheld_issues: list[DataIssue]) -> list[Day]:
    """Return the dates of `withheld_issues` on which an exchange of the peers was open."""
    if not withheld_issues:
        return []
    dates = np.array([to_day(str(issue.date)) for issue in withheld_issues])
    is_closed = np.all([calendar.is_closed_on(dates) for calendar in set(infer_calendars(peers.bars))], axis=0)
    return list(dates[~is_closed])


def _get_peer_file_rejections(peers: IngestionResult) -> list[DataIssue]:
    return [issue for issue in peers.issues if issue.kind is Severity.REJECTED] if peers.config.files else []


def check_study(context: CommandContext, ingestion: IngestionResult) -> StudyValidation:
    """Check the study's bars, through the last date that its peers have."""
    bars, visibility = ingestion.load_bars(context)
    due_time = context.effective_time
    if ingestion.peers is None:
        return StudyValidation(ingestion, check_bar_table(bars, ingestion.issues, due_time), visibility)
    try:
        peers = _validate_peers(context, ingestion.peers)
        bars, withheld_issues = truncate_to_peer_dates(peers.screened, bars)
    except InvalidInputError as error:
        return StudyValidation(
            ingestion.drop_peers(error), check_bar_table(bars, ingestion.issues, due_time), visibility
        )
    issues = ingestion.issues + _get_peer_file_rejections(ingestion.peers) + withheld_issues
    result = check_bar_table(bars, issues, due_time)
    result = replace(result, screened=attach_peer_bars(result.screened, peers.screened, withheld_issues))
    missing_peer_dates = _find_missing_peer_dates(peers.screened, withheld_issues)
    return StudyValidation(ingestion, result, visibility.merge_with(peers.visibility), missing_peer_dates)


def require_current_peers(validation: StudyValidation) -> None:
    """Raise an error with exit status 3 if the study has bars for a trading day that its peers lack."""
    if validation.missing_peer_dates:
        raise DataNotReadyError(
            Message(
                "The peers have no complete bars for {date} yet, although the study has. Update them and run again, "
                "or give --until {as_of}.",
                date=validation.missing_peer_dates[0],
                as_of=validation.result.screened.as_of,
            )
        )


def build_validated_data(validation: StudyValidation) -> ValidatedData:
    """Raise an error if a blocking check failed. Otherwise log the issues and return the valid bars."""
    ingestion = validation.ingestion
    result = validation.result
    _raise_on_failure(result)
    _log_issues(result.issues)
    return ValidatedData(
        state=ingestion.state,
        config=ingestion.config,
        peer_config=ingestion.peers.config if ingestion.peers else None,
        screened=result.screened,
        panel=Panel(result.screened.bars),
        fingerprints=Fingerprints.from_bars(result.screened),
        dataset_cache=create_dataset_cache(result.screened),
        visibility=validation.visibility,
        issues=result.issues,
        ingestion_issue_count=len(ingestion.issues),
        checks=result.checks,
    )
