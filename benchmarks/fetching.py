"""Count and time the requests of `morrow ingest` against the tests' fake Baostock server.

Usage: python -m benchmarks.fetching evening
       python -m benchmarks.fetching index MEMBERS.csv
"""

import os
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from benchmarks.measurement import measure_morrow
from tests.support import synthetic
from tests.support.commands import run_cli
from tests.support.fake_baostock import start_fake_baostock

OPEN_END_DATE = "9999-12-31"


def measure_daily_ingestion(workspace):
    """Fetch one new day for 5,000 stocks, with a server latency of one second."""
    rows = synthetic.generate_rows(5000, 250)
    symbols = [
        f"{first_code + offset}.{exchange}"
        for first_code, exchange in ((600000, "SH"), (300000, "SZ"))
        for offset in range(2500)
    ]
    rows["symbol"] = rows["symbol"].map(dict(zip(rows["symbol"].unique(), symbols)))
    first_date = rows["date"].min()
    (workspace / "morrow.toml").write_text(f'[studies.all]\nmarket = true\nsince = "{first_date}"')
    os.environ["MORROW_NOW"] = "2024-06-27T19:00"
    rows[rows["date"] < "2024-06-28"].to_parquet(workspace / "history.parquet")
    measure_morrow("ingest", workspace / "history.parquet", workspace=workspace)

    with start_fake_baostock(rows[rows["date"].between("2024-06-17", "2024-06-27")], pytest.MonkeyPatch()) as server:
        server.securities = {symbol: [f"股票{symbol[:6]}", first_date, ""] for symbol in symbols}
        server.industries = dict.fromkeys(symbols, "C39")
        measure_morrow("ingest", workspace=workspace)

        os.environ["MORROW_NOW"] = "2024-06-28T19:00"
        server.response_delay_seconds = 1
        server.requests.clear()
        exit_code = run_cli("ingest", workspace=workspace).returncode
        print(f"Before the day's bars are published: exit code {exit_code}, {len(server.requests)} requests")

        server.rows = rows[rows["date"] >= "2024-06-17"]
        for label in "Daily update", "Daily update with the weekly refresh of names and industries":
            server.requests.clear()
            measurement = measure_morrow("ingest", workspace=workspace)
            print(f"{label}: {measurement}, {len(server.requests)} requests", flush=True)
            (workspace / "reference/securities.json").unlink()  # forces the refresh in the next iteration


def measure_index_ingestion(workspace, members_path):
    """Count the requests that find the history of the CSI 500's constituents, served from `members_path`."""
    intervals = pd.read_csv(members_path).fillna(OPEN_END_DATE)
    end_dates = intervals.loc[intervals["end"] < OPEN_END_DATE, "end"]
    removal_dates = (pd.to_datetime(end_dates) + pd.Timedelta(days=1)).dt.strftime("%Y-%m-%d")
    change_dates = sorted({*intervals["start"], *removal_dates})
    os.environ["MORROW_NOW"] = "2026-12-31T19:00"
    rows = synthetic.generate_rows(1, 30, "2026-12-31").assign(symbol=intervals["symbol"][0])
    with start_fake_baostock(rows, pytest.MonkeyPatch()) as server:
        server.member_lists["000905.SH"] = {
            date: intervals.loc[(intervals["start"] <= date) & (date <= intervals["end"]), "symbol"].tolist()
            for date in change_dates
        }
        measure_morrow("ingest", "--members", "csi500", workspace=workspace)
    request_count = len(server.get_requests("query_zz500_stocks"))
    print(f"{len(change_dates)} constituent lists in {request_count} requests; {intervals['symbol'].nunique()} symbols")


def main(scenario_name, *arguments):
    scenarios = {"evening": measure_daily_ingestion, "index": measure_index_ingestion}
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_STATE_HOME"] = directory  # keeps the fake requests out of the user's daily request count
        scenarios[scenario_name](Path(directory), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
