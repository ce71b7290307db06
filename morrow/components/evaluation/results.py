"""The result types of evaluation, and their JSON forms. An undefined metric is NaN in Python and null in JSON.

The JSON keys are command output, MLflow metric names and part of a stored model's figures.json.
"""

import math
from dataclasses import dataclass
from typing import Any

from morrow.components.domain.arrays import StoredFloatArray
from morrow.components.domain.bars import Json, to_json_safe


def _read_metric(document: Json, key: str) -> Any:
    """Return the value of `key`. It is NaN if it is null, or absent because an older version wrote `document`."""
    value = document.get(key)
    return math.nan if value is None else value


@dataclass(frozen=True)
class PriceErrors:
    """Metrics of a price forecast. `rmse` and `mae` are in price units, `mse` in their square and `mape` in percent."""

    mse: float
    rmse: float
    mae: float
    mape: float
    mae_vs_naive: float  # the ratio of the mean absolute errors, each as a share of the last close
    p_value: float  # of the Diebold-Mariano test against naive
    verdict: str
    direction: float  # the share of correct signs
    coverage: float  # of the prediction interval
    pinball: float
    rows: int
    days: int
    brier_skill: float  # of `p_up`, relative to always predicting the observed share of positive returns
    brier_p_value: float

    @classmethod
    def from_json(cls, document: Json) -> "PriceErrors":
        """Invert `to_json`."""
        return PriceErrors(
            mse=_read_metric(document, "mse"),
            rmse=_read_metric(document, "rmse"),
            mae=_read_metric(document, "mae"),
            mape=_read_metric(document, "mape"),
            mae_vs_naive=_read_metric(document, "mae_vs_naive"),
            p_value=_read_metric(document, "p_value"),
            verdict=_read_metric(document, "verdict"),
            direction=_read_metric(document, "direction"),
            coverage=_read_metric(document, "coverage"),
            pinball=_read_metric(document, "pinball"),
            rows=_read_metric(document, "rows"),
            days=_read_metric(document, "days"),
            brier_skill=_read_metric(document, "brier_skill"),
            brier_p_value=_read_metric(document, "brier_p_value"),
        )

    def to_json(self) -> Json:
        """Return the metrics by JSON key."""
        document = {
            "mse": self.mse,
            "rmse": self.rmse,
            "mae": self.mae,
            "mape": self.mape,
            "mae_vs_naive": self.mae_vs_naive,
            "p_value": self.p_value,
            "verdict": self.verdict,
            "direction": self.direction,
            "coverage": self.coverage,
            "pinball": self.pinball,
            "rows": self.rows,
            "days": self.days,
            "brier_skill": self.brier_skill,
            "brier_p_value": self.brier_p_value,
        }
        return to_json_safe(document)


@dataclass(frozen=True)
class RankingSkill:
    """Metrics of a ranking score. An IC is the mean daily correlation of the score with holding-period returns."""

    ic: float
    rank_ic: float
    tradable_ic: float  # without stocks at a price limit
    rank_p_value: float
    rank_verdict: str
    volatility_exposure: float  # an exposure is the mean daily correlation of the score with the style
    size_exposure: float
    industry_exposure: float  # the share of the score's variance that industries explain, beyond chance

    @classmethod
    def from_json(cls, document: Json) -> "RankingSkill":
        """Invert `to_json`."""
        return RankingSkill(
            ic=_read_metric(document, "ic"),
            rank_ic=_read_metric(document, "rank_ic"),
            tradable_ic=_read_metric(document, "tradable_ic"),
            rank_p_value=_read_metric(document, "rank_p_value"),
            rank_verdict=_read_metric(document, "rank_verdict"),
            volatility_exposure=_read_metric(document, "volatility_exposure"),
            size_exposure=_read_metric(document, "size_exposure"),
            industry_exposure=_read_metric(document, "industry_exposure"),
        )

    def to_json(self) -> Json:
        """Return the metrics by JSON key."""
        document = {
            "ic": self.ic,
            "rank_ic": self.rank_ic,
            "tradable_ic": self.tradable_ic,
            "rank_p_value": self.rank_p_value,
            "rank_verdict": self.rank_verdict,
            "volatility_exposure": self.volatility_exposure,
            "size_exposure": self.size_exposure,
            "industry_exposure": self.industry_exposure,
        }
        return to_json_safe(document)


@dataclass(frozen=True)
class DailyErrors:
    """One value for each day: a count, or a mean over that day's symbols."""

    # As shares of the last close.
    error: StoredFloatArray
    naive_error: StoredFloatArray
    pinball: StoredFloatArray
    relative_error: StoredFloatArray  # as a share of the actual price
    price_error: StoredFloatArray
    squared_price_error: StoredFloatArray
    coverage: StoredFloatArray
    row_count: StoredFloatArray  # rows with an outcome
    direction_accuracy: StoredFloatArray
    direction_count: StoredFloatArray  # rows whose forecast and outcome are both nonzero
    brier_score: StoredFloatArray
    up_rate: StoredFloatArray
    probability_count: StoredFloatArray  # rows with a `p_up` and an up-or-down label


@dataclass(frozen=True)
class DailyCorrelations:
    """Each day's correlations of the ranking score with returns and with style exposures."""

    ic: StoredFloatArray
    rank_ic: StoredFloatArray
    tradable_ic: StoredFloatArray
    volatility: StoredFloatArray
    size: StoredFloatArray
    industry: StoredFloatArray


