"""Measure forecast skill on the standard validation and test ranges.

Usage: skill.py DATA_DIRECTORY standard|wide|free|week|transformer|fitted-to-2017 [SEED_COUNT]

DATA_DIRECTORY contains panel_a.parquet and wide.parquet. Every experiment evaluates on the test range, so do not use
the results to select models or settings.
"""

import re
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import CURRENT_CHECKOUT, measure_morrow

from morrow.components.domain.settings import CELL_TYPES, Recipe
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.model_selection import ModelSelector, add_ensemble, combine_models, wrap_estimator
from morrow.components.features.dataset import Dataset, frame
from morrow.components.features.panel import Panel
from morrow.components.features.spans import split
from morrow.components.market.screening import screen_bars
from morrow.components.models.catalogue import MODELS
from morrow.components.models.forecaster import Setup
from morrow.components.models.prediction import Predictor
from morrow.components.sources.files import read_file

VALID_FROM = "2018-01-01"
TEST_FROM = "2020-01-01"
RANGE_OPTIONS = ["--valid-from", VALID_FROM, "--test-from", TEST_FROM, "--refit-every", "never"]
PRICE_METRICS = ["mae_vs_naive", "coverage", "brier_skill"]
METRICS = ["rank_ic", "tradable_ic", *PRICE_METRICS, "volatility_exposure", "size_exposure"]
PREDICTION_COLUMNS = ["price", "q05", "q95", "score", "p_up", "percentile"]
HOLDOUT_SYMBOL_COUNT = 30


def run_backtest(workspace, bars_path, *options):
    """Return the metrics by model and the predictions.

    The row "chosen" has the selected price model's `PRICE_METRICS` and the selected rank model's other metrics.
    """
    predictions_path = Path(workspace, "predictions.parquet")
    arguments = ["backtest", bars_path, *RANGE_OPTIONS, *options, "--predictions", predictions_path]
    measurement = measure_morrow(*arguments, workspace=workspace)
    result = measurement.result
    selection = result["chosen"]
    metrics = pd.DataFrame(result["scores"]).set_index("model")[METRICS].astype(float)
    metrics.loc["chosen"] = metrics.loc[selection["score_from"]]
    metrics.loc["chosen", PRICE_METRICS] = metrics.loc[selection["model"], PRICE_METRICS]
    print(bars_path.name, *options, measurement, selection, metrics.loc["chosen"].round(4).to_dict(), flush=True)
    print("  ", result.get("portfolio"), flush=True)
    return metrics, pd.read_parquet(predictions_path)


def print_mean_metrics(title, metric_tables):
    """Print each model's mean over `metric_tables`."""
    print(title, pd.concat(metric_tables).groupby("model", sort=False).mean().round(4), sep="\n", flush=True)


def compute_max_calibration_error(predictions, panel_path):
    """Return the largest difference, over the deciles of `p_up`, between its mean and the frequency of up days."""
    bars = read_file(panel_path)[0].astype({"symbol": "str"})
    labels = bars.assign(is_up=bars["close"] > bars["pre_close"])[["symbol", "date", "is_up"]]
    rows = predictions.merge(labels)
    deciles = rows.groupby(pd.qcut(rows["p_up"], 10))[["p_up", "is_up"]].mean()
    return (deciles["p_up"] - deciles["is_up"]).abs().max()


