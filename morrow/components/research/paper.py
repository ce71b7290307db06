"""The specification of a paper to reproduce: its bars, split, recipes and claim."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field, field_validator

from morrow.components.domain.bars import UNCONFIRMED_COLUMN, sort_bars
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import CUSTOM_MODULE, FrozenModel, PositiveCount, Recipe
from morrow.components.evaluation.results import EvaluationResult
from morrow.components.evaluation.significance import SIGNIFICANCE_LEVEL, run_diebold_mariano_test
from morrow.components.features.panel import Panel
from morrow.components.features.spans import DataSplit, DateRange, split
from morrow.components.market.anomalies import detect_anomalies
from morrow.components.market.symbols import parse_mainland_symbol

_MIN_BARS_BEFORE_TEST = 250


@dataclass(frozen=True)
class ClaimResult:
    """The result of testing a paper's claim. The field names are JSON keys."""

    claim: str
    ahead: bool  # the claimed winner has the lower error on every metric of the claim
    p_value: float  # of the Diebold-Mariano test between the two models
    holds: bool  # `ahead`, and the difference is significant

    @property
    def summary(self) -> str:
        """The result as a sentence."""
        if self.holds:
            conclusion = Message("holds")
        elif self.ahead:
            conclusion = Message("is true here, but not statistically significant")
        else:
            conclusion = Message("does not hold")
        return Message(
            "The paper's claim, that {claim}, {conclusion} (p = {p:.2g} for a difference).",
            claim=self.claim,
            conclusion=conclusion,
            p=self.p_value,
        )


class Claim(FrozenModel):
    """The claim that recipe `better` has a lower error than recipe `worse` on each of the metrics `on`."""

    better: str
    worse: str
    on: list[Literal["mse", "rmse", "mae", "mape"]]

    def evaluate_results(self, results: dict[str, EvaluationResult]) -> ClaimResult:
        """Test the claim on `results`, the test results by recipe name."""
        better = results[self.better]
        worse = results[self.worse]
        is_ahead = all(getattr(better.errors, metric) < getattr(worse.errors, metric) for metric in self.on)
        p_value = run_diebold_mariano_test(better.daily_errors.error - worse.daily_errors.error).p_value
        description = Message(
            "{better} beats {worse} on {metrics}", better=self.better, worse=self.worse, metrics=", ".join(self.on)
        )
        return ClaimResult(description, is_ahead, p_value, holds=is_ahead and p_value < SIGNIFICANCE_LEVEL)


class Paper(FrozenModel):
    """The content of a paper's TOML file. `published` holds the paper's own metrics by model name."""

    title: str
    symbol: str
    target: Literal["close", "open"]
    since: date
    until: date
    test_rows: PositiveCount | None = None
    test_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    claim: Claim
    published: dict[str, dict[str, float]] = {}
    remark: str = ""
    recipes: dict[str, Recipe]

    @field_validator("symbol")
    @classmethod
    def _normalize_symbol(cls, symbol: str) -> str:
        return parse_mainland_symbol(symbol) or symbol

    @field_validator("recipes", mode="before")
    @classmethod
    def _infer_module_model(cls, tables: Any) -> Any:
        """As in morrow.toml, a recipe that sets `module` needs no `model`."""
        if not isinstance(tables, dict):
            return tables
        return {
            name: {"model": CUSTOM_MODULE, **table} if isinstance(table, dict) and "module" in table else table
            for name, table in tables.items()
        }

    def count_test_rows(self, panel: Panel) -> int:
        """Return `test_rows` if it is set, and otherwise `test_share` of the bars, rounded up."""
        return self.test_rows or math.ceil(len(panel) * self.test_share)

    def build_data_split(self, panel: Panel) -> DataSplit:
        """Split `panel` as the paper does. The test range starts one bar early, to forecast the first test row."""
        test_row_count = self.count_test_rows(panel)
        min_bar_count = test_row_count + _MIN_BARS_BEFORE_TEST
        if len(panel) < min_bar_count:
            raise InvalidInputError(
                Message(
                    "The paper needs {minimum} bars from {since} to {until}, and there are {count}. "
                    "Give --data a longer history.",
                    minimum=min_bar_count,
                    since=self.since,
                    until=self.until,
                    count=len(panel),
                )
            )
        default_split = split(panel, test_from=panel.dates[-test_row_count])
        first_as_of = panel.dates[-test_row_count - 1]
        validation_range = DateRange(default_split.valid.first, first_as_of)
        return DataSplit(default_split.train, validation_range, DateRange(first_as_of, panel.dates[-1]))


def prepare_unadjusted_bars(bars: pd.DataFrame) -> pd.DataFrame:
    """Prepare one symbol's bars as the papers do, without dividend adjustment or price limit checks.

    Invalid bars are dropped. `pre_close` becomes the previous close; the source's value is kept as the exogenous
    column `reference`, from which `change` and `pct_chg` are computed.
    """
    bars = sort_bars(bars[~detect_anomalies(bars).is_dropped])
    reference = bars["pre_close"].fillna(bars["close"])
    change = bars["close"] - reference
    return bars.assign(
        pre_close=np.append(np.nan, bars["close"][:-1]),
        **{UNCONFIRMED_COLUMN: False},
        reference=reference,
        change=change,
        pct_chg=100 * change / reference,
    )
