"""Recovery from bad bars, corrupt files, registry changes and training failures, mostly in an already trained study."""

import os
import random
import re
import shutil
import socket
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import morrow
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.market.calendars import get_calendar
from morrow.components.models.recurrent import Recurrent
from morrow.components.models.regressions import Ridge
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.database import open_client
from tests.support import synthetic
from tests.support.commands import run_cli, run_cli_json
from tests.support.consistency import assert_outputs_consistent, compute_main_board_limits, read_exported_ledger

YESTERDAY = "2025-03-03"
TODAY = "2025-03-04"
TOMORROW = "2025-03-05"
STUDY = "stocks"
FAST_TRAINING_SETTINGS = "[recipes.gru]\nepochs = 2\n[recipes.rnn]\nepochs = 2\n"
CLOSE_ERROR_FACTORS = {"tenfold": 10, "small": 1.02, "zero": 0}


class Scenario:
    """A workspace with a directory of CSV files, one per symbol.

    Attributes:
        rows: The correct bars of every symbol, including dates that are not exported yet.
        symbol: The symbol into whose bars the tests inject faults.
        bars_directory: The directory of CSV files, after which the study is named.
        symbol_path: The CSV file of `symbol`.
    """

    def __init__(self, workspace, rows, monkeypatch):
        self.workspace = workspace
        self.rows = rows
        self.symbol = rows["symbol"].min()
        self.bars_directory = workspace / STUDY
        self.symbol_path = self.bars_directory / f"{self.symbol}.csv"
        self._monkeypatch = monkeypatch

    def get_rows_through(self, date):
        return self.rows[self.rows["date"] <= date].copy()

    def get_bar_mask(self, date):
        """Return the mask of `rows` that selects the bar of `symbol` on `date`."""
        return (self.rows["symbol"] == self.symbol) & (self.rows["date"] == date)

    def get_close(self, date):
        return self.rows.loc[self.get_bar_mask(date), "close"].item()

    def export_rows(self, rows):
        self.bars_directory.mkdir(exist_ok=True)
        for symbol, symbol_rows in rows.groupby("symbol"):
            synthetic.write_csv(symbol_rows, self.bars_directory / f"{symbol}.csv")

    def run_study(self, now, *inputs, **options):
        """Call `morrow.run` at `now` (18:30 if it is only a date), and assert that its outputs are consistent."""
        self._monkeypatch.setenv("MORROW_NOW", now if "T" in now else f"{now}T18:30")
        result = morrow.run(*inputs, workspace=self.workspace, **options)
        assert assert_outputs_consistent(self.workspace, result["study"])["forecasts"] == result["forecasts"]
        return result

    def export_and_run(self, date, *inputs, rows=None, **options):
        """Export `rows`, by default the correct bars through `date`, and run after the close of `date`."""
        self.export_rows(self.get_rows_through(date) if rows is None else rows)
        return self.run_study(date, *inputs, **options)

    def find_forecast(self, result):
        """Return the forecast for `symbol` in `result`, or None."""
        return next((row for row in result["forecasts"] if row["symbol"] == self.symbol), None)


def raise_injected_error(*_):
    raise RuntimeError("Injected failure.")


def read_page(result):
    return Path(result["report"]).read_text("utf-8")


def get_excluded_symbols(result):
    return [exclusion["symbol"] for exclusion in result["left_out"]]


@pytest.fixture(scope="module", autouse=True)
def unreachable_providers():
    """Direct both providers to a port that is bound but not listening: a study of symbols tries to fetch its peers."""
    with socket.socket() as reserved_socket, pytest.MonkeyPatch.context() as patch:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved_socket.getsockname()[1]}"
        patch.setenv("BAOSTOCK_ADDRESS", address)
        patch.setenv("TUSHARE_URL", f"http://{address}/dataapi")
        yield


