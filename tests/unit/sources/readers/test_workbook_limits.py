"""Every reader rejects a small workbook that would expand to a very large table."""

import openpyxl
import pytest

from morrow.components.domain.errors import InvalidInputError
from morrow.components.sources.readers.formats import read_table
from morrow.components.sources.readers.positions import read_positions
from morrow.components.sources.readers.reference_tables import read_securities


@pytest.mark.parametrize("reader", [read_table, read_positions, read_securities])
def test_workbook_with_a_distant_cell_is_rejected(reader, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["symbol", "name", "shares"])
    workbook.active["XFD1000000"] = 1
    workbook.save(tmp_path / "table.xlsx")
    with pytest.raises(InvalidInputError, match="beyond column ZZ"):
        reader(tmp_path / "table.xlsx")
