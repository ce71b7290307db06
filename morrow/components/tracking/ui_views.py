"""Saved views for MLflow's UI, whose default view collapses child runs and shows no metrics."""

from typing import Any

from morrow.components.tracking import internals

_DESCRIPTION_TAG = "mlflow.note.content"
_MODEL_METRICS = ("mae_vs_naive", "p_value", "rmse", "coverage", "rank_ic", "tradable_ic", "training_seconds")
_MODEL_COLUMNS = ["tags.`verdict`", *(f"metrics.`{name}`" for name in _MODEL_METRICS)]
_TRIAL_PARAMETERS = ("model", "hidden", "layers", "learning_rate")
_TRIAL_COLUMNS = ["metrics.`objective`", *(f"params.`{name}`" for name in _TRIAL_PARAMETERS)]
_TITLES_BY_COMMAND = {
    "run": "Models of daily runs",
    "backtest": "Backtests",
    "reproduce": "The paper's models",
    "tune": "Trials",
}


def _save_command_view(client: Any, experiment_id: str, command: str) -> None:
    """Store a view, named `command`, of the models or trials that the command trained, newest first."""
    run_type = "trial" if command == "tune" else "model"
    columns = _TRIAL_COLUMNS if command == "tune" else _MODEL_COLUMNS
    command_filter = f"tags.command = '{command}'"
    if client.search_runs([experiment_id], command_filter, max_results=1):
        run_filter = f"{command_filter} and tags.kind = '{run_type}'"
    else:
        run_filter = "tags.kind = 'model'"  # earlier versions stored no command tag
    internals.save_view(client, experiment_id, command, run_filter, columns)


def add_view_link(client: Any, experiment_id: str, command: str) -> None:
    """Store the view of `command` and link it in the experiment's description, unless the link is already there."""
    description = client.get_experiment(experiment_id).tags.get(_DESCRIPTION_TAG, "")
    url = internals.build_view_link(experiment_id, command)
    if url in description:
        return
    _save_command_view(client, experiment_id, command)
    link = f"[{_TITLES_BY_COMMAND[command]}]({url})"
    client.set_experiment_tag(experiment_id, _DESCRIPTION_TAG, f"{description} · {link}" if description else link)


def prepare_start_page(client: Any, experiment_ids: list[str]) -> str:
    """Store the view that the UI should open on, and return its URL path.

    It is that of the study with the latest daily run or, if there is none, of another command's latest run.
    """
    for command in _TITLES_BY_COMMAND:
        runs = client.search_runs(experiment_ids, f"tags.kind = '{command}'", max_results=1)
        if runs:
            experiment_id = runs[0].info.experiment_id
            _save_command_view(client, experiment_id, command)
            return "/" + internals.build_view_link(experiment_id, command)
    return "/"
