"""Looking up the champions of studies, for the commands that only read."""

from collections.abc import Callable
from typing import TypeVar

from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.options import create_context
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import ModelVersion, RegistryState, load_registry_state

T = TypeVar("T")
_MAX_STUDIES_IN_ERROR = 5


def sync_registry(context: CommandContext, state: StudyState) -> RegistryState:
    """Return the study's registry state, after recording and publishing any alias change that was made in MLflow."""
    if load_registry_state(context.workspace, state.name).is_alias_changed_externally:
        from morrow.api.champion_change import apply_champion_change  # imports MLflow and Great Expectations

        unfiltered_context = create_context(context.workspace.root, language=context.language)
        apply_champion_change(unfiltered_context, state, lambda _: None)
    return load_registry_state(context.workspace, state.name)


def build_no_champion_error(study_names: list[str]) -> InvalidInputError:
    """Return the error for a command that needs a champion when none of `study_names` has one."""
    return InvalidInputError(
        Message(
            "{study} has no champion. Train one with `morrow run`, or `morrow promote VERSION`.",
            study=", ".join(study_names[:_MAX_STUDIES_IN_ERROR]),
        )
    )


def map_champions(
    context: CommandContext,
    study: str | None,
    load_result: Callable[[CommandContext, StudyState, RegistryState, ModelVersion], T],
) -> T | BatchResult[T]:
    """Call `load_result` for each study that `study` selects and that has a champion. None selects all studies."""
    states, load_errors = context.studies.find_forecasting_studies(study)
    batch = BatchResult[T](errors=dict(load_errors))
    for state in states:
        try:
            registry_state = sync_registry(context, state)
            if registry_state.champion:
                batch.add_outcome(state.name, load_result(context, state, registry_state, registry_state.champion))
        except MorrowError as error:
            batch.add_outcome(state.name, error)
    if not batch.errors and not batch.results:
        raise build_no_champion_error([state.name for state in states])
    return batch.unwrap_or_raise()
