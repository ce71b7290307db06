"""The flow of `morrow reproduce`."""

from contextlib import AbstractContextManager
from dataclasses import replace

from morrow.components.domain.transfer import Transfer
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.features.validated_data import ValidatedData
from morrow.components.models.model import Model
from morrow.components.reporting.paper_report import ReproductionResult, write_paper_report
from morrow.components.reporting.training_report import log_model_charts
from morrow.components.research import reproduction
from morrow.components.research.paper import Paper
from morrow.components.research.paper_inputs import PaperInputs
from morrow.components.research.reproduction import DEFAULT_RECIPES, LoggedModels
from morrow.components.training.jobs import FitOutcome, create_fit_jobs, create_refit_jobs
from morrow.components.training.session import TrainingSession
from morrow.flows import artifacts, stages
from morrow.flows.runtime import define_flow, open_flow_context
from morrow.flows.training.tasks import fit_model_groups, fit_models


def _open_paper_session(
    inputs: PaperInputs, paper: Paper, data: ValidatedData, device: str, title: str
) -> AbstractContextManager[TrainingSession]:
    data = replace(data, panel=inputs.panel)
    training_data = stages.build_experiment_data(inputs.context, data, paper.build_data_split(inputs.panel))
    return stages.open_session(inputs.context, data, training_data, device, "reproduce", title)


def _refit_and_evaluate(session: TrainingSession, paper_fits: list[FitOutcome], models: list[Model]) -> LoggedModels:
    split = session.training_data.split
    refits = fit_models(session, create_refit_jobs(models, split, split.valid.last))
    logged = reproduction.evaluate_models(session, paper_fits, models, refits)
    log_model_charts(session, logged.models, logged.holdout, logged.metrics)
    return logged


def _evaluate_with_peers(name: str, inputs: PaperInputs, paper: Paper, device: str) -> list[ModelMetrics]:
    """Return the metrics of the default model trained on peers; an empty list if there are no usable peers."""
    if inputs.ingestion_with_peers is None:
        return []
    data = stages.validate_bars(inputs.context, inputs.ingestion_with_peers)
    if not data.peer_group:
        return []
    with _open_paper_session(inputs, paper, data, device, f"reproduce {name} with peers") as session:
        fits = fit_models(session, create_fit_jobs(DEFAULT_RECIPES, session.training_data.split))
        return _refit_and_evaluate(session, [], [reproduction.select_peer_model(fits, session.training_data)]).metrics


@define_flow("morrow-reproduce", "{name}")
def run_reproduction(name: str, paper: Paper, paper_inputs: Transfer[PaperInputs], device: str) -> ReproductionResult:
    """Train the paper's recipes and morrow's default, and test the paper's claim."""
    inputs = paper_inputs.take()
    context = inputs.context
    with open_flow_context(context.settings):
        peer_metrics = _evaluate_with_peers(name, inputs, paper, device)
        data = stages.validate_bars(context, inputs.ingestion)
        with _open_paper_session(inputs, paper, data, device, f"reproduce {name}, seed {data.config.seed}") as session:
            training_data = session.training_data
            job_groups = [create_fit_jobs(recipes, training_data.split) for recipes in (paper.recipes, DEFAULT_RECIPES)]
            paper_fits, default_fits = fit_model_groups(session, job_groups)
            reference_models = reproduction.select_reference_models(default_fits, training_data)
            logged = _refit_and_evaluate(session, paper_fits, reference_models)
            claim = reproduction.evaluate_claim(session, paper, logged)
            result = write_paper_report(session, paper, logged, claim, peer_metrics)
        artifacts.create_reproduction_artifact(context.workspace, result, session.run.id)
        return result
