"""The flow of `morrow tune`."""

import time
from dataclasses import replace

from morrow.components.domain.transfer import Transfer
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.study_files import FileBars
from morrow.components.reporting.forecast_report import RunResult
from morrow.components.research.tuning import TRIALS_PER_ROUND, HyperparameterSearch
from morrow.components.research.tuning_result import TuningResult
from morrow.components.training.session import TrainingSession
from morrow.flows import stages
from morrow.flows.daily import run_daily_pipeline
from morrow.flows.runtime import define_flow, get_flow_context, open_flow_context
from morrow.flows.training.tasks import fit_models


def _run_trials(session: TrainingSession, trial_count: int, minutes: float) -> TuningResult:
    search = HyperparameterSearch(session)
    deadline = time.monotonic() + 60 * minutes
    for finished_count in range(search.resumed_trial_count, trial_count, TRIALS_PER_ROUND):
        get_flow_context().report_progress("trials", finished_count, trial_count)
        screening_jobs = search.create_screening_jobs(min(TRIALS_PER_ROUND, trial_count - finished_count))
        screening_fits = fit_models(session, screening_jobs)
        full_jobs = search.prune_trials(screening_fits, is_past_deadline=time.monotonic() > deadline)
        search.complete_trials(fit_models(session, full_jobs))
        if time.monotonic() > deadline:
            break
    return search.save_best_recipe()


def _search_recipes(parameters: RunParameters, files: Transfer[FileBars], trials: int, minutes: float) -> TuningResult:
    context = parameters.create_context()
    ingestion = stages.ingest_bars(context, parameters, files)
    data = stages.validate_bars(context, ingestion, needs_current_peers=True)
    training_data = stages.build_experiment_data(context, data)
    with stages.open_session(context, data, training_data, parameters.device, "tune", f"tune {data.as_of}") as session:
        return _run_trials(session, trials, minutes)


@define_flow("morrow-tune", "{parameters.name} {parameters.run_date}")
def run_tuning(parameters: RunParameters, files: Transfer[FileBars], trials: int, minutes: float) -> RunResult:
    """Search until `trials` have ended or `minutes` have passed, then run the study with the best recipe added."""
    with open_flow_context(parameters.create_context().settings):
        tuning = _search_recipes(parameters, files, trials, minutes)
        return replace(run_daily_pipeline(parameters), tuning=tuning)
