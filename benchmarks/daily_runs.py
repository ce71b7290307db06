"""Compare the time and peak memory of this checkout's commands with those of a baseline checkout.

Both checkouts run through the CLI, alternately and on the same data, so their module layouts may differ. The
baseline's dependencies must be installed. The first run is on the first trading day of a month, and the bars file
gains one day before each later run. A checkout that has never trained also compiles its kernels in its first run.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean

import pandas as pd
from commands import WHOLE_MARKET_SYMBOLS, measure_commands, set_market_clock
from markets import generate_market
from measurement import CURRENT_CHECKOUT, Measurement, measure_morrow

FIRST_RUN_DATE = 20230301
TRADING_DAYS_PER_MONTH = 21
BACKTEST_OPTIONS = ["--valid-from", "2020-01-01", "--test-from", "2022-01-01", "--refit-every", "never"]


def aggregate_measurements(measurements):
    """Return the mean time and the maximum memory."""
    return Measurement(
        seconds=mean(measurement.seconds for measurement in measurements),
        memory_gib=max(measurement.memory_gib for measurement in measurements),
    )


def measure_daily_runs(bars, directory, checkout, day_count):
    """Yield (label, `Measurement`) for a first run, `day_count` later daily runs and the related commands.

    The label of a single later run is None: only their mean is reported.
    """
    directory.mkdir()
    bars_path = directory / "bars.parquet"
    measure_command = partial(measure_morrow, workspace=directory / "workspace", checkout=checkout)
    first_date, *later_dates = sorted(bars.loc[bars["trade_date"] >= FIRST_RUN_DATE, "trade_date"].unique())

    bars[bars["trade_date"] <= first_date].to_parquet(bars_path)
    yield "check", measure_command("check", bars_path)
    first_run = measure_command("run", bars_path)
    yield "first run", first_run
    yield "run without new bars", measure_command("run")
    yield "forecast", measure_command("forecast")

    later_runs = []
    for date in later_dates[:day_count]:
        bars[bars["trade_date"] <= date].to_parquet(bars_path)
        later_run = measure_command("run")
        as_of = later_run.result["as_of"]
        assert as_of.replace("-", "") == str(date), f"Expected as_of={date}, got {as_of}."
        later_runs.append(later_run)
        yield None, later_run
    mean_later_run = aggregate_measurements(later_runs)
    yield "next daily run", mean_later_run
    yield "mean run of a month", aggregate_measurements([first_run, *[mean_later_run] * (TRADING_DAYS_PER_MONTH - 1)])

    if bars["ts_code"].nunique() <= WHOLE_MARKET_SYMBOLS:
        yield "backtest", measure_command("backtest", bars_path, *BACKTEST_OPTIONS)


def compare_checkouts(measure_scenario, bars, baseline_checkout):
    """Print a table row for each label of the generator `measure_scenario(bars, directory, checkout)`."""
    symbol_count = bars["ts_code"].nunique()
    with tempfile.TemporaryDirectory() as directory:
        baseline_results = measure_scenario(bars, Path(directory, "baseline"), baseline_checkout)
        current_results = measure_scenario(bars, Path(directory, "current"), CURRENT_CHECKOUT)
        for (label, baseline), (_, current) in zip(baseline_results, current_results, strict=True):
            if label:
                speedup = baseline.seconds / current.seconds
                print(f"| {symbol_count} | {label} | {baseline} | {current} | {speedup:.2f} |", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panel", help="Parquet file of real bars in Tushare's layout")
    parser.add_argument("checkout", type=Path, help="root directory of the baseline checkout")
    parser.add_argument("symbols", type=int, nargs="*", default=[1, 300, 5000], help="market sizes")
    parser.add_argument("--evenings", type=int, default=10, metavar="N", help="number of daily runs after the first")
    parser.add_argument("--all-commands", action="store_true", help="also compare the commands of commands.py")
    arguments = parser.parse_args()
    if arguments.evenings < 1:
        parser.error(f"--evenings must be at least 1, got {arguments.evenings}")
    return arguments


def main():
    arguments = parse_arguments()
    baseline_checkout = arguments.checkout.resolve()
    print("| Symbols | Command | Baseline | Current | Speedup |\n|---|---|---|---|---|")
    for symbol_count in arguments.symbols:
        bars = generate_market(pd.read_parquet(arguments.panel), symbol_count)
        compare_checkouts(partial(measure_daily_runs, day_count=arguments.evenings), bars, baseline_checkout)
        if arguments.all_commands:
            with set_market_clock():
                compare_checkouts(measure_commands, bars, baseline_checkout)


if __name__ == "__main__":
    main()
