"""The pipeline's stages as Prefect tasks. Each calls the components, and adds validation and reporting."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.transfer import Transfer
from morrow.components.features.spans import DataSplit
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.study_files import FileBars
from morrow.components.ingestion.study_ingestion import IngestionResult, ingest_study
from morrow.components.publishing import forecast_batch
from morrow.components.publishing.forecast_batch import ForecastBatch
from morrow.components.publishing.idempotency import mark_run_complete
from morrow.components.publishing.monitoring import log_live_accuracy
from morrow.components.reporting.forecast_notification import notify_forecasts, notify_promotion
from morrow.components.reporting.forecast_report import RunResult
from morrow.components.reporting.publication import publish_batch
from morrow.components.reporting.training_report import build_model_card, log_model_charts
from morrow.components.storage.context import CommandContext
from morrow.components.training import candidate_evaluation, promotion_decision, run_plan
from morrow.components.training.candidate_evaluation import CandidateEvaluation
from morrow.components.training.fine_tuning import fine_tune_refits
from morrow.components.training.jobs import FitOutcome, create_fit_jobs, create_refit_jobs
from morrow.components.training.promotion_decision import PromotionDecision
from morrow.components.training.registration import ModelRegistrar
from morrow.components.training.run_logging import log_data_description
from morrow.components.training.run_plan import RunPlan, TrainingOutcome, record_training_outcome
from morrow.components.training.session import TrainingSession, open_training_session
from morrow.components.training.training_data import TrainingData, build_daily_data, build_research_data
from morrow.expectations.bar_validation import build_validated_data, check_study, require_current_peers
from morrow.expectations.suite_runner import raise_on_failure
from morrow.expectations.suites import check_features, check_forecasts
from morrow.flows import artifacts
from morrow.flows.runtime import define_stage
from morrow.flows.training.tasks import fit_models

log = logging.getLogger(__name__)
_MIN_BARS_FOR_GARBAGE_COLLECTION = 1_000_000  # a full collection takes most of a second


@define_stage("ingest")
def ingest_bars(
    context: CommandContext, parameters: RunParameters, files: Transfer[FileBars] | None = None
) -> IngestionResult:
    """Store the new bars of the study and its peers."""
    return ingest_study(context, parameters, files.take() if files else None)


@define_stage("validate")
def validate_bars(
    context: CommandContext, ingestion: IngestionResult, needs_current_peers: bool = False
) -> ValidatedData:
    """Check the bars, show the checks in Prefect, and raise an error if a blocking one failed."""
    validation = check_study(context, ingestion)
    artifacts.create_checks_artifact(ingestion.state.name, validation.result.checks)
    data = build_validated_data(validation)
    if needs_current_peers:
        require_current_peers(validation)
    return data


@define_stage("plan")
def plan_run(context: CommandContext, data: ValidatedData) -> RunPlan:
    """Synchronize with the registry, backfill missed days, and decide whether to train."""
    return run_plan.plan_run(context, data)


@define_stage("build features")
def build_training_data(context: CommandContext, data: ValidatedData) -> TrainingData:
    """Build the features, labels and split of a daily run."""
    return build_daily_data(context, data)


@define_stage("build features")
def build_experiment_data(context: CommandContext, data: ValidatedData, split: DataSplit | None = None) -> TrainingData:
    """Build the features, labels and split of a backtest, a search or a paper."""
    return build_research_data(context, data, split)


@define_stage("validate features")
def _validate_features(training_data: TrainingData) -> list[CheckResult]:
    if training_data.evaluates_only_scores:
        return []
    feature_names = training_data.dataset.feature_names
    return raise_on_failure(
        check_features(feature_names, training_data.training_statistics, training_data.recent_statistics)
    )


@contextmanager
def open_session(
    context: CommandContext, data: ValidatedData, training_data: TrainingData, device: str, command: str, title: str
) -> Iterator[TrainingSession]:
    """Check the features, open the parent MLflow run, and log the description of the data to it."""
    checks = [*data.checks, *_validate_features(training_data)]
    with open_training_session(context, data, training_data, checks, device, command, title) as session:
        log_data_description(session)
        yield session


def fit_candidates(session: TrainingSession) -> list[FitOutcome]:
    """Save the study's settings, which have now proved valid, and fit every recipe as a mapped task."""
    session.context.studies.save_state(session.data.state)
    training_data = session.training_data
    study = session.data.name
    jobs = create_fit_jobs(training_data.recipes, training_data.split)
    uncached_jobs = [job for job in jobs if not session.get_cache_record_path(job).exists()]
    if any(job.is_storable for job in uncached_jobs):
        names = ", ".join(job.name for job in uncached_jobs)
        bar_count = f"{len(training_data.dataset.panel):,}"
        log.info("%s: training %s on %s bars%s.", study, names, bar_count, " of its peers" * training_data.has_peers)
    else:
        log.info("%s: this month's models are trained, and are brought up to date.", study)
    return fit_models(session, jobs)


