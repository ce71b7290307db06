"""Assembles candidate models and selects among them on the validation range. Selection never reads the test range."""

from dataclasses import dataclass, replace

import numpy as np

from morrow.components.domain.arrays import StoredFloatArray
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.evaluation.blending import apply_blend_weights, select_blend_weights
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.results import EvaluationResult
from morrow.components.evaluation.significance import SIGNIFICANCE_LEVEL, DieboldMarianoResult, run_diebold_mariano_test
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DateRange
from morrow.components.models.forecaster import Forecaster, compute_pinball_loss
from morrow.components.models.model import ENSEMBLE, TUNED_PREFIX, Model
from morrow.components.models.prediction import Predictor
from morrow.components.models.ranking import RankingObjective, compute_penalized_ic

_SYMBOL_COUNT_DAYS = 20  # a model records the median number of symbols on this many of its last training days


def wrap_estimator(
    name: str, estimator: Forecaster, dataset: Dataset, train_range: DateRange, horizons: list[int]
) -> Model:
    """Return a model that takes both its price and its ranking score from the fitted `estimator`."""
    panel = dataset.panel
    is_training_date = panel.dates <= train_range.last
    last_date = str(panel.dates[is_training_date][-1])
    symbol_count = int(np.median(panel.cross_section.peer_counts[is_training_date][-_SYMBOL_COUNT_DAYS:]))
    return Model(
        name,
        {name: estimator},
        [name],
        [name],
        dataset.task_spec,
        dataset.feature_names,
        last_date,
        symbol_count,
        horizons,
    )


def add_ensemble(models: dict[str, Model]) -> dict[str, Model]:
    """Add the mean of the untuned recurrent models, if there are at least two and the task is cross-sectional."""
    networks = [model for name, model in models.items() if model.is_recurrent and not name.startswith(TUNED_PREFIX)]
    if len(networks) < 2 or not networks[0].task_spec.is_cross_sectional:
        return models
    estimators = {model.name: model.estimators[model.name] for model in networks}
    ensemble = replace(
        networks[0],
        name=ENSEMBLE,
        estimators=estimators,
        price_estimators=list(estimators),
        rank_estimators=list(estimators),
    )
    return {ENSEMBLE: ensemble} | models


def combine_models(models: dict[str, Model], price_model_name: str, rank_model_name: str | None) -> Model:
    """Return a model with the price forecast of one of `models` and the ranking score of another, or with no score."""
    price_model = models[price_model_name]
    estimators = {name: price_model.estimators[name] for name in price_model.price_estimators}
    if rank_model_name is None:
        return replace(price_model, estimators=estimators, rank_estimators=[], blend_weights={})
    rank_model = models[rank_model_name]
    return replace(
        price_model,
        estimators=estimators | rank_model.estimators,
        rank_estimators=rank_model.rank_estimators,
        blend_weights=rank_model.blend_weights,
    )


@dataclass(frozen=True)
class ValidationMetrics:
    """The ensemble's blend weights, and each candidate's metrics on the validation range by model name."""

    blend_weights: dict[str, float]
    results: dict[str, EvaluationResult]
    daily_ic: dict[str, StoredFloatArray]  # only for models that rank
    pinball_losses: dict[str, float]  # the mean over all horizons


def compute_validation_metrics(
    models: dict[str, Model], dataset: Dataset, validation_range: DateRange
) -> ValidationMetrics:
    """Select the ensemble's blend weights and evaluate all `models` on the same rows."""
    evaluator = Evaluator(dataset, validation_range)
    predictor = Predictor(dataset, evaluator.prediction_rows)
    blend_weights = select_blend_weights(models, predictor, validation_range)
    objective = RankingObjective(dataset, predictor.exposures, validation_range)
    actual_returns = np.expm1(dataset.compute_forward_return_matrix(evaluator.rows, validation_range))
    metrics = ValidationMetrics(blend_weights, results={}, daily_ic={}, pinball_losses={})
    for name, model in apply_blend_weights(models, blend_weights).items():
        prediction = predictor.predict(model)
        metrics.results[name] = evaluator.evaluate_prediction(prediction)
        metrics.pinball_losses[name] = float(
            np.nanmean(compute_pinball_loss(np.expm1(prediction.quantiles), actual_returns))
        )
        if prediction.scores is not None:
            metrics.daily_ic[name] = objective.compute_daily_ic(prediction.scores)
    return metrics


