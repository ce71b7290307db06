"""Offline sample data: the S&P 500 and the NASDAQ Composite, 1999 to 2018, from the arch package."""

from importlib.metadata import distribution
from pathlib import Path

import pandas as pd

from morrow.components.domain.bars import concat_bars
from morrow.components.sources.readers.bar_parser import parse_bar_table
from morrow.components.sources.readers.formats import read_table

SAMPLE_DATASETS = {"^GSPC": "sp500", "^IXIC": "nasdaq"}  # the arch dataset of each symbol


def load_sample_bars() -> pd.DataFrame:
    """Return the bars of all sample symbols."""
    tables = []
    for symbol, dataset_name in SAMPLE_DATASETS.items():
        path = distribution("arch").locate_file(f"arch/data/{dataset_name}/{dataset_name}.csv.gz")
        bars, _ = parse_bar_table(read_table(Path(str(path))), symbol, "sample")
        tables.append(bars)
    return concat_bars(tables)
