"""Comparing two saved backtests."""

import re
from pathlib import Path

from morrow.api.results import SHORT_RUN_ID_LENGTH, BacktestGroup, ComparisonResult
from morrow.components.domain.bars import Json
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.options import Input
from morrow.components.research.comparison import MIN_COMMON_DAYS, collect_seed_variants, compare_backtests
from morrow.components.storage.backtest_records import BacktestRecord, load_backtest_records
from morrow.components.storage.workspace import Workspace

_MIN_RUN_ID_PREFIX_LENGTH = 4
_MAX_LISTED_BACKTESTS = 10


def _parse_backtest_reference(reference: Input | Json) -> str:
    """Return the run id in a result, a saved JSON file or a page's path. Any other text is returned unchanged."""
    if isinstance(reference, dict):
        return str(reference.get("run_id"))
    path = Path(reference).expanduser()
    if path.suffix == ".json" and path.is_file():
        text = path.read_text(errors="replace").replace("\0", "")  # removing NULs makes UTF-16 searchable too
        match = re.search(r'"run_id":\s*"(\w+)"', text)
        return match[1] if match else str(reference)
    return path.stem.rpartition(" ")[2] if path.suffix == ".html" else str(reference)


def _has_run_id(record: BacktestRecord, identifier: str) -> bool:
    """Return whether `identifier` is a prefix of the backtest's run id, or the id of one of its model runs."""
    is_prefix = len(identifier) >= _MIN_RUN_ID_PREFIX_LENGTH and record.run_id.startswith(identifier)
    return is_prefix or identifier in record.model_run_ids


def _find_backtest(reference: Input | Json, records: list[BacktestRecord]) -> BacktestRecord:
    """Return the only record that `reference` identifies by run id or, failing that, by study name."""
    identifier = _parse_backtest_reference(reference)
    matches = [record for record in records if _has_run_id(record, identifier)]
    if not matches:
        matches = [record for record in records if record.study == identifier]
    if len(matches) == 1:
        return matches[0]
    candidates = (matches or records)[-_MAX_LISTED_BACKTESTS:]
    labels = [f"{record.run_id[:SHORT_RUN_ID_LENGTH]} ({record.study})" for record in candidates]
    raise InvalidInputError(
        Message(
            "{identifier} matches {count} backtests of this workspace. Give the run_id of one: {candidates}.",
            identifier=identifier,
            count=len(matches),
            candidates=", ".join(labels) or Message("none"),
        )
    )


def _describe_group(records: list[BacktestRecord]) -> BacktestGroup:
    return BacktestGroup(records[0].study, [record.run_id for record in records], [record.seed for record in records])


def compare(a: Input | Json, b: Input | Json, workspace: Input | None = None) -> ComparisonResult:
    """Test whether backtest `a` beats `b`. Each is averaged with the backtests that differ from it only in the seed."""
    records = load_backtest_records(Workspace(workspace))
    record_a = _find_backtest(a, records)
    record_b = _find_backtest(b, records)
    if record_a.config_digest == record_b.config_digest:  # two seeds of one configuration are compared with each other
        records_a = [record_a]
        records_b = [record_b]
    else:
        records_a = collect_seed_variants(record_a, records)
        records_b = collect_seed_variants(record_b, records)
    differences = compare_backtests(records_a, records_b)
    if not differences:
        raise InvalidInputError(
            Message(
                "These backtests share too few days to be compared: at least {minimum} are required. "
                "Run them on the same test range.",
                minimum=MIN_COMMON_DAYS,
            )
        )
    return ComparisonResult(_describe_group(records_a), _describe_group(records_b), differences)
