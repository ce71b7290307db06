"""Stored bars: one Parquet file for each symbol, so that writes are atomic and a corrupt file affects one symbol."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from morrow.components.domain.bars import (
    HALTED_NEXT_COLUMN,
    NUMERIC_COLUMNS,
    PROVENANCE_COLUMNS,
    ST_COLUMN,
    create_empty_bars,
    get_dates,
    get_symbol_offsets,
    get_symbols,
)
from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.machine import get_core_count
from morrow.components.market.reconciliation import reconcile_bars
from morrow.components.storage.file_io import quarantine_file, write_atomically
from morrow.components.storage.workspace import Workspace, encode_file_name, require_format

log = logging.getLogger(__name__)
FORMAT = 1
_FORMAT_METADATA_KEY = b"morrow.format"
_PARQUET_MAGIC = b"PAR1"  # the last bytes of a complete file
_SYMBOL_BATCH_SIZE = 250
_CONTEXT_ROW_COUNT = 5  # stored bars before a symbol's first new one that reconciliation receives


def _convert_to_bars(tables: dict[str, pa.Table]) -> pd.DataFrame:
    """Convert tables by symbol to one bar table. `tables` is cleared, to free its memory during the conversion."""
    if not tables:
        return create_empty_bars()
    symbols = list(tables)
    symbol_codes = np.repeat(np.arange(len(symbols), dtype=np.int32), [len(table) for table in tables.values()])
    combined_table = pa.concat_tables(tables.values(), promote_options="default")
    tables.clear()
    bars = combined_table.to_pandas(date_as_object=False, split_blocks=True, self_destruct=True)
    pa.default_memory_pool().release_unused()
    bars.insert(0, "symbol", pd.Categorical.from_codes(symbol_codes, symbols))
    bars["date"] = bars["date"].astype("datetime64[s]")
    return bars


def _convert_to_arrow(bars: pd.DataFrame) -> pa.Table:
    """Convert bars to the stored schema, which has no `symbol` column."""
    columns = {"date": pa.array(bars["date"]).cast(pa.date32())}
    for name in bars.columns.drop(["symbol", "date", *PROVENANCE_COLUMNS]):
        columns[name] = pa.array(bars[name], pa.float64())
    columns["implied"] = pa.array(bars["implied"])
    columns["source"] = pa.array(bars["source"].astype("str")).cast(pa.string())
    return pa.table(columns).replace_schema_metadata({_FORMAT_METADATA_KEY: str(FORMAT)})


def _has_parquet_footer(path: Path) -> bool:
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - len(_PARQUET_MAGIC)))
        return file.read() == _PARQUET_MAGIC


class BarStore:
    """The workspace's `bars/` directory. Methods that take `symbols` skip those without stored bars."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.directory = workspace.root / "bars"

    def _get_path(self, symbol: str) -> Path:
        return self._workspace.get_path("bars", symbol, ".parquet")

    def has_symbol(self, symbol: str) -> bool:
        """Return whether `symbol` has stored bars."""
        return self._get_path(symbol).exists()

    def compute_signature(self, symbols: Sequence[str]) -> str:
        """Return a digest of `symbols` and of the sizes and modification times of their files."""
        entries = {entry.name: entry for entry in os.scandir(self.directory)} if self.directory.exists() else {}
        symbol_entries = (entries.get(f"{encode_file_name(symbol)}.parquet") for symbol in symbols)
        signatures = [(entry.stat().st_size, entry.stat().st_mtime_ns) if entry else None for entry in symbol_entries]
        return compute_digest(symbols, signatures)

    def list_sources(self, symbols: Sequence[str]) -> list[str]:
        """Return the sorted names of the providers and files that the bars of `symbols` came from."""
        tables = filter(None, (self._read_table(symbol, ["source"]) for symbol in filter(self.has_symbol, symbols)))
        return sorted({source for table in tables for source in table["source"].unique().to_pylist()})

    def quarantine_truncated(self, symbols: Sequence[str]) -> None:
        """Quarantine truncated files, so that ingestion replaces their bars. Only the footers are checked."""
        for symbol in filter(self.has_symbol, symbols):
            if not _has_parquet_footer(self._get_path(symbol)):
                self._read_table(symbol, [])  # fails, and quarantines the file

    def archive_symbols(self, symbols: Sequence[str]) -> None:
        """Rename the files of `symbols` to `*.replaced`, so that different bars can be stored for those symbols."""
        for symbol in filter(self.has_symbol, symbols):
            archive_path = quarantine_file(self._get_path(symbol), "replaced")
            log.info("The stored bars of %s are now in %s.", symbol, archive_path)

    def read_bars(self, symbols: Sequence[str], extras: Sequence[str] | None = ()) -> pd.DataFrame:
        """Return the bars of `symbols` with the exogenous columns `extras`, or with all stored columns if None."""
        columns = None
        if extras is not None:
            columns = list(dict.fromkeys(["date", *NUMERIC_COLUMNS, "implied", *extras, ST_COLUMN, HALTED_NEXT_COLUMN]))
        return _convert_to_bars(self._read_tables(symbols, columns))

    def read_closes(self, symbols: Sequence[str]) -> pd.DataFrame:
        """Return only the `symbol`, `date` and `close` columns of the bars of `symbols`."""
        return _convert_to_bars(self._read_tables(symbols, ["date", "close"]))

    def _read_tables(self, symbols: Sequence[str], columns: list[str] | None) -> dict[str, pa.Table]:
        stored_symbols = sorted(filter(self.has_symbol, set(symbols)))
        with ThreadPoolExecutor(get_core_count()) as executor:
            tables = executor.map(lambda symbol: self._read_table(symbol, columns), stored_symbols)
            return {symbol: table for symbol, table in zip(stored_symbols, tables) if table}

    def _read_table(self, symbol: str, columns: list[str] | None) -> pa.Table | None:
        """Read one symbol's file. If it is corrupt, quarantine it and return None."""
        path = self._get_path(symbol)
        content = pa.py_buffer(path.read_bytes())  # read first, so that an I/O error is not mistaken for corruption
        try:
            parquet_file = pq.ParquetFile(content)
            require_format(int(parquet_file.metadata.metadata[_FORMAT_METADATA_KEY]), FORMAT, path)
            return parquet_file.read(columns, use_threads=False)
        except (pa.ArrowInvalid, OSError):
            new_name = quarantine_file(path).name
            log.warning("%s is damaged, and is now %s. `morrow run` reads or fetches its bars again.", path, new_name)
            return None

    def add_bars(self, new_bars: pd.DataFrame, is_unadjusted: bool = False) -> list[DataIssue]:
        """Reconcile `new_bars` with the stored bars, write the result and return the issues. No stored date is dropped.

        `is_unadjusted` states that the new prices are raw prices, as a provider's are.
        """
        symbols = get_symbols(new_bars)
        offsets = get_symbol_offsets(new_bars)
        issues = []
        for start in range(0, len(symbols), _SYMBOL_BATCH_SIZE):
            stop = min(start + _SYMBOL_BATCH_SIZE, len(symbols))
            first_new_dates = get_dates(new_bars.iloc[offsets[start:stop]])
            prefixes, suffixes = self._split_stored_tables(symbols[start:stop], first_new_dates)
            batch = new_bars.iloc[offsets[start] : offsets[stop]]
            reconciled_bars, batch_issues = reconcile_bars(_convert_to_bars(suffixes), batch, is_unadjusted)
            issues += batch_issues
            self._write_bars(prefixes, reconciled_bars)
        return issues

    def _split_stored_tables(
        self, symbols: list[str], first_new_dates: np.ndarray
    ) -> tuple[dict[str, pa.Table], dict[str, pa.Table]]:
        """Return, by symbol, the stored rows that new bars cannot affect, and the rows that follow them.

        A daily run affects only the last few rows, so the prefixes are never converted to pandas.
        """
        tables = self._read_tables(symbols, None)
        prefixes = {}
        suffixes = {}
        for symbol, first_new_date in zip(symbols, first_new_dates):
            if symbol in tables:
                first_new_row = int(np.searchsorted(tables[symbol]["date"].to_numpy(), first_new_date))
                split_row = max(0, first_new_row - _CONTEXT_ROW_COUNT)
                prefixes[symbol] = tables[symbol].slice(0, split_row)
                suffixes[symbol] = tables[symbol].slice(split_row)
        return prefixes, suffixes

    def _write_bars(self, prefixes: dict[str, pa.Table], bars: pd.DataFrame) -> None:
        """Replace the file of each symbol in `bars` with its prefix followed by its rows of `bars`."""
        table = _convert_to_arrow(bars)
        optional_columns = set(table.column_names) - {"date", *NUMERIC_COLUMNS, *PROVENANCE_COLUMNS}

        def write_symbol(symbol: str, start: int, stop: int) -> None:
            symbol_table = table.slice(start, stop - start)
            if prefixes.get(symbol):
                symbol_table = pa.concat_tables([prefixes[symbol], symbol_table], promote_options="default")
            # These columns exist only because other symbols in the batch have them.
            empty_columns = [name for name in optional_columns if symbol_table[name].null_count == len(symbol_table)]
            symbol_table = symbol_table.drop_columns(empty_columns)
            with write_atomically(self._get_path(symbol)) as temporary_path:
                pq.write_table(symbol_table, temporary_path, use_dictionary=["source"], write_statistics=False)

        offsets = get_symbol_offsets(bars)
        with ThreadPoolExecutor(2 * get_core_count()) as executor:
            list(executor.map(write_symbol, get_symbols(bars), offsets, offsets[1:]))
