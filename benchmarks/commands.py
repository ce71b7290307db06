"""Measure the commands that daily_runs.py omits by default, on markets of several sizes.

Usage: commands.py PANEL.parquet [SYMBOLS ...]

The study has one GRU. `serve` and `tune` are skipped for more than 1,000 symbols, and the portfolio commands for fewer
than 20.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import pandas as pd
import requests
from markets import generate_market
from measurement import CURRENT_CHECKOUT, Measurement, measure_memory_gib, measure_morrow, measure_python, start_python

CLIENT_COUNT = 50
BARS_PER_REQUEST = 400
MIN_PORTFOLIO_SYMBOLS = 20
WHOLE_MARKET_SYMBOLS = 1000
FIRST_SCORE_DATE = 20200316


def set_market_clock():
    """Return a context manager that sets morrow's clock to the market's last date. `orders` rejects stale bars."""
    return mock.patch.dict(os.environ, MORROW_NOW="2023-03-16T19:00")


@contextmanager
def start_server(workspace, checkout):
    """Start `morrow serve` on a free port, and yield its process and its scoring URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = ["-m", "morrow", "serve", "--port", port, "--workspace", workspace]
    with start_python(*arguments, checkout=checkout, stderr=subprocess.PIPE) as server:
        try:
            server.stderr.readline()  # the server prints its address once it is listening
            yield server, f"http://127.0.0.1:{port}/invocations"
        finally:
            server.terminate()


def time_request(url, body):
    """Post the CSV `body` and return the latency in seconds."""
    start_time = time.perf_counter()
    requests.post(url, body, headers={"Content-Type": "text/csv"}).raise_for_status()
    return time.perf_counter() - start_time


def measure_serving(bars, workspace, checkout):
    """Return (label, `Measurement`) pairs: a request latency, and the server's memory after all the requests."""
    recent_bars = bars.groupby("ts_code").tail(BARS_PER_REQUEST).round(2)
    # Each body starts at a different row, so that it misses the response cache.
    concurrent_body, *bodies = (recent_bars[start_row:].to_csv(index=False).encode() for start_row in range(4))
    with start_server(workspace, checkout) as (server, url), ThreadPoolExecutor(CLIENT_COUNT) as executor:
        time_body = partial(time_request, url)
        latencies = {
            "new request": median(map(time_body, bodies)),
            "repeated request": median(map(time_body, [bodies[-1]] * 3)),
            f"slowest of {CLIENT_COUNT} identical requests": max(
                executor.map(time_body, [concurrent_body] * CLIENT_COUNT)
            ),
        }
        memory_gib = measure_memory_gib(server)
    return [(f"serve, {label}", Measurement(seconds, memory_gib)) for label, seconds in latencies.items()]


def measure_portfolio_commands(bars, bars_path, measure_command):
    """Yield (label, `Measurement`) for two backtests of random scores, their comparison, and an order list."""
    scores_path = bars_path.with_name("scores.parquet")
    score_keys = bars.loc[bars["trade_date"] >= FIRST_SCORE_DATE, ["ts_code", "trade_date"]]
    run_ids = []
    for seed in 0, 1:
        score_keys.assign(score=np.random.default_rng(seed).normal(size=len(score_keys))).to_parquet(scores_path)
        measurement = measure_command("backtest", bars_path, "--scores", scores_path)
        run_ids.append(measurement.result["run_id"])
        yield "backtest --scores", measurement
    yield "compare", measure_command("compare", *run_ids)
    positions_path = bars_path.with_name("positions.csv")
    positions_path.write_text("symbol,shares\n600000.SH,1000\n")
    yield "orders", measure_command("orders", "--positions", positions_path, "--cash", 1_000_000)


def measure_commands(bars, directory, checkout=CURRENT_CHECKOUT):
    """Yield (label, `Measurement`) for each command, in a new workspace under `directory`. Needs `set_market_clock`."""
    symbol_count = bars["ts_code"].nunique()
    workspace = directory / "workspace"
    bars_path = directory / "bars.parquet"
    directory.mkdir(exist_ok=True)
    bars.to_parquet(bars_path)
    measure_command = partial(measure_morrow, workspace=workspace, checkout=checkout)

    yield "ingest", measure_command("ingest", bars_path)
    yield "run --models gru", measure_command("run", bars_path, "--models", "gru")
    yield "status", measure_command("status")
    yield "export", measure_command("export", directory / "ledger.csv")
    if symbol_count <= WHOLE_MARKET_SYMBOLS:
        yield from measure_serving(bars, workspace, checkout)
    if symbol_count >= MIN_PORTFOLIO_SYMBOLS:
        yield from measure_portfolio_commands(bars, bars_path, measure_command)
    if symbol_count <= WHOLE_MARKET_SYMBOLS:
        yield "tune --trials 4", measure_command("tune", "--trials", 4)


def main(panel_path, *symbol_counts):
    print("import torch:", min(measure_python("-c", "import torch") for _ in range(3)))
    print("--help:", min(measure_python("-m", "morrow", "--help") for _ in range(3)))
    for symbol_count in map(int, symbol_counts or (3, 150, 5000)):
        bars = generate_market(pd.read_parquet(panel_path), symbol_count)
        print(f"{symbol_count} symbols, {len(bars):,} bars")
        with tempfile.TemporaryDirectory() as directory, set_market_clock():
            for label, measurement in measure_commands(bars, Path(directory)):
                print(f"  {label}: {measurement}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
