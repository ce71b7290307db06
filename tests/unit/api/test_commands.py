"""The table of commands, and the conversions that `morrow.<command>` applies to arguments, results and errors."""

from pathlib import Path

import numpy as np
import pandas as pd

import morrow
from morrow.api.commands import COMMANDS, serialize_command_result
from morrow.api.results import BarSummary, ExportResult, SymbolSummary
from morrow.api.table_arguments import TableArguments
from morrow.cli.renderers import VIEWS_BY_COMMAND
from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message


def test_every_command_is_a_public_function():
    assert sorted(morrow.__all__) == sorted(COMMANDS)


def test_every_command_with_a_result_has_a_renderer():
    assert VIEWS_BY_COMMAND.keys() == {name for name, command in COMMANDS.items() if command.serializer}


def test_serialized_values_have_builtin_types():
    symbol = SymbolSummary("600000.SH", None, np.int64(3), "2024-06-26", "2024-06-28", np.float64("nan"))
    issue = DataIssue("600000.SH", None, Message("There is no study."))

    document = serialize_command_result("ingest", BarSummary([symbol], [issue]))

    assert type(document["symbols"][0]["rows"]) is int
    assert document["symbols"][0]["last_close"] is None
    assert type(document["problems"][0]["message"]) is str
    assert type(document["problems"][0]["kind"]) is str


def test_batch_is_serialized_with_its_results_and_errors():
    batch = BatchResult(results={"a": ExportResult("a", Path("a.csv"), 2)}, errors={"b": MorrowError("failed")})

    document = serialize_command_result("export", batch)

    assert document == {"studies": [{"study": "a", "file": "a.csv", "rows": 2}], "errors": {"b": "failed"}}


def test_table_path_is_replaced_in_nested_message_arguments():
    with TableArguments(is_persistent=False, workspace=None) as tables:
        path = tables.convert_argument("positions", pd.DataFrame({"symbol": ["600000.SH"], "shares": [100]}))
        message = tables.replace_paths(Message("Failed: {error}", error=Message("Wrote {file}", file=path)))

    assert message == "Failed: Wrote `positions`"
    assert message.arguments["error"].message_id == "Wrote {file}"
    assert not path.exists()
