"""Measuring the accuracy of published forecasts, and logging it to MLflow."""

import pandas as pd

from morrow.components.evaluation.monitoring import compute_live_record
from morrow.components.evaluation.results import LiveRecord
from morrow.components.features.panel import Panel
from morrow.components.features.validated_data import ValidatedData
from morrow.components.publishing.stored_bars import load_outcome_panel
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.study_state import StudyState


def measure_live_accuracy(context: CommandContext, state: StudyState, panel: Panel, target: str) -> LiveRecord:
    """Evaluate all published forecasts of `target` against the bars."""
    ledger_rows = Ledger(context.workspace, state.name).read_forecasts(target)
    return compute_live_record(ledger_rows, load_outcome_panel(context, state, ledger_rows, panel), target)


def log_live_accuracy(context: CommandContext, data: ValidatedData, live: LiveRecord, run_id: str | None) -> None:
    """Log `live` to the study's live run. The training run `run_id` also gets it, and the page.

    Runs beyond the `[keep]` setting are then deleted.
    """
    from morrow.components.tracking.registry import ModelRegistry  # imports MLflow, which `status` does not need
    from morrow.components.tracking.runs import Experiment, Run

    experiment = Experiment(context.workspace, data.name)
    metrics = {f"live_{name}": value for name, value in live.to_json().items()}
    if live.errors:
        experiment.ensure_live_run().log(
            metrics=metrics, step=live.errors.days, timestamp=pd.Timestamp(data.as_of).timestamp()
        )
    if run_id:
        Run(experiment.client, run_id).log(metrics=metrics)
        experiment.client.log_artifact(run_id, str(context.studies.get_page_path(data.name)))
    if context.settings.keep.runs:
        ModelRegistry(context.workspace, data.name, context.now).prune_runs(experiment, context.settings.keep.runs)
