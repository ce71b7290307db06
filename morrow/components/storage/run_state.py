"""What a study's last daily run did, in `evenings/NAME.json`. Deleting the file only causes work to be repeated.

The aliases are the keys of the stored format. They must not change when a field is renamed.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from morrow.components.domain.bars import Json
from morrow.components.storage.workspace import require_format

FORMAT = 1


@dataclass(frozen=True)
class Drift:
    """The shift of a feature's recent mean from its training mean, in training standard deviations.

    The field names are also JSON keys, in `morrow status` and in a model's `figures.json`.
    """

    input: str
    shift: float


@dataclass(frozen=True)
class TrainingRecord:
    """The last completed training. `settings_digest` covers everything except the bars that determines the models."""

    as_of: Annotated[str, Field(alias="as_of")]
    settings_digest: Annotated[str, Field(alias="settings")]
    run_id: Annotated[str, Field(alias="run_id")]
    drift: Annotated[list[Drift], Field(alias="drift")]


@dataclass(frozen=True)
class IdempotencyKeys:
    """The digests of a daily run that completed. A later run with the same ones has nothing to do."""

    request_digest: Annotated[str, Field(alias="asked")]
    data_fingerprint: Annotated[str, Field(alias="fingerprint")]
    batch_digest: Annotated[str, Field(alias="edition")]
    as_of: Annotated[str, Field(alias="as_of")]
    issue_count: Annotated[int, Field(alias="problems")]


@dataclass(frozen=True)
class RunState:
    """The progress of a study's daily runs.

    Attributes:
        training_key: A digest of the settings and the bars, set once no training is left to do for them.
        published_digest: A digest of what the page and the CSV show.
        is_csv_stale: Whether the CSV could not be replaced because another program had it open.
    """

    training_key: Annotated[str | None, Field(alias="key")] = None
    last_training: Annotated[TrainingRecord | None, Field(alias="training")] = None
    published_digest: Annotated[str | None, Field(alias="edition")] = None
    page_language: Annotated[str, Field(alias="language")] = "en"
    is_csv_stale: Annotated[bool, Field(alias="csv_is_old")] = False
    idempotency_keys: Annotated[IdempotencyKeys | None, Field(alias="finished")] = None


@cache
def _get_adapter() -> TypeAdapter[RunState]:
    return TypeAdapter(RunState)


def serialize_run_state(state: RunState) -> str:
    """Return the JSON text of the state's file."""
    document = _get_adapter().dump_python(state, mode="json", by_alias=True)
    return json.dumps({"format": FORMAT, **document})


def deserialize_run_state(document: Json, path: Path) -> RunState:
    """Build the state from the JSON document that was read from `path`."""
    require_format(document["format"], FORMAT, path)
    return _get_adapter().validate_python(document)