@define_stage("evaluate")
def evaluate_candidates(session: TrainingSession, fits: list[FitOutcome]) -> CandidateEvaluation:
    """Evaluate the candidates, and log each with its charts."""
    evaluation = candidate_evaluation.evaluate_candidates(session, fits)
    log_model_charts(session, evaluation.candidates.models, evaluation.holdout, evaluation.metrics)
    return evaluation


@define_stage("decide promotion")
def decide_promotion(session: TrainingSession, plan: RunPlan, evaluation: CandidateEvaluation) -> PromotionDecision:
    """Choose the champion and the challenger."""
    return promotion_decision.decide_promotion(session, plan, evaluation)


@define_stage("fine-tune")
def _fine_tune_models(session: TrainingSession, refits: list[FitOutcome]) -> list[FitOutcome]:
    return fine_tune_refits(refits, session.training_data, session.job_options.seed)


def refit_models(session: TrainingSession, decision: PromotionDecision) -> list[FitOutcome]:
    """Refit the chosen models as mapped tasks, and fine-tune them on any days since the refit's end."""
    training_data = session.training_data
    jobs = create_refit_jobs(decision.models, training_data.split, training_data.refit_end_date)
    return _fine_tune_models(session, fit_models(session, jobs, upstream=decision))


@define_stage("register")
def register_models(
    session: TrainingSession,
    plan: RunPlan,
    evaluation: CandidateEvaluation,
    decision: PromotionDecision,
    refits: list[FitOutcome],
) -> TrainingOutcome:
    """Register the refits, set the aliases, and announce a new champion."""
    cards = {model.name: build_model_card(session.training_data, evaluation, model.name) for model in decision.models}
    outcome, new_champion = ModelRegistrar(session, plan, evaluation, decision, cards).register_models(refits)
    if new_champion:
        notify_promotion(session.context, session.data, new_champion, decision.plan.reason)
    return replace(outcome, checks=session.checks)


@define_stage("forecast")
def generate_forecasts(
    context: CommandContext, data: ValidatedData, plan: RunPlan, training: TrainingOutcome
) -> ForecastBatch:
    """Record the training's outcome, and run the champion."""
    record_training_outcome(context, data.name, plan, training)
    if plan.should_train and len(data.panel) > _MIN_BARS_FOR_GARBAGE_COLLECTION:
        gc.collect()  # reference cycles keep the training features in memory
    return forecast_batch.generate_forecasts(context, data)


@define_stage("publish")
def publish_forecasts(
    context: CommandContext, data: ValidatedData, batch: ForecastBatch, training: TrainingOutcome
) -> RunResult:
    """Check and publish the forecasts. If training failed, raise an error that carries the result."""
    checks = [*(training.checks or data.checks), *raise_on_failure(check_forecasts(batch.forecasts))]
    report, live_accuracy = publish_batch(context, data, batch, checks, training.failure)
    record = training.record
    if live_accuracy:
        is_trained_today = record and record.as_of == str(data.as_of) and not training.failure
        log_live_accuracy(context, data, live_accuracy, record.run_id if record and is_trained_today else None)
        notify_forecasts(context, data, report, training.failure)
    result = RunResult(report, len(data.issues), context.studies.get_page_path(data.name))
    artifacts.create_run_artifacts(context.workspace, result, record.run_id if record else batch.champion.run_id)
    if training.failure:
        raise MorrowError(training.failure, result)
    mark_run_complete(context, data, batch)
    return result
