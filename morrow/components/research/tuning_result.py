"""The result of a hyperparameter search. It is separate from `tuning`, which imports Optuna and MLflow."""

from dataclasses import dataclass

from morrow.components.domain.bars import Json


@dataclass(frozen=True)
class TuningResult:
    """The best trial. `trial_count` includes the pruned trials and the `resumed_trial_count` of earlier commands."""

    recipe_name: str
    parameters: Json
    objective: float
    run_id: str
    trial_count: int
    pruned_count: int
    resumed_trial_count: int