def write_holdout_files(wide_path, directory):
    """Write 30 evenly spaced stocks that trade throughout the test range, and the first alone. Return both paths."""
    bars = pd.read_parquet(wide_path)
    dates = pd.to_datetime(bars["trade_date"].astype(str)).groupby(bars["ts_code"])
    eligible_symbols = dates.min().index[(dates.min() < "2019") & (dates.max() >= "2023-03-16")]
    symbols = eligible_symbols[:: len(eligible_symbols) // HOLDOUT_SYMBOL_COUNT][:HOLDOUT_SYMBOL_COUNT]
    holdout_path = Path(directory, "thirty.parquet")
    single_stock_path = Path(directory, "one.parquet")
    bars[bars["ts_code"].isin(symbols)].to_parquet(holdout_path)
    bars[bars["ts_code"] == symbols[0]].to_parquet(single_stock_path)
    return holdout_path, single_stock_path


def compute_max_difference(single_predictions, group_predictions):
    """Return the largest difference between one stock's predictions when backtested alone and in a group."""
    symbol_predictions = group_predictions[group_predictions["symbol"] == single_predictions["symbol"][0]]
    differences = single_predictions[PREDICTION_COLUMNS].to_numpy() - symbol_predictions[PREDICTION_COLUMNS].to_numpy()
    return np.abs(differences).max()


def evaluate_defaults(panel_path, wide_path, seeds):
    """Backtest panel A and 30 other stocks. All use panel A as their peers, so they share its cached models."""
    metric_tables = defaultdict(list)
    for seed in seeds:
        with tempfile.TemporaryDirectory() as workspace:
            holdout_path, single_stock_path = write_holdout_files(wide_path, workspace)
            options = ["--peers", panel_path, "--seed", seed]

            metrics, predictions = run_backtest(workspace, panel_path, *options)
            metric_tables["Panel A"].append(metrics)
            calibration_error = compute_max_calibration_error(predictions, panel_path)
            print(f"   Maximum calibration error of p_up by decile: {calibration_error:.4f}")

            metrics, holdout_predictions = run_backtest(workspace, holdout_path, *options)
            metric_tables["30 other stocks, close"].append(metrics)
            if seed == 0:
                _, single_predictions = run_backtest(workspace, single_stock_path, *options)
                difference = compute_max_difference(single_predictions, holdout_predictions)
                print(f"   Maximum difference when one stock is backtested alone: {difference}")

            open_options = ["--target", "open", "--models", ",".join(CELL_TYPES)]
            metrics, _ = run_backtest(workspace, holdout_path, *options, *open_options)
            metric_tables["30 other stocks, open"].append(metrics)
    for title, tables in metric_tables.items():
        print_mean_metrics(title, tables)


def evaluate_options(panel_path, seeds, *options):
    """Backtest the panel with the CLI `options` for each seed, and print the mean metrics."""
    metric_tables = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as workspace:
            metrics, _ = run_backtest(workspace, panel_path, *options, "--seed", seed)
        metric_tables.append(metrics)
    print_mean_metrics(" ".join(map(str, options)), metric_tables)


def evaluate_wide_peers(panel_path, wide_path, seeds):
    """Backtest panel A with a GRU that is trained on both files."""
    with tempfile.TemporaryDirectory() as peers_directory:
        for path in panel_path, wide_path:
            Path(peers_directory, path.name).symlink_to(path.resolve())
        evaluate_options(panel_path, seeds, "--peers", peers_directory, "--models", "gru")


def evaluate_transformer(panel_path):
    """Backtest the custom module in the example of docs/research.md."""
    manual_page = (CURRENT_CHECKOUT / "docs/research.md").read_text(encoding="utf-8")
    module_source = re.findall(r"```python\n(import torch.*?)```", manual_page, re.S)[0]
    settings_source = re.findall(r"```toml\n(.*?)```", manual_page, re.S)[0]
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, "nets.py").write_text(module_source, encoding="utf-8")
        Path(workspace, "morrow.toml").write_text(settings_source, encoding="utf-8")
        run_backtest(workspace, panel_path, "--models", "transformer")


def evaluate_without_refit(panel_path):
    """Evaluate models that are not refitted on the validation range, which is the protocol of qlib's benchmarks."""
    horizons = [1]
    panel = Panel(screen_bars(read_file(panel_path)[0]).bars)
    data_split = split(panel, VALID_FROM, TEST_FROM)
    dataset = Dataset(panel, frame(panel, data_split.train, "close", horizons, []))
    print(f"{dataset.features.shape[1]} features")

    def fit_model(name):
        estimator = MODELS[name].fit(Recipe(model=name), dataset, data_split, Setup())
        return wrap_estimator(name, estimator, dataset, data_split.train, horizons)

    model_names = [*CELL_TYPES, "naive"]
    with ThreadPoolExecutor(len(model_names)) as executor:
        models = add_ensemble(dict(zip(model_names, executor.map(fit_model, model_names))))
    selector = ModelSelector.from_dataset(models, dataset, data_split.valid)
    price_model_name, _ = selector.select_price_model()
    model = combine_models(models, price_model_name, selector.select_rank_model())
    evaluator = Evaluator(dataset, data_split.test)
    prediction = Predictor(dataset, evaluator.prediction_rows).predict(model)
    print(evaluator.evaluate_prediction(prediction).skill)


def main(data_directory, experiment_name, seed_count=3):
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.max_rows", 100)
    panel_path = Path(data_directory, "panel_a.parquet")
    wide_path = Path(data_directory, "wide.parquet")
    seeds = range(int(seed_count))
    experiments = {
        "standard": lambda: evaluate_defaults(panel_path, wide_path, seeds),
        "wide": lambda: evaluate_wide_peers(panel_path, wide_path, seeds),
        "free": lambda: evaluate_options(panel_path, seeds, "--neutral", "none", "--models", "rnn,lstm,gru,factors"),
        "week": lambda: evaluate_options(panel_path, seeds, "--hold", 5, "--trade-at", "open", "--neutral", "none"),
        "transformer": lambda: evaluate_transformer(panel_path),
        "fitted-to-2017": lambda: evaluate_without_refit(panel_path),
    }
    experiments[experiment_name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
