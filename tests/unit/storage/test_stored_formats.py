"""The serializers read and write the JSON of released workspaces."""

import json

from morrow.components.storage.backtest_records import load_backtest_records, save_backtest_record
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.fetch_log import FetchedRange, FetchLog
from morrow.components.storage.reference_store import ReferenceStore
from morrow.components.storage.workspace import Workspace


def write_document(path, document):
    path.parent.mkdir()
    path.write_text(json.dumps(document))


def test_security_master_round_trips(tmp_path):
    path = tmp_path / "reference/securities.json"
    document = {
        "format": 1,
        "from_files": {"A": ["file name", None, None, None]},
        "from_service": {"A": ["provider name", None, "2001-02-03", "2024-05-06"]},
        "given": {"B": [None, "banks", None, None]},
        "industries": {"A": {"2020-01-02": "steel"}},
        "refresh_on": "2024-07-01",
    }
    write_document(path, document)
    store = ReferenceStore(Workspace(tmp_path))
    master = store.load_security_master()
    assert master.merge_sources()["A"] == ("provider name", "steel", "2001-02-03", "2024-05-06")
    store.save_security_master(master)
    assert json.loads(path.read_text()) == document


def test_member_lists_round_trip(tmp_path):
    path = tmp_path / "reference/members-000300.SH.json"
    document = {"format": 1, "changes": {"2024-01-02": [["A", "B"], []], "2024-06-17": [["C"], ["A"]]}}
    write_document(path, document)
    store = ReferenceStore(Workspace(tmp_path))
    member_lists = store.load_member_lists("000300.SH")
    assert member_lists == {"2024-01-02": ["A", "B"], "2024-06-17": ["B", "C"]}
    store.save_member_lists("000300.SH", member_lists)
    assert json.loads(path.read_text()) == document


def test_fetch_log_round_trips(tmp_path):
    path = tmp_path / "bars/fetched.json"
    document = {"format": 1, "spans": {"A": ["2024-01-02", "2024-06-28", "isst,turn", True]}}
    write_document(path, document)
    fetch_log = FetchLog(BarStore(Workspace(tmp_path)))
    assert fetch_log.ranges == {"A": FetchedRange("2024-01-02", "2024-06-28", frozenset({"isst", "turn"}), True)}
    fetch_log.save_ranges()
    assert json.loads(path.read_text()) == document


def test_backtest_record_round_trips(tmp_path):
    path = tmp_path / "backtests/parent.json"
    document = {
        "format": 1,
        "run_id": "parent",
        "model_runs": ["child"],
        "study": "banks",
        "family": "0123abcd",
        "seed": 3,
        "seeded": True,
        "daily": {"tradable_ic": {"dates": ["2024-01-02"], "values": [0.25]}},
    }
    write_document(path, document)
    workspace = Workspace(tmp_path)
    (record,) = load_backtest_records(workspace)
    path.unlink()
    save_backtest_record(workspace, record)
    assert json.loads(path.read_text()) == document
