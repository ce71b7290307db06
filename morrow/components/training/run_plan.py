"""Deciding whether a daily run must train, and recording what it trained."""

import logging
from dataclasses import dataclass, field, replace

from morrow.components.domain.bars import to_day
from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.validated_data import ValidatedData
from morrow.components.publishing.forecast_batch import reject_past_date, require_latest_date
from morrow.components.publishing.ledger_writes import backfill_forecasts
from morrow.components.storage.context import CommandContext
from morrow.components.storage.run_state import TrainingRecord
from morrow.components.tracking.registry import ModelRegistry
from morrow.components.training.training_data import resolve_recipes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunPlan:
    """What a daily run has to do.

    Attributes:
        settings_digest: Covers everything except the bars that determines the models.
        training_key: Covers the settings and the bars.
        last_training: The last training with the same settings, if its champion is usable.
    """

    settings_digest: str
    training_key: str
    has_champion: bool
    should_train: bool
    last_training: TrainingRecord | None

    def recover_from(self, error: Exception) -> "TrainingOutcome":
        """Let the current champion forecast although training raised `error`. Without one, or for bad input, raise."""
        if not self.has_champion or isinstance(error, InvalidInputError):
            raise error
        failure = Message("Training failed, so the current champion forecasts unchanged. {error}", error=error)
        return TrainingOutcome(self.last_training, failure)


@dataclass(frozen=True)
class TrainingOutcome:
    """The training that the forecasts rest on, and the failure message and checks of any in the current run."""

    record: TrainingRecord | None
    failure: str | None = None
    checks: list[CheckResult] = field(default_factory=list)


def _compute_settings_digest(context: CommandContext, data: ValidatedData) -> str:
    """The digest is stored. Options that were added later count only when set, so that it stays valid."""
    config = data.config
    values = config.model_dump(include={"target", "horizons", "seed", "extras", "valid_from", "test_from", "members"})
    values |= config.model_dump(include={"hold", "trade_at", "neutral"}, exclude_defaults=True)
    if data.peer_group:
        values["peers"] = data.peer_group
    recipe_identities = {name: recipe.identity for name, recipe in resolve_recipes(context, data).items()}
    return compute_digest(values, data.state.symbols, recipe_identities)


def plan_run(context: CommandContext, data: ValidatedData) -> RunPlan:
    """Record alias changes made in MLflow, backfill the forecasts of missed days, and decide whether to train."""
    registry = ModelRegistry(context.workspace, data.name, context.now)
    registry.record_external_alias_change()
    champion = registry.find_usable_champion()
    if champion:
        reject_past_date(champion, data.as_of, data.name)
    require_latest_date(context, data)
    backfill_forecasts(context, data, registry.load_state())

    settings_digest = _compute_settings_digest(context, data)
    training_key = compute_digest(settings_digest, data.fingerprints.all_bars)
    run_state = context.studies.load_run_state(data.name)
    last_training = run_state.last_training
    if not champion or not last_training or last_training.settings_digest != settings_digest:
        return RunPlan(settings_digest, training_key, bool(champion), should_train=True, last_training=None)

    context.studies.save_state(data.state)  # changed settings are saved later, once they have proved valid
    is_unchanged = run_state.training_key == training_key
    if is_unchanged:
        log.info("%s: nothing new since the run as of %s.", data.name, data.as_of)
    days_since_training = (data.panel.dates > to_day(last_training.as_of)).sum()
    should_train = not is_unchanged and not 0 < days_since_training < data.config.train_every
    return RunPlan(settings_digest, training_key, True, should_train, last_training)


def record_training_outcome(context: CommandContext, study: str, plan: RunPlan, outcome: TrainingOutcome) -> None:
    """Save the outcome in the run state. After a failure the key is omitted, so that the next run trains again."""
    run_state = context.studies.load_run_state(study)
    training_key = None if outcome.failure else plan.training_key
    context.studies.save_run_state(study, replace(run_state, training_key=training_key, last_training=outcome.record))
