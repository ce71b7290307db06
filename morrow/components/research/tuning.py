"""Hyperparameter search with Optuna. It never reads the test range."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe
from morrow.components.evaluation.model_selection import ModelSelector
from morrow.components.models.catalogue import resolve_candidate_recipes
from morrow.components.models.model import TUNED_PREFIX
from morrow.components.models.ranking import compute_penalized_ic
from morrow.components.research.tuning_result import TuningResult
from morrow.components.tracking.registry_state import load_registry_state
from morrow.components.tracking.runs import RunTiming
from morrow.components.training.jobs import (
    FitFailure,
    FitJob,
    FitOutcome,
    FitResult,
    JobOptions,
    create_fit_jobs,
    fit_model,
)
from morrow.components.training.session import TrainingSession

log = logging.getLogger(__name__)
TRIALS_PER_ROUND = 4  # independent of the number of workers, so that a cluster does not change the search
_SCREENING_EPOCHS = 2  # after these, a trial that is worse than the median is pruned


@dataclass
class _Trial:
    optuna_trial: optuna.Trial
    recipe: Recipe
    screening_loss: float = np.nan

    @property
    def name(self) -> str:
        return f"trial {self.optuna_trial.number}"


def _build_recipe(parameters: Json, networks: dict[str, Recipe]) -> Recipe:
    """`parameters["model"]` is a key of `networks`."""
    architecture = networks[parameters["model"]].model_dump(include={"model", "module", "source"})
    return Recipe(**parameters | architecture)


def _suggest_recipe(trial: optuna.Trial, networks: dict[str, Recipe]) -> Recipe:
    parameters = {
        "model": trial.suggest_categorical("model", sorted(networks)),
        "hidden": trial.suggest_categorical("hidden", [8, 16, 32, 64, 96]),
        "layers": trial.suggest_int("layers", 1, 2),
        "input_dropout": trial.suggest_float("input_dropout", 0, 0.4, step=0.05),
        "learning_rate": trial.suggest_float("learning_rate", 5e-4, 1e-2, log=True),
        "weight_decay": trial.suggest_float("weight_decay", 0.03, 3, log=True),
    }
    return _build_recipe(parameters, networks)


def _open_optuna_study(session: TrainingSession, networks: dict[str, Recipe]) -> optuna.Study:
    """Create the search, or resume the one with the same bars and settings."""
    training_data = session.training_data
    seed = session.job_options.seed
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    path = session.context.workspace.get_path("tuning", session.data.name, ".journal")
    path.parent.mkdir(exist_ok=True)
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)  # stale, because this process holds the write lock
    network_names = sorted(recipe.identity if recipe.module else name for name, recipe in networks.items())
    fingerprint = training_data.compute_fingerprint(training_data.as_of)
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(path))),
        study_name=f"{fingerprint} {training_data.split.valid} {network_names} {seed}",
        load_if_exists=True,
        pruner=optuna.pruners.MedianPruner(TRIALS_PER_ROUND),
    )
    study.sampler = optuna.samplers.TPESampler(seed=(seed + len(study.trials)) % 2**32)
    for interrupted_trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(interrupted_trial.number, state=TrialState.FAIL)
    return study


class HyperparameterSearch:
    """A round calls `create_screening_jobs`, `prune_trials` and `complete_trials`, each with the last jobs' fits."""

    def __init__(self, session: TrainingSession) -> None:
        self._session = session
        self._dataset = session.training_data.dataset
        self._split = session.training_data.split
        recipes = resolve_candidate_recipes(session.data.config.models, session.context.recipes, 1)
        self._networks = {
            name if recipe.module else recipe.model: recipe for name, recipe in recipes.items() if recipe.is_network
        }
        if not self._networks:
            raise InvalidInputError(Message("There is nothing to tune: the study's models include no network."))
        session.context.studies.save_state(session.data.state)
        self._study = _open_optuna_study(session, self._networks)
        (naive_job,) = create_fit_jobs({"naive": Recipe(model="naive")}, self._split)
        self._naive = fit_model(naive_job, self._dataset, JobOptions(horizons=[1], seed=0, device="cpu"))
        self._active_trials: list[_Trial] = []
        self.resumed_trial_count = self._count_trials(TrialState.COMPLETE, TrialState.PRUNED)

    def _count_trials(self, *states: TrialState) -> int:
        return len(self._study.get_trials(deepcopy=False, states=states))

    def _compute_objective(self, fit: FitOutcome) -> float:
        """Return the validation pinball loss relative to naive's, less the penalized IC if the model ranks."""
        if isinstance(fit, FitFailure):  # for example, training diverged
            log.warning("A trial failed: %s", fit.reason)
            return np.nan
        selector = ModelSelector.from_dataset(
            {"trial": fit.model, "naive": self._naive}, self._dataset, self._split.valid
        )
        penalized_ic = compute_penalized_ic(selector.daily_ic.get("trial", np.empty(0)))
        return selector.pinball_losses["trial"] / selector.pinball_losses["naive"] - penalized_ic

    def _close_trial(self, trial: _Trial, fit: FitOutcome, objective: float, state: TrialState) -> None:
        timing = RunTiming(fit.timing.start_time, fit.timing.duration_seconds) if isinstance(fit, FitResult) else None
        parameters = trial.optuna_trial.params
        is_pruned = state is TrialState.PRUNED
        with self._session.open_child_run(f"{trial.name}: {parameters['model']}", "trial", timing) as run:
            run.log(parameters, {"first_look": trial.screening_loss, "objective": objective}, {"pruned": is_pruned})
            self._study.tell(trial.optuna_trial, objective if state is TrialState.COMPLETE else None, state)
        log.info("Trial %d: %s", trial.optuna_trial.number, "pruned" if is_pruned else f"{objective:.4f}")

    def create_screening_jobs(self, trial_count: int) -> list[FitJob]:
        """Start `trial_count` trials, and return a short training job for each."""
        self._active_trials = []
        recipes = {}
        for _ in range(trial_count):
            optuna_trial = self._study.ask()
            trial = _Trial(optuna_trial, _suggest_recipe(optuna_trial, self._networks))
            self._active_trials.append(trial)
            recipes[trial.name] = trial.recipe.model_copy(update={"epochs": _SCREENING_EPOCHS})
        return create_fit_jobs(recipes, self._split)

    def prune_trials(self, screening_fits: list[FitOutcome], is_past_deadline: bool) -> list[FitJob]:
        """Return a full job for each trial that is not pruned. Past the deadline, one runs if none has completed."""
        remaining_trials: list[_Trial] = []
        for trial, fit in zip(self._active_trials, screening_fits):
            trial.screening_loss = self._compute_objective(fit)
            trial.optuna_trial.report(trial.screening_loss, _SCREENING_EPOCHS)
            if trial.optuna_trial.should_prune():
                self._close_trial(trial, fit, np.nan, TrialState.PRUNED)
            elif is_past_deadline and (remaining_trials or self._count_trials(TrialState.COMPLETE)):
                self._study.tell(trial.optuna_trial, state=TrialState.FAIL)
            else:
                remaining_trials.append(trial)
        self._active_trials = remaining_trials
        return create_fit_jobs({trial.name: trial.recipe for trial in remaining_trials}, self._split)

    def complete_trials(self, fits: list[FitOutcome]) -> None:
        """Report the objective of each fully trained trial to Optuna and MLflow."""
        for trial, fit in zip(self._active_trials, fits):
            objective = self._compute_objective(fit)
            self._close_trial(trial, fit, objective, TrialState.FAIL if np.isnan(objective) else TrialState.COMPLETE)

    def save_best_recipe(self) -> TuningResult:
        """Add the best recipe to the study's candidates as its next challenger. Unused tuned recipes are dropped."""
        if not self._count_trials(TrialState.COMPLETE):
            raise MorrowError(Message("No trial could be trained."))
        context = self._session.context
        state = self._session.data.state
        best_trial = self._study.best_trial
        self._session.run.log(best_trial.params, {"objective": best_trial.value})
        recipe = _build_recipe(best_trial.params, self._networks)
        name = TUNED_PREFIX + recipe.identity
        deployed_versions = load_registry_state(context.workspace, state.name).aliases.values()
        deployed_names = {model for version in deployed_versions for model in (version.model, version.ranker)}
        recipes = {key: tuned for key, tuned in state.tuned_recipes.items() if key in deployed_names} | {name: recipe}
        pending_challenger = None if name in deployed_names else name
        context.studies.save_state(replace(state, tuned_recipes=recipes, pending_challenger=pending_challenger))
        return TuningResult(
            recipe_name=name,
            parameters=best_trial.params,
            objective=self._study.best_value,
            run_id=self._session.run.id,
            trial_count=self._count_trials(TrialState.COMPLETE, TrialState.PRUNED),
            pruned_count=self._count_trials(TrialState.PRUNED),
            resumed_trial_count=self.resumed_trial_count,
        )
