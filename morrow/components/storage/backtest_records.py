"""The daily metrics of each backtest, in `backtests/RUN_ID.json`, for `morrow compare`."""

import json
from dataclasses import dataclass
from pathlib import Path

from morrow.components.domain.bars import Json
from morrow.components.domain.messages import Message
from morrow.components.storage.file_io import read_versioned_json, write_text_atomically
from morrow.components.storage.workspace import Workspace, require_format

FORMAT = 1


@dataclass(frozen=True)
class DailySeries:
    """One metric's finite values and their dates (YYYY-MM-DD)."""

    dates: list[str]
    values: list[float]


@dataclass(frozen=True)
class BacktestRecord:
    """What a comparison needs of one backtest.

    Attributes:
        run_id: The parent MLflow run.
        model_run_ids: The MLflow run of each model.
        config_digest: A digest of the bars and of all settings except the seed.
        is_stochastic: Whether another seed would give different scores.
        daily_metrics: The series of each metric, by name.
    """

    run_id: str
    model_run_ids: list[str]
    study: str
    config_digest: str
    seed: int
    is_stochastic: bool
    daily_metrics: dict[str, DailySeries]


def _serialize_record(record: BacktestRecord) -> Json:
    return {
        "format": FORMAT,
        "run_id": record.run_id,
        "model_runs": record.model_run_ids,
        "study": record.study,
        "family": record.config_digest,
        "seed": record.seed,
        "seeded": record.is_stochastic,
        "daily": {
            name: {"dates": series.dates, "values": series.values} for name, series in record.daily_metrics.items()
        },
    }


def _deserialize_record(document: Json) -> BacktestRecord:
    return BacktestRecord(
        run_id=document["run_id"],
        model_run_ids=document["model_runs"],
        study=document["study"],
        config_digest=document["family"],
        seed=document["seed"],
        is_stochastic=document["seeded"],
        daily_metrics={
            name: DailySeries(series["dates"], series["values"]) for name, series in document["daily"].items()
        },
    )


def save_backtest_record(workspace: Workspace, record: BacktestRecord) -> None:
    """Write the record's file atomically."""
    text = json.dumps(_serialize_record(record), ensure_ascii=False, separators=(",", ":"))
    write_text_atomically(workspace.get_path("backtests", record.run_id, ".json"), text)


def _load_record(path: Path) -> BacktestRecord:
    document = read_versioned_json(path, Message("Delete it, and run that backtest again."))
    require_format(document["format"], FORMAT, path)
    return _deserialize_record(document)


def load_backtest_records(workspace: Workspace) -> list[BacktestRecord]:
    """Load all records, oldest first by modification time."""
    paths = sorted(workspace.root.glob("backtests/*.json"), key=lambda path: path.stat().st_mtime_ns)
    return list(map(_load_record, paths))
