"""The daily pipelines of several studies. One study's failure does not stop the others."""

import logging
from typing import Any, NamedTuple

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import ThreadPoolTaskRunner

from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError, MorrowError
from morrow.components.domain.transfer import Transfer
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.study_files import FileBars
from morrow.components.ingestion.study_ingestion import IngestionResult, split_by_symbol
from morrow.components.reporting.forecast_report import RunResult
from morrow.flows.daily import run_daily_pipeline
from morrow.flows.runtime import define_flow, open_flow_context
from morrow.flows.stages import ingest_bars

log = logging.getLogger(__name__)
_MAX_CONCURRENT_STUDIES_ON_POOLS = 4  # each holds its features in this process's memory
RunOutcome = RunResult | BaseException


class _IngestedStudy(NamedTuple):
    parameters: RunParameters
    ingestion: IngestionResult
    requested_name: str  # the parent's name, for a study that `each` created


@task(name="daily run", task_run_name="daily run", cache_policy=NO_CACHE, persist_result=False)
def _run_study(parameters: RunParameters, ingested: Transfer[IngestionResult]) -> RunResult:
    return run_daily_pipeline(parameters, ingested=ingested)


@define_flow("morrow-side-by-side", "concurrent studies")
def _run_concurrently(runs: list[RunParameters], ingested: list[Transfer[IngestionResult]]) -> list[RunOutcome]:
    return list(_run_study.map(runs, ingested).result(raise_on_failure=False))


def _select_independent_studies(studies: list[_IngestedStudy]) -> list[_IngestedStudy]:
    """Studies with the same peers share their fits, so only the first of them can run concurrently with others."""
    first_by_training: dict[object, _IngestedStudy] = {}
    for index, study in enumerate(studies):
        first_by_training.setdefault(study.ingestion.config.peer_group if study.ingestion.peers else index, study)
    return list(first_by_training.values())


def _run_pipelines(studies: list[_IngestedStudy], max_concurrency: int) -> dict[str, RunOutcome]:
    outcomes: dict[str, RunOutcome] = {}
    independent_studies = _select_independent_studies(studies)
    if max_concurrency > 1 and len(independent_studies) > 1:
        task_runner: Any = ThreadPoolTaskRunner(max_workers=max_concurrency)
        runs = [study.parameters for study in independent_studies]
        ingested = [Transfer(study.ingestion) for study in independent_studies]
        concurrent_outcomes = _run_concurrently.with_options(task_runner=task_runner)(runs, ingested)
        outcomes.update(zip([parameters.name for parameters in runs], concurrent_outcomes))
    for study in studies:
        if study.parameters.name not in outcomes:
            state = _run_study(study.parameters, Transfer(study.ingestion), return_state=True)
            outcomes[study.parameters.name] = state.result(raise_on_failure=False)
    return outcomes


def run_studies(runs: list[RunParameters], files: Transfer[FileBars] | None = None) -> BatchResult[RunResult]:
    """Run the studies within the current flow. All are ingested first, so that late bars are detected early.

    `files` can be given only with a single run.
    """
    batch = BatchResult[RunResult](is_list=len(runs) > 1)
    context = runs[0].create_context()
    with open_flow_context(context.settings) as flow_context:
        studies = []
        for parameters in runs:
            try:
                ingestion = ingest_bars(context, parameters, files)
            except MorrowError as error:
                batch.add_outcome(parameters.name, error)
                continue
            children = [ingestion]
            if ingestion.config.each:
                batch.is_list |= not parameters.child_name
                children = split_by_symbol(context, ingestion, parameters.child_name)
            for child in children:
                child_parameters = parameters.model_copy(update={"name": child.state.name, "overrides": {}})
                studies.append(_IngestedStudy(child_parameters, child, parameters.name))

        max_concurrency = flow_context.cluster.thread_count if flow_context.cluster else 1
        if context.settings.work_pools:
            max_concurrency = _MAX_CONCURRENT_STUDIES_ON_POOLS
        outcomes = _run_pipelines(studies, max_concurrency)
        for study in studies:
            name = study.parameters.name
            outcome = outcomes[name]
            # The schedule retries late studies by name, and knows only the parent of those that `each` creates.
            batch.add_outcome(study.requested_name if isinstance(outcome, DataNotReadyError) else name, outcome)
            if isinstance(outcome, RunResult):
                forecasts = outcome.report.batch
                log.info("%s as of %s: %s", name, forecasts.as_of, forecasts.champion.tags["verdict"])
            elif len(runs) == 1 and isinstance(outcome, InvalidInputError):  # a symbol of `each` has too little history
                batch.non_fatal_errors.add(name)
    return batch


@define_flow("morrow-studies", "{title}")
def run_study_batch(
    title: str,
    runs: list[RunParameters],
    load_errors: Transfer[dict[str, BaseException]],
    files: Transfer[FileBars] | None = None,
) -> RunResult | BatchResult[RunResult]:
    """Run several studies. `load_errors` has the errors of the studies whose file could not be read."""
    batch = run_studies(runs, files)
    batch.errors |= load_errors.take()
    return batch.unwrap_or_raise()
