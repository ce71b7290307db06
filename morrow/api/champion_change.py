"""Changing a study's champion outside the daily run, and publishing the new champion's forecasts."""

from collections.abc import Callable

from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.study_ingestion import describe_stored_study
from morrow.components.publishing.forecast_batch import generate_forecasts
from morrow.components.publishing.ledger_writes import backfill_forecasts
from morrow.components.reporting.publication import publish_batch
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry import ModelRegistry
from morrow.components.tracking.registry_state import RegistryState
from morrow.expectations.bar_validation import build_validated_data, check_study
from morrow.expectations.suite_runner import raise_on_failure
from morrow.expectations.suites import check_forecasts


def _publish_forecasts(context: CommandContext, state: StudyState, previous_registry_state: RegistryState) -> None:
    """Backfill missed days with the previous aliases, then publish the current champion's forecasts."""
    data = build_validated_data(check_study(context, describe_stored_study(context, state)))
    backfill_forecasts(context, data, previous_registry_state)
    batch = generate_forecasts(context, data)
    forecast_checks = raise_on_failure(check_forecasts(batch.forecasts))
    publish_batch(context, data, batch, [*data.checks, *forecast_checks])


def apply_champion_change(
    context: CommandContext, state: StudyState, update_aliases: Callable[[ModelRegistry], object]
) -> None:
    """Record any alias change made in MLflow, call `update_aliases`, and update the page, the CSV and the ledger."""
    with context.acquire_write_lock():
        registry = ModelRegistry(context.workspace, state.name, context.now)
        registry.record_external_alias_change()
        previous_registry_state = registry.load_state()
        update_aliases(registry)
        if not registry.load_state().champion:
            return
        try:
            _publish_forecasts(context, state, previous_registry_state)
        except MorrowError as error:
            message = Message(
                "The champion has changed, but the page and the CSV were not updated. {error}", error=error
            )
            raise type(error)(message) from None