class ModelSelector:
    """Selects the price model and the ranking model from validation metrics. `models` includes the blended ensemble."""

    def __init__(self, models: dict[str, Model], metrics: ValidationMetrics) -> None:
        self.models = apply_blend_weights(models, metrics.blend_weights)
        self.results = metrics.results
        self.daily_ic = metrics.daily_ic
        self.pinball_losses = metrics.pinball_losses

    @classmethod
    def from_dataset(cls, models: dict[str, Model], dataset: Dataset, validation_range: DateRange) -> "ModelSelector":
        """Evaluate `models` on `validation_range` and return their selector."""
        return cls(models, compute_validation_metrics(models, dataset, validation_range))

    def rank_price_models(self) -> list[str]:
        """Return the names of the servable models by ascending pinball loss.

        Models that only rank are omitted: their price forecast, and so their loss, equals that of naive.
        """
        names = [
            name for name, model in self.models.items() if model.is_servable and np.isfinite(self.pinball_losses[name])
        ]
        names = [name for name in names if name == "naive" or self.pinball_losses[name] != self.pinball_losses["naive"]]
        return sorted(names, key=lambda name: self.pinball_losses[name])

    def select_price_model(self) -> tuple[str, str]:
        """Return the name of the selected price model, and the reason.

        It is the best recurrent model, unless that is significantly worse than the best servable baseline. The
        ensemble is preferred to a single network that is not significantly better.
        """
        names = self.rank_price_models()
        network = self._find_first_network(names)
        baseline = next((name for name in names if not self.models[name].is_recurrent), None)
        if baseline is None:
            raise MorrowError(
                Message("The naive forecast has no finite loss on the validation range. Provide a longer history.")
            )
        if network is None:
            return baseline, Message("the lowest pinball loss on validation")
        reason = Message("the recurrent model with the lowest pinball loss on validation")
        if (
            ENSEMBLE in names
            and network != ENSEMBLE
            and self._compare_losses(ENSEMBLE, network).p_value >= SIGNIFICANCE_LEVEL
        ):
            network = ENSEMBLE
            reason = Message("no single network was significantly better on validation")
        comparison = self._compare_losses(network, baseline)
        if comparison.difference > 0 and comparison.p_value < SIGNIFICANCE_LEVEL:
            return baseline, Message(
                "the best network, {network}, was worse on validation (p = {p_value:.3f})",
                network=network,
                p_value=comparison.p_value,
            )
        return network, reason

    def select_rank_model(self) -> str | None:
        """Return the name of the selected ranking model, or None if no servable model ranks.

        It is the ensemble, or else the best network, unless the model with the highest penalized IC is significantly
        better. Small differences on validation are mostly noise, and an average has less variance than its components.
        """
        daily_ic = {
            name: values
            for name, values in self.daily_ic.items()
            if self.models[name].is_servable and np.isfinite(values).any()
        }
        if not daily_ic:
            return None
        names = sorted(daily_ic, key=lambda name: -compute_penalized_ic(daily_ic[name]))
        best_name = names[0]
        network = self._find_first_network([ENSEMBLE, *names] if ENSEMBLE in daily_ic else names)
        if network:
            holding_period = self.models[network].task_spec.holding_period
            if (
                run_diebold_mariano_test(daily_ic[best_name] - daily_ic[network], holding_period).p_value
                >= SIGNIFICANCE_LEVEL
            ):
                return network
        return best_name

    def _find_first_network(self, names: list[str]) -> str | None:
        return next((name for name in names if self.models[name].is_recurrent), None)

    def _compare_losses(self, first_name: str, second_name: str) -> DieboldMarianoResult:
        return run_diebold_mariano_test(
            self.results[first_name].daily_errors.pinball - self.results[second_name].daily_errors.pinball
        )
