"""Revisions, immutability and data-loss events of the ledger."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from morrow.components.domain.messages import Message
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.workspace import Workspace

RECORD_TIME = datetime(2024, 1, 2, 12, tzinfo=UTC)
FORECAST = {
    "symbol": "A",
    "as_of": "2024-01-02",
    "date": "2024-01-03",
    "horizon": 1,
    "q05": 1,
    "q95": 3,
    "score": np.nan,
    "p_up": 0.5,
    "percentile": np.nan,
    "last_close": 2,
    "model_version": 1,
}


@pytest.fixture
def ledger(tmp_path):
    return Ledger(Workspace(tmp_path), "study")


def record_price(ledger: Ledger, price, is_late=False):
    ledger.record_forecasts(pd.DataFrame([FORECAST | {"price": price, "late": is_late}]), "close", RECORD_TIME)


def test_last_revision_before_the_open_is_effective(ledger: Ledger):
    record_price(ledger, 2.0)
    record_price(ledger, 2.5)
    record_price(ledger, 2.5)
    record_price(ledger, 2.7, is_late=True)
    assert ledger.read_forecasts()["price"].tolist() == [2.5]
    assert ledger.read_revisions()["price"].tolist() == [2.0, 2.5, 2.7]


@pytest.mark.parametrize("statement", ["UPDATE forecasts SET price = 9", "DELETE FROM forecasts"])
def test_recorded_forecasts_cannot_be_modified(ledger: Ledger, tmp_path, statement):
    record_price(ledger, 2.0)
    with (
        closing(sqlite3.connect(tmp_path / "ledger.db")) as connection,
        pytest.raises(sqlite3.IntegrityError, match="never rewritten"),
    ):
        connection.execute(statement)


@pytest.mark.parametrize(
    ("content", "expected_text"), [(b"", "missing or empty"), (b"not a database" * 20, "renamed to ledger.db.damaged")]
)
def test_loss_without_backup_is_read_as_a_translatable_message(ledger: Ledger, tmp_path, content, expected_text):
    (tmp_path / "evenings").mkdir()
    (tmp_path / "evenings/study.json").write_text('{"format": 1}')
    (tmp_path / "ledger.db").write_bytes(content)
    (event,) = ledger.read_data_loss_events()
    assert isinstance(event, Message)
    assert expected_text in event
