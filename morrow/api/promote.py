"""Manual promotion and rollback. Both pin the champion until `promote --auto`, and publish its forecasts at once."""

from collections.abc import Callable

from morrow.api.champion_change import apply_champion_change
from morrow.api.results import StudyStatus
from morrow.api.status import status
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.ingestion.options import Input, create_context
from morrow.components.reporting.notifications import Notifier
from morrow.components.tracking.reasons import ReasonCode, format_reason
from morrow.components.tracking.registry import USER_ACTOR, ModelRegistry
from morrow.components.tracking.registry_state import ModelVersion


def _require_loadable(version: ModelVersion) -> None:
    if load_error := version.find_load_error():
        raise InvalidInputError(
            Message("Version {number} cannot be the champion. {reason}", number=version.number, reason=load_error)
        )


def _apply_manual_change(
    study: str | None, workspace: Input | None, language: str | None, update_aliases: Callable[[ModelRegistry], None]
) -> StudyStatus:
    """Apply `update_aliases` to the study's registered model, publish, and send the promotion notification."""
    context = create_context(workspace, language=language)
    state = context.studies.find_single_study(study)
    notifier = Notifier(context.settings, context.select_language())
    apply_champion_change(context, state, update_aliases)
    result = status(state.name, workspace, language=language)
    assert isinstance(result, StudyStatus)
    title = Message("{study}: version {version} is the champion", study=state.name, version=result.champion.number)
    notifier.send_notification("promotion", title, result.pin_reason or Message("Promotion is automatic."))
    return result


def promote(
    version: int | None = None,
    auto: bool = False,
    reason: str | None = None,
    study: str | None = None,
    workspace: Input | None = None,
    language: str | None = None,
) -> StudyStatus:
    """Pin `version` as the champion or, with `auto`, restore automatic promotion by the daily run."""
    if (version is None) != auto:
        raise InvalidInputError(Message("Give either a VERSION or --auto."))

    def update_aliases(registry: ModelRegistry) -> None:
        if version is None:
            registry.unpin_champion()
            return
        new_champion = registry.get_version(version)
        _require_loadable(new_champion)
        registry.set_champion(new_champion, reason or format_reason(ReasonCode.PROMOTED_MANUALLY), USER_ACTOR)

    return _apply_manual_change(study, workspace, language, update_aliases)


def rollback(
    reason: str | None = None, study: str | None = None, workspace: Input | None = None, language: str | None = None
) -> StudyStatus:
    """Restore the previous champion and pin it."""

    def update_aliases(registry: ModelRegistry) -> None:
        _require_loadable(registry.get_previous_champion())
        registry.restore_previous_champion(reason or format_reason(ReasonCode.ROLLED_BACK))

    return _apply_manual_change(study, workspace, language, update_aliases)
