"""Evaluating a paper's networks beside naive and morrow's default model, on the same test rows."""

from dataclasses import dataclass, replace

import numpy as np

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import join_messages
from morrow.components.domain.settings import CELL_TYPES
from morrow.components.evaluation.model_selection import ModelSelector, combine_models
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.features.stationarity import compute_adf_p_value
from morrow.components.models.catalogue import resolve_candidate_recipes
from morrow.components.models.model import Model
from morrow.components.research.paper import ClaimResult, Paper
from morrow.components.training.candidates import (
    CandidateSet,
    collect_fits,
    collect_refits,
    describe_failure,
    filter_failures,
)
from morrow.components.training.holdout import HoldoutResults, evaluate_on_holdout
from morrow.components.training.jobs import FitOutcome
from morrow.components.training.run_logging import log_candidates, log_model_metrics
from morrow.components.training.session import TrainingSession
from morrow.components.training.training_data import TrainingData

DEFAULT_RECIPES = resolve_candidate_recipes(list(CELL_TYPES), {}, 1)
DEFAULT_NAME = "default"
_DEFAULT_WITH_PEERS_NAME = "default with peers"
RESERVED_NAMES = ("naive", DEFAULT_NAME, _DEFAULT_WITH_PEERS_NAME)  # of the models that every report adds


@dataclass(frozen=True)
class LoggedModels:
    """Models that were evaluated on the test range and logged to MLflow."""

    models: dict[str, Model]
    holdout: HoldoutResults
    metrics: list[ModelMetrics]


@dataclass(frozen=True)
class ClaimEvaluation:
    """The test of a paper's claim, and the ADF p-values of its whole price series and of the first difference."""

    finding: ClaimResult
    claimed_winner: ModelMetrics
    adf_p: float
    differenced_adf_p: float


def _build_selector(fits: list[FitOutcome], training_data: TrainingData) -> ModelSelector:
    return ModelSelector.from_dataset(collect_fits(fits).models, training_data.dataset, training_data.split.valid)


def select_reference_models(fits: list[FitOutcome], training_data: TrainingData) -> list[Model]:
    """Return naive, and the model that `morrow run` would have selected on the last training date."""
    selector = _build_selector(fits, training_data)
    name, _ = selector.select_price_model()
    selected = selector.models[name]
    estimators = {DEFAULT_NAME: selected.estimators[name]}
    default = replace(
        selected, name=DEFAULT_NAME, estimators=estimators, price_estimators=[DEFAULT_NAME], rank_estimators=[]
    )
    return [selector.models["naive"], default]


def select_peer_model(fits: list[FitOutcome], training_data: TrainingData) -> Model:
    """Return the model that `morrow run` would have selected among fits on peers."""
    selector = _build_selector(fits, training_data)
    name, _ = selector.select_price_model()
    return replace(combine_models(selector.models, name, None), name=_DEFAULT_WITH_PEERS_NAME)


def evaluate_models(
    session: TrainingSession, paper_fits: list[FitOutcome], reference_models: list[Model], refits: list[FitOutcome]
) -> LoggedModels:
    """Evaluate and log the paper's networks and the refitted `reference_models`. Any failed job is an error."""
    outcomes = [*paper_fits, *refits]
    if failures := filter_failures(outcomes):
        raise MorrowError(join_messages(describe_failure(failure.name, failure.reason) for failure in failures))
    paper_models = collect_fits(paper_fits).models if paper_fits else {}
    models = paper_models | collect_refits(reference_models, refits).models
    candidate_set = CandidateSet(models, {}, outcomes)
    holdout = evaluate_on_holdout(candidate_set, session.training_data)
    return LoggedModels(models, holdout, log_candidates(session, candidate_set, holdout))


def evaluate_claim(session: TrainingSession, paper: Paper, logged: LoggedModels) -> ClaimEvaluation:
    """Test the paper's claim, and log the result to the parent run."""
    finding = paper.claim.evaluate_results({name: logged.holdout.compute_result(name) for name in logged.models})
    claimed_winner = next(metrics for metrics in logged.metrics if metrics.model == paper.claim.better)
    prices = session.training_data.dataset.panel.get_column(paper.target)
    claim = ClaimEvaluation(finding, claimed_winner, compute_adf_p_value(prices), compute_adf_p_value(np.diff(prices)))
    log_model_metrics(session.run, claimed_winner)
    session.run.log(
        metrics={"adf_p": claim.adf_p, "adf_p_differenced": claim.differenced_adf_p, "claim_p": finding.p_value}
    )
    return claim