@pytest.fixture(scope="module", params=["synthetic", pytest.param("real", marks=pytest.mark.long)])
def trained_scenario(request, empty_workspace, tmp_path_factory, prefect_url):
    """A study of three symbols whose GRU was trained as of YESTERDAY."""
    workspace = shutil.copytree(empty_workspace, tmp_path_factory.mktemp("trained") / "workspace")
    if request.param == "real":
        data_directory = request.getfixturevalue("real_data")
        paths = [data_directory / f"unadjusted/sh.{code}.csv" for code in (600900, 601818, 601857)]
        bars = morrow.check(*paths, with_bars=True, since="2024-01-01", workspace=workspace)["bars"]
        rows = bars.astype({"symbol": str, "date": str})
    else:
        rows = synthetic.generate_rows(3, 300, end="2025-04-07")
    (workspace / "morrow.toml").write_text(FAST_TRAINING_SETTINGS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", prefect_url)
        scenario = Scenario(workspace, rows, patch)
        scenario.export_and_run(YESTERDAY, scenario.bars_directory, models="gru")
    return scenario


@pytest.fixture
def scenario(trained_scenario, tmp_path, monkeypatch, shared_prefect):
    """A copy of `trained_scenario` that one test may modify."""
    workspace = shutil.copytree(trained_scenario.workspace, tmp_path / "workspace")
    return Scenario(workspace, trained_scenario.rows, monkeypatch)


@pytest.fixture
def panel_scenario(workspace, monkeypatch, shared_prefect):
    """An untrained scenario of 25 symbols, which is enough for cross-sectional ranking."""
    (workspace / "morrow.toml").write_text(FAST_TRAINING_SETTINGS)
    return Scenario(workspace, synthetic.generate_rows(25, 300, end=TOMORROW, ar1_coefficient=-0.2), monkeypatch)


synthetic_only = pytest.mark.parametrize("trained_scenario", ["synthetic"], indirect=True, scope="module")


def test_bar_with_future_date_is_not_stored(scenario):
    for future_date in ("2025-04-04", "2052-03-04"):
        rows = scenario.get_rows_through(TODAY)
        rows.loc[scenario.get_bar_mask(TODAY), "date"] = future_date
        result = scenario.export_and_run(TODAY, rows=rows)
        assert result["as_of"] == TODAY
        assert scenario.find_forecast(result)["as_of"] == YESTERDAY
        assert f"{future_date}</td><td>Left out as unfinished" in read_page(result)

    result = scenario.export_and_run(TODAY)
    assert scenario.find_forecast(result)["last_close"] == scenario.get_close(TODAY)
    assert {row["last"] for row in morrow.ingest(workspace=scenario.workspace)["symbols"]} == {TODAY}


def test_bar_is_used_only_after_exchange_closes(scenario):
    scenario.export_rows(scenario.get_rows_through(TODAY))
    assert scenario.run_study(f"{TODAY}T10:30")["as_of"] == YESTERDAY
    assert scenario.run_study(f"{TODAY}T15:00")["as_of"] == TODAY


@pytest.mark.parametrize(
    "columns", [["close"], ["open", "high", "low", "close"], synthetic.PRICES], ids=["close", "ohlc", "all-prices"]
)
def test_symbol_with_tenfold_last_close_is_excluded_until_corrected(scenario, columns):
    rows = scenario.get_rows_through(TODAY)
    rows.loc[scenario.get_bar_mask(TODAY), columns] *= 10
    result = scenario.export_and_run(TODAY, rows=rows)
    assert scenario.find_forecast(result) is None
    assert len(result["forecasts"]) == 2
    assert get_excluded_symbols(result) == [scenario.symbol]

    result = scenario.export_and_run(TODAY)
    assert scenario.find_forecast(result)["last_close"] == scenario.get_close(TODAY)


def test_truncated_last_line_is_ignored(scenario):
    scenario.export_rows(scenario.get_rows_through(TODAY)[["symbol", "date", "close", "pre_close"]])
    text = scenario.symbol_path.read_text()
    scenario.symbol_path.write_text(text[: text.rindex(",") - 1])
    result = scenario.run_study(TODAY)
    assert scenario.find_forecast(result)["last_close"] == scenario.get_close(YESTERDAY)


@pytest.mark.parametrize(
    ("correction_time", "effective_close_ratio"),
    [(f"{TODAY}T21:00", 1), (f"{TOMORROW}T18:00", 1.03)],
    ids=["before-open", "after-open"],
)
def test_correction_supersedes_forecast_only_before_next_open(
    scenario, correction_time, effective_close_ratio, monkeypatch
):
    correct_close = scenario.get_close(TODAY)
    incorrect_close = round(correct_close * 1.03, 2)
    rows = scenario.get_rows_through(TODAY)
    rows.loc[scenario.get_bar_mask(TODAY), ["close", "high"]] = incorrect_close
    scenario.export_and_run(TODAY, rows=rows)

    monkeypatch.setenv("MORROW_NOW", correction_time)
    scenario.export_rows(scenario.get_rows_through(TODAY))
    assert "Corrected" in read_page(morrow.run(workspace=scenario.workspace))

    scenario.export_and_run(TOMORROW)
    row_filter = f"symbol == '{scenario.symbol}' and as_of == '{TODAY}'"
    (forecast,) = read_exported_ledger(scenario.workspace, STUDY).query(row_filter).to_dict("records")
    revisions = read_exported_ledger(scenario.workspace, STUDY, superseded=True).query(row_filter)
    assert forecast["last_close"] == round(correct_close * effective_close_ratio, 2)
    assert forecast["late"] is False
    assert forecast["actual"] == pytest.approx(scenario.get_close(TOMORROW))
    assert revisions["last_close"].tolist() == [incorrect_close, correct_close]


def test_split_without_pre_close_is_not_treated_as_return(scenario):
    forecast_before = scenario.find_forecast(morrow.forecast(workspace=scenario.workspace))
    is_after_split = (scenario.rows["symbol"] == scenario.symbol) & (scenario.rows["date"] >= TODAY)
    scenario.rows = synthetic.scale_prices(scenario.rows, 0.5, is_after_split).round(2).drop(columns="pre_close")
    assert scenario.find_forecast(scenario.export_and_run(TODAY)) is None

    forecast_after = scenario.find_forecast(scenario.export_and_run(TOMORROW))
    interval_width_before = forecast_before["q95"] / forecast_before["q05"] - 1
    interval_width_after = forecast_after["q95"] / forecast_after["q05"] - 1
    symbol_forecasts = read_exported_ledger(scenario.workspace, STUDY).query(f"symbol == '{scenario.symbol}'")
    assert interval_width_after < 1.5 * interval_width_before
    assert symbol_forecasts["actual"].isna().all()


def test_other_security_or_price_basis_changes_no_price_without_replace(scenario, tmp_path):
    workspace = scenario.workspace
    expected_forecasts = morrow.forecast(workspace=workspace)["forecasts"]
    other_security_rows = synthetic.scale_prices(synthetic.generate_rows(1, 6, end=TODAY, seed=7), 9)
    other_security_path = synthetic.write_csv(
        other_security_rows.assign(symbol=scenario.symbol), tmp_path / "other.csv"
    )
    with pytest.raises(InvalidInputError, match="another security"):
        morrow.ingest(other_security_path, workspace=workspace)

    adjusted_rows = synthetic.scale_prices(scenario.get_rows_through(YESTERDAY), 4.2)
    adjusted_path = synthetic.write_csv(adjusted_rows, tmp_path / "adjusted.csv")
    assert "another price basis" in morrow.ingest(adjusted_path, workspace=workspace)["problems"][0]["message"]
    assert morrow.forecast(workspace=workspace)["forecasts"] == expected_forecasts

    result = morrow.ingest(adjusted_path, replace=True, workspace=workspace)
    assert result["symbols"][0]["last_close"] == pytest.approx(4.2 * scenario.get_close(YESTERDAY))


def test_intervals_are_clipped_to_price_limits_in_high_volatility(real_data, workspace, tmp_path, shared_prefect):
    bars = pd.read_parquet(real_data / "recent.parquet")
    bars_path = tmp_path / "sixty.parquet"
    bars[bars["ts_code"].isin(bars["ts_code"].unique()[:60])].to_parquet(bars_path)
    forecasts = morrow.run(bars_path, models="naive", until="2024-10-09", workspace=workspace)["forecasts"]
    clipped_count = 0
    for forecast in forecasts:
        lower_limit, upper_limit = compute_main_board_limits(forecast["last_close"])
        assert lower_limit <= forecast["q05"] < forecast["q95"] <= upper_limit
        clipped_count += forecast["q95"] == upper_limit
    assert clipped_count > 0


@synthetic_only
def test_rollback_and_alias_change_in_mlflow_are_published_and_recorded(scenario):
    workspace = scenario.workspace
    first_version = morrow.status(workspace=workspace)["champion"]["version"]
    first_version_metrics = morrow.run(workspace=workspace)["scores"]
    second_version = scenario.export_and_run(TODAY)["champion"]["version"]
    morrow.rollback(workspace=workspace)
    assert assert_outputs_consistent(workspace, STUDY)["champion"]["version"] == first_version
    assert scenario.export_and_run(TOMORROW)["scores"] == first_version_metrics

    client = open_client(Workspace(workspace))
    client.set_registered_model_alias(STUDY, "champion", second_version)
    assert assert_outputs_consistent(workspace, STUDY)["champion"]["version"] == second_version
    assert "moved in MLflow" in morrow.status(workspace=workspace)["moves"][-1]["reason"]
    assert morrow.rollback(workspace=workspace)["champion"]["version"] == first_version

    client.delete_model_version(STUDY, first_version)
    assert morrow.promote(second_version, workspace=workspace)["champion"]["version"] == second_version
    assert_outputs_consistent(workspace, STUDY)


@synthetic_only
def test_corrupt_challenger_does_not_fail_run(scenario):
    status = morrow.status(workspace=scenario.workspace)
    client = open_client(Workspace(scenario.workspace))
    model_uri = client.get_model_version_download_uri(STUDY, status["challenger"]["version"])
    for weights_path in Path(model_uri.removeprefix("file://")).rglob("weights.safetensors"):
        weights_path.write_bytes(b"truncated")
    morrow.promote(status["champion"]["version"], workspace=scenario.workspace)
    assert scenario.export_and_run(TODAY)["as_of"] == TODAY


@synthetic_only
def test_symbols_can_be_added_and_removed_without_losing_ledger_rows(scenario, tmp_path):
    extra_rows = synthetic.generate_rows(2, 300, end=TODAY, seed=3).replace(
        {"600000.SH": "600036.SH", "600001.SH": "600037.SH"}
    )
    first_path, second_path = (
        synthetic.write_csv(symbol_rows, tmp_path / f"{symbol}.csv")
        for symbol, symbol_rows in extra_rows.groupby("symbol")
    )
    assert len(scenario.export_and_run(TODAY, first_path, study=STUDY)["forecasts"]) == 4

    scenario.symbol_path.unlink()
    for _ in range(2):
        assert get_excluded_symbols(scenario.run_study(TODAY)) == [scenario.symbol]
    assert len(scenario.run_study(TODAY, first_path, study=STUDY, only=True)["forecasts"]) == 1
    assert morrow.status(workspace=scenario.workspace)["live"]["rows"] == 3

    # Without a study name, the same inputs in any order select the same study.
    input_lists = [(first_path, second_path), ("600001.SH", "600002.SH"), (second_path, first_path)]
    study_names = [scenario.run_study(TODAY, *inputs, models="naive")["study"] for inputs in input_lists]
    assert study_names == ["watchlist", "watchlist-2", "watchlist"]


def truncate_to_half(path):
    os.truncate(path, path.stat().st_size // 2)


def truncate_to_zero(path):
    os.truncate(path, 0)


@synthetic_only
@pytest.mark.parametrize(
    ("relative_path", "corrupt"),
    [
        ("artifacts", shutil.rmtree),
        ("workspace.json", truncate_to_half),
        (f"evenings/{STUDY}.json", truncate_to_half),
        ("bars/600000.SH.parquet", truncate_to_half),
        ("ledger.db", truncate_to_half),
        ("ledger.db", truncate_to_zero),
    ],
)
def test_recoverable_file_is_rebuilt_after_corruption(scenario, relative_path, corrupt):
    corrupt(scenario.workspace / relative_path)
    assert len(scenario.run_study(YESTERDAY)["forecasts"]) == 3
    scenario.export_and_run(TODAY)
    assert morrow.status(workspace=scenario.workspace)["live"]["rows"] == 3


@synthetic_only
def test_unrecoverable_file_is_reported_and_other_studies_still_run(scenario):
    workspace = scenario.workspace
    scenario.run_study(YESTERDAY, scenario.symbol, models="naive")
    os.truncate(workspace / f"studies/{STUDY}.json", 20)
    with pytest.raises(MorrowError, match=rf"{STUDY}\.json is damaged.*--study {STUDY}") as error_info:
        scenario.run_study(YESTERDAY)
    assert [result["study"] for result in error_info.value.result["studies"]] == [scenario.symbol]
    scenario.run_study(YESTERDAY, scenario.bars_directory, models="gru")

    truncate_to_zero(workspace / "ledger.db")
    truncate_to_zero(workspace / "backup/ledger.db")
    assert "ledger.db was missing or empty" in read_page(scenario.run_study(YESTERDAY, study=STUDY))

    # This process has the original's mlflow.db open, so corrupt a copy and use subprocesses.
    workspace_copy = shutil.copytree(workspace, workspace.with_name("copy"))
    os.truncate(workspace_copy / "mlflow.db", 5000)
    assert re.search(r"mlflow\.db is damaged.*delete it", run_cli("forecast", workspace=workspace_copy).stderr)
    (workspace_copy / "mlflow.db").unlink()
    assert len(run_cli_json("run", "--study", STUDY, workspace=workspace_copy)["forecasts"]) == 3


def test_incomplete_day_is_not_used_as_as_of_date(panel_scenario):
    rows = panel_scenario.get_rows_through(TODAY).query(f"date < '{TODAY}' or symbol < '600005'")
    result = panel_scenario.export_and_run(TODAY, panel_scenario.bars_directory, rows=rows, models="ridge")
    assert result["as_of"] == YESTERDAY
    assert "only 5 of the 25" in result["warnings"][0]
    assert {row["as_of"] for row in result["forecasts"]} == {YESTERDAY}
    assert {row["stale"] for row in result["forecasts"]} == {False}


def test_champion_is_unchanged_when_ensemble_component_fails(panel_scenario, monkeypatch):
    workspace = panel_scenario.workspace
    panel_scenario.export_and_run(YESTERDAY, panel_scenario.bars_directory, models="gru,rnn")
    champion = morrow.forecast(workspace=workspace)["champion"]
    page = (workspace / f"reports/{STUDY}.html").read_text("utf-8")
    assert "ensemble" in (champion["model"], champion["score_from"])
    assert f"The score comes from {champion['score_from']}" in page

    original_learn = Recurrent.learn

    def fit_only_gru(self, *arguments):
        if self.recipe.model != "gru":
            raise_injected_error()
        return original_learn(self, *arguments)

    monkeypatch.setattr(Recurrent, "learn", fit_only_gru)
    with pytest.raises(MorrowError, match="Refitting ensemble failed"):
        panel_scenario.export_and_run(TODAY)
    result = assert_outputs_consistent(workspace, STUDY)
    assert result["as_of"] == TODAY
    assert result["champion"] == champion


def test_insignificant_ranking_is_reported_and_does_not_sort_page(workspace, tmp_path, shared_prefect):
    bars_path = synthetic.write_csv(synthetic.generate_rows(5, 300), tmp_path / "five.csv")
    result = morrow.run(bars_path, models="reversal", workspace=workspace)
    page = read_page(result)
    card_offsets = [page.index(f"<small>{row['symbol']}</small>") for row in result["forecasts"]]
    assert result["ranking"]["verdict"] == "ties-chance"
    assert "Do not choose stocks by the score" in page
    assert card_offsets == sorted(card_offsets)


def test_only_horizons_past_calendar_end_are_skipped(workspace, tmp_path, monkeypatch, shared_prefect):
    as_of = get_calendar().days[-3]
    monkeypatch.setenv("MORROW_NOW", f"{as_of}T19:00")
    bars_path = synthetic.write_csv(synthetic.generate_rows(1, 300, end=as_of), tmp_path / "one.csv")
    result = morrow.run(bars_path, models="naive", horizons=[1, 5], workspace=workspace)
    assert [row["horizon"] for row in result["forecasts"]] == [1]
    assert "horizon 5" in result["warnings"][0]


class RandomOperations:
    """Applies daily runs, faults and registry changes to a scenario, with choices drawn from a seeded generator."""

    def __init__(self, scenario, seed, monkeypatch):
        self._scenario = scenario
        self._generator = random.Random(seed)
        self._monkeypatch = monkeypatch
        self._client = open_client(Workspace(scenario.workspace))
        self._dates = [date for date in sorted(set(scenario.rows["date"])) if date >= YESTERDAY]
        self._date_index = 0

    @property
    def _today(self):
        return self._dates[self._date_index]

    def build_sequence(self):
        """Return ten operations in random order. Each is a function without parameters."""
        run_with_bad_bar = partial(self._run_next_date, has_bad_bar=True)
        operations = [
            self._run_next_date,
            run_with_bad_bar,
            run_with_bad_bar,
            self._run_with_corrected_bars,
            self._run_with_corrected_bars,
            self._run_with_training_failure,
            self._roll_back_champion,
            self._set_champion_in_mlflow,
            partial(morrow.promote, auto=True, workspace=self._scenario.workspace),
            self._run_with_training_failure,
        ]
        self._generator.shuffle(operations)
        return operations

    def _add_bar_fault(self, rows):
        """Return `rows` with one bar of the current date dropped, dated in the future, or given a wrong close."""
        fault = self._generator.choice(["tenfold", "small", "future", "absent", "zero"])
        row_index = self._generator.choice(list(rows.index[rows["date"] == self._today]))
        if fault == "absent":
            return rows.drop(row_index)
        if fault == "future":
            rows.loc[row_index, "date"] = "2052-01-02"
        else:
            rows.loc[row_index, ["close", "high"]] = round(rows.loc[row_index, "close"] * CLOSE_ERROR_FACTORS[fault], 2)
        return rows

    def _run_next_date(self, has_bad_bar=False):
        """Advance by one or two trading days, and run."""
        self._date_index += self._generator.choice([1, 1, 2])
        rows = self._scenario.get_rows_through(self._today)
        if has_bad_bar:
            rows = self._add_bar_fault(rows)
        self._scenario.export_and_run(self._today, rows=rows, models="gru,ridge")

    def _run_with_corrected_bars(self):
        self._scenario.export_and_run(self._today)

    def _run_with_training_failure(self):
        with self._monkeypatch.context() as patch:
            patch.setattr(self._generator.choice([Recurrent, Ridge]), "learn", raise_injected_error)
            try:
                self._run_next_date()
            except MorrowError as error:
                assert error.result["as_of"] == self._today

    def _roll_back_champion(self):
        if morrow.status(workspace=self._scenario.workspace)["previous"]:
            morrow.rollback(workspace=self._scenario.workspace)

    def _set_champion_in_mlflow(self):
        model_version = self._generator.choice(self._client.search_model_versions())
        self._client.set_registered_model_alias(STUDY, "champion", model_version.version)


def get_version_numbers(client):
    return {model_version.version for model_version in client.search_model_versions()}


@synthetic_only
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 12))])
def test_random_faults_keep_outputs_consistent_and_history_append_only(scenario, seed, monkeypatch):
    ledger = Ledger(Workspace(scenario.workspace), STUDY)
    client = open_client(Workspace(scenario.workspace))
    for operation in RandomOperations(scenario, seed, monkeypatch).build_sequence():
        # "stands" marks the effective revision, so a later revision may change it.
        previous_revisions = ledger.read_revisions().drop(columns="stands")
        previous_alias_history = ledger.read_alias_history()
        previous_versions = get_version_numbers(client)
        operation()

        result = assert_outputs_consistent(scenario.workspace, STUDY)
        assert len({row["symbol"] for row in (*result["forecasts"], *result["left_out"])}) == 3
        assert len(previous_revisions.merge(ledger.read_revisions())) == len(previous_revisions)
        assert ledger.read_alias_history()[: len(previous_alias_history)] == previous_alias_history
        assert previous_versions <= get_version_numbers(client)
