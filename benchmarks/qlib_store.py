"""Conversion of morrow's bars to qlib's binary store.

pyqlib needs an older pandas than morrow, so this module runs in a separate environment and does not import morrow.
"""

import os

import numpy as np
import pandas as pd

os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_ALLOW_FILE_STORE="true")
PRICE_COLUMNS = ["open", "high", "low", "close"]


def _write_symbol_features(symbol_bars, calendar, output_directory):
    """Write one file for each field: the calendar index of the first bar, then one float32 for each trading day.

    qlib expects adjusted prices, and a `factor` equal to the adjusted price divided by the raw price.
    """
    gross_returns = (symbol_bars["close"] / symbol_bars["pre_close"]).fillna(1)
    factors = gross_returns.cumprod() / symbol_bars["close"]
    fields = symbol_bars[PRICE_COLUMNS].mul(factors, axis=0)
    fields = fields.assign(volume=symbol_bars["volume"] / factors, factor=factors, change=gross_returns - 1)
    fields["vwap"] = fields[["high", "low", "close"]].mean(axis=1)
    first_index, last_index = calendar.get_indexer(symbol_bars.index[[0, -1]])
    output_directory.mkdir(parents=True)
    for field_name, values in fields.reindex(calendar[first_index : last_index + 1]).items():
        np.append(first_index, values).astype("<f4").tofile(output_directory / f"{field_name}.day.bin")


def initialize_qlib(bars, store_directory, intervals=None):
    """Write `bars` to `store_directory`, make it the working directory, and initialize qlib on it.

    `intervals` has the columns symbol, start and end. By default a symbol is a member from its first bar to its last.
    """
    import qlib

    calendar = pd.DatetimeIndex(np.unique(bars["date"]))
    for name in "calendars", "instruments":
        (store_directory / name).mkdir(parents=True)
    (store_directory / "calendars/day.txt").write_text("\n".join(calendar.strftime("%Y-%m-%d")))
    for symbol, symbol_bars in bars.set_index("date").groupby("symbol"):
        _write_symbol_features(symbol_bars, calendar, store_directory / "features" / symbol.lower())
    if intervals is None:
        intervals = bars.groupby("symbol")["date"].agg(start="min", end="max").reset_index()
    intervals = intervals[intervals["symbol"].isin(bars["symbol"].unique())].fillna(f"{calendar[-1]:%Y-%m-%d}")
    intervals.to_csv(store_directory / "instruments/all.txt", sep="\t", header=False, index=False)
    os.chdir(store_directory)  # qlib writes its MLflow runs to the working directory
    qlib.init(provider_uri=str(store_directory), kernels=1)