@dataclass(frozen=True)
class EvaluationResult:
    """One model's metrics on one date range. `skill` and `correlations` are None if it ranks no cross-section."""

    errors: PriceErrors
    daily_errors: DailyErrors
    skill: RankingSkill | None
    correlations: DailyCorrelations | None


@dataclass(frozen=True)
class ModelMetrics:
    """One model's row of a command's `scores`."""

    model: str
    run_id: str
    errors: PriceErrors
    skill: RankingSkill | None

    @classmethod
    def from_json(cls, document: Json) -> "ModelMetrics":
        """Invert `to_json`."""
        skill = RankingSkill.from_json(document) if document["rank_verdict"] else None
        return cls(document["model"], document["run_id"], PriceErrors.from_json(document), skill)

    def to_json(self) -> Json:
        """Return one flat object. For a model that does not rank, the ranking keys are null."""
        skill = self.skill or RankingSkill.from_json({})
        return {"model": self.model, "run_id": self.run_id, **self.errors.to_json(), **skill.to_json()}


@dataclass(frozen=True)
class RankingVerdict:
    """The verdict and the main metrics of the model that provides the ranking score."""

    model: str
    verdict: str
    p_value: float
    rank_ic: float
    tradable_ic: float
    volatility_exposure: float
    size_exposure: float
    industry_exposure: float

    @classmethod
    def from_metrics(cls, all_metrics: list[ModelMetrics], model_name: str | None) -> "RankingVerdict | None":
        """Return the verdict on `model_name`, or None if `all_metrics` has no ranking metrics for it."""
        skill = next((metrics.skill for metrics in all_metrics if metrics.model == model_name), None)
        if model_name is None or skill is None:
            return None
        return RankingVerdict(
            model=model_name,
            verdict=skill.rank_verdict,
            p_value=skill.rank_p_value,
            rank_ic=skill.rank_ic,
            tradable_ic=skill.tradable_ic,
            volatility_exposure=skill.volatility_exposure,
            size_exposure=skill.size_exposure,
            industry_exposure=skill.industry_exposure,
        )

    @classmethod
    def from_json(cls, document: Json) -> "RankingVerdict":
        """Invert `to_json`."""
        return RankingVerdict(
            model=_read_metric(document, "model"),
            verdict=_read_metric(document, "verdict"),
            p_value=_read_metric(document, "p_value"),
            rank_ic=_read_metric(document, "rank_ic"),
            tradable_ic=_read_metric(document, "tradable_ic"),
            volatility_exposure=_read_metric(document, "volatility_exposure"),
            size_exposure=_read_metric(document, "size_exposure"),
            industry_exposure=_read_metric(document, "industry_exposure"),
        )

    def to_json(self) -> Json:
        """Return the fields by JSON key."""
        document = {
            "model": self.model,
            "verdict": self.verdict,
            "p_value": self.p_value,
            "rank_ic": self.rank_ic,
            "tradable_ic": self.tradable_ic,
            "volatility_exposure": self.volatility_exposure,
            "size_exposure": self.size_exposure,
            "industry_exposure": self.industry_exposure,
        }
        return to_json_safe(document)

    @property
    def has_skill(self) -> bool:
        """Whether the ranking is significantly better than chance."""
        return self.verdict == "beats-chance"


@dataclass(frozen=True)
class Estimate:
    """A mean, and the half-width of its 95% confidence interval."""

    mean: float
    half_width: float


@dataclass(frozen=True)
class PeriodMetrics:
    """Estimates, by metric name, for one year of a backtest. `year` is `all` for the whole backtest."""

    year: str
    day_count: int
    estimates: dict[str, Estimate]

    @classmethod
    def from_json(cls, document: Json) -> "PeriodMetrics":
        """Invert `to_json`."""
        estimates = {
            name: Estimate(_read_metric(document, name), _read_metric(document, f"{name}_margin"))
            for name in document
            if f"{name}_margin" in document
        }
        return cls(document["year"], document["days"], estimates)

    def to_json(self) -> Json:
        """Return one flat object, with the keys `NAME` and `NAME_margin` for each estimate."""
        document: Json = {"year": self.year, "days": self.day_count}
        for name, estimate in self.estimates.items():
            document[name] = estimate.mean
            document[f"{name}_margin"] = estimate.half_width
        return to_json_safe(document)


@dataclass(frozen=True)
class LiveRecord:
    """The number of published forecasts and, once an on-time forecast has an outcome, their errors at `horizon`."""

    forecast_count: int
    late_count: int
    horizon: int | None = None
    errors: PriceErrors | None = None

    @classmethod
    def from_json(cls, document: Json) -> "LiveRecord":
        """Invert `to_json`."""
        errors = PriceErrors.from_json(document) if document["days"] else None
        return cls(document["forecasts"], document["late"], document.get("horizon"), errors)

    def to_json(self) -> Json:
        """Return one flat object. Without errors, `rows` and `days` are 0 and the other metrics are absent."""
        counts = {"forecasts": self.forecast_count, "late": self.late_count}
        if self.errors is None:
            return {**counts, "rows": 0, "days": 0}
        return {**counts, "horizon": self.horizon, **self.errors.to_json()}
