"""Evaluating the folds of a walk-forward backtest as one test range.

As in daily runs, the first validation range selects the recipe, and later folds refit it.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import EXTERNAL_SCORES
from morrow.components.evaluation.blending import apply_blend_weights, select_blend_weights
from morrow.components.evaluation.evaluator import Evaluator
from morrow.components.evaluation.model_selection import ModelSelector
from morrow.components.evaluation.results import EvaluationResult, ModelMetrics
from morrow.components.features.dataset import Dataset
from morrow.components.features.spans import DataSplit, DateRange
from morrow.components.market.securities import Securities
from morrow.components.models.forecasting import build_price_table
from morrow.components.models.model import Model
from morrow.components.models.prediction import Prediction, Predictor, predict_models
from morrow.components.research.walk_forward import concat_fold_predictions
from morrow.components.training.candidates import CandidateSet
from morrow.components.training.holdout import HoldoutResults, evaluate_predictions
from morrow.components.training.run_logging import log_candidates
from morrow.components.training.session import TrainingSession


@dataclass(frozen=True)
class Fold:
    """The models of one fold: fitted on its training range, and refitted through its validation range."""

    split: DataSplit
    fitted: CandidateSet
    refitted: CandidateSet


@dataclass(frozen=True)
class BacktestEvaluation:
    """The forecasts of a backtest and their accuracy.

    Attributes:
        refit_every: Trading days between refits; None for a single fit.
        candidates: The last fold's refits of the models that never failed.
        price_model, rank_model: The selected models' names.
        prediction, result: The price of `price_model` with the score of `rank_model`.
    """

    refit_every: int | None
    first_fold: Fold
    last_fold: Fold
    candidates: CandidateSet
    evaluator: Evaluator
    holdout: HoldoutResults
    metrics: list[ModelMetrics]
    price_model: str
    rank_model: str | None
    selection_reason: str
    prediction: Prediction
    result: EvaluationResult

    @property
    def price_metrics(self) -> ModelMetrics:
        """The test metrics of `price_model`."""
        return next(metrics for metrics in self.metrics if metrics.model == self.price_model)

    @property
    def evaluated_scores(self) -> np.ndarray:
        """The score of each of the evaluator's rows."""
        assert self.prediction.scores is not None
        return self.prediction.scores[self.evaluator.is_evaluated]

    def build_forecast_table(self, horizons: list[int], securities: Securities) -> pd.DataFrame:
        """Return every forecast of the test range, with each symbol's name."""
        forecasts = build_price_table(self.evaluator.dataset, self.evaluator.prediction_rows, self.prediction, horizons)
        forecasts = forecasts.astype({"symbol": "str"})
        names = {symbol: security.name for symbol, security in securities.items()}
        return forecasts.assign(name=forecasts["symbol"].map(names).astype("str"))


def fit_blend_weights(candidates: CandidateSet, dataset: Dataset, validation_range: DateRange) -> list[Model]:
    """Return the candidates, with the ensemble's blend weights fitted on the fold's validation range."""
    predictor = Predictor(dataset, dataset.rows(validation_range))
    weights = select_blend_weights(candidates.models, predictor, validation_range)
    return list(apply_blend_weights(candidates.models, weights).values())


def _collect_complete_candidates(folds: list[Fold]) -> CandidateSet:
    failures: dict[str, str] = {}
    outcomes = []
    for fold in folds:
        failures |= fold.fitted.failures | fold.refitted.failures
        outcomes += [*fold.fitted.outcomes, *fold.refitted.outcomes]
    if "naive" in failures:
        raise MorrowError(Message("Refitting {name} failed: {reason}", name="naive", reason=failures["naive"]))
    models = {name: model for name, model in folds[-1].refitted.models.items() if name not in failures}
    return CandidateSet(models, failures, outcomes)


def _predict_folds(folds: list[Fold], dataset: Dataset, model_names: list[str]) -> dict[str, Prediction]:
    fold_rows = [dataset.rows(fold.split.test) for fold in folds]
    fold_predictions = [predict_models(fold.refitted.models, dataset, rows) for fold, rows in zip(folds, fold_rows)]
    # `pop` frees each fold's arrays as soon as they are concatenated.
    return {
        name: concat_fold_predictions(fold_rows, [predictions.pop(name) for predictions in fold_predictions])
        for name in model_names
    }


def evaluate_folds(session: TrainingSession, folds: list[Fold], refit_every: int | None) -> BacktestEvaluation:
    """Select the models on the first fold's validation range, then evaluate and log all of them on the test range."""
    training_data = session.training_data
    candidates = _collect_complete_candidates(folds)
    first_models = {name: folds[0].fitted.models[name] for name in candidates.models}
    selector = ModelSelector.from_dataset(first_models, training_data.dataset, folds[0].split.valid)
    price_model, selection_reason = selector.select_price_model()
    rank_model = EXTERNAL_SCORES if EXTERNAL_SCORES in candidates.models else selector.select_rank_model()

    predictions = _predict_folds(folds, training_data.test_dataset, list(candidates.models))
    holdout = evaluate_predictions(training_data, predictions)
    rank_result = holdout.compute_result(rank_model or "naive")
    return BacktestEvaluation(
        refit_every=refit_every,
        first_fold=folds[0],
        last_fold=folds[-1],
        candidates=candidates,
        evaluator=training_data.test_evaluator,
        holdout=holdout,
        metrics=log_candidates(session, candidates, holdout, selector, refit_every=refit_every or "never"),
        price_model=price_model,
        rank_model=rank_model,
        selection_reason=selection_reason,
        prediction=predictions[price_model]._replace(scores=predictions[rank_model].scores if rank_model else None),
        result=replace(
            holdout.compute_result(price_model), skill=rank_result.skill, correlations=rank_result.correlations
        ),
    )
