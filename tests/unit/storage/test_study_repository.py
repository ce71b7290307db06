"""The stored keys of a study's state and run state are independent of the field names."""

import json

import pytest

from morrow.components.domain.errors import CorruptFileError, InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.study_state import FileRecord, MissingSymbol, StudyState
from morrow.components.storage.workspace import Workspace

FORMAT_1_STUDY = {
    "format": 1,
    "name": "banks",
    "given": {"horizons": [1, 5]},
    "symbols": ["600000.SH"],
    "absent": [{"symbol": "600001.SH", "reason": "It is unknown.", "from_files": True}],
    "read_files": {"banks.csv": ["signature", ["600000.SH"]]},
    "tuned": {"tuned-gru": {"model": "gru", "hidden": 8}},
    "waiting": "tuned-gru",
    "parent": None,
    "default_peers": "csi300",
    "without_peers": "The provider is down.",
    "removed": ["600002.SH"],
}
FORMAT_1_RUN_STATE = {
    "format": 1,
    "key": "training key",
    "training": {"as_of": "2024-06-28", "settings": "a", "run_id": "b", "drift": [{"input": "gap", "shift": 1.5}]},
    "edition": "published digest",
    "language": "zh",
    "csv_is_old": True,
    "finished": {"asked": "c", "fingerprint": "d", "edition": "e", "as_of": "2024-06-28", "problems": 2},
}


@pytest.fixture
def repository(tmp_path):
    return StudyRepository(Workspace(tmp_path))


def write_document(path, document):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(document))


def test_format_1_study_loads_every_field(repository, tmp_path):
    write_document(tmp_path / "studies/banks.json", FORMAT_1_STUDY)
    state = repository.load_state("banks")
    assert state.overrides == {"horizons": [1, 5]}
    assert state.missing_symbols == [MissingSymbol("600001.SH", "It is unknown.", is_from_files=True)]
    assert state.file_records == {"banks.csv": FileRecord("signature", ["600000.SH"])}
    assert state.tuned_recipes["tuned-gru"].hidden == 8
    assert state.pending_challenger == "tuned-gru"
    assert state.default_peers == "csi300"
    assert state.peers_warning == "The provider is down."
    assert state.removed_symbols == ["600002.SH"]
    repository.save_state(state)
    assert repository.load_state("banks") == state


def test_run_state_is_written_as_it_was_read(repository, tmp_path):
    write_document(tmp_path / "evenings/banks.json", FORMAT_1_RUN_STATE)
    repository.save_run_state("copy", repository.load_run_state("banks"))
    assert json.loads((tmp_path / "evenings/copy.json").read_text()) == FORMAT_1_RUN_STATE


def test_stored_reason_stays_translatable(repository):
    repository.save_state(StudyState("banks", peers_warning=Message("The peers: {error}", error="timeout")))
    assert repository.load_state("banks").peers_warning.message_id == "The peers: {error}"


def test_newer_format_is_rejected(repository, tmp_path):
    write_document(tmp_path / "studies/banks.json", FORMAT_1_STUDY | {"format": 3})
    with pytest.raises(InvalidInputError, match="format 3"):
        repository.load_state("banks")


def test_invalid_value_is_reported_with_its_key(repository, tmp_path):
    write_document(tmp_path / "studies/banks.json", FORMAT_1_STUDY | {"symbols": 7})
    with pytest.raises(CorruptFileError, match="'symbols'"):
        repository.load_state("banks")
