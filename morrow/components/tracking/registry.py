"""Writes to the model registry: versions, aliases and the reason for every alias change."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import mlflow
from mlflow.exceptions import MlflowException

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.storage.ledger import AliasChange, Ledger
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking import database
from morrow.components.tracking.naming import resolve_registered_name
from morrow.components.tracking.packaging import ModelPackage
from morrow.components.tracking.reasons import ReasonCode, format_reason, parse_reason
from morrow.components.tracking.registry_state import (
    CHALLENGER,
    CHAMPION,
    EXPECTED_CHAMPION_TAG,
    NO_VERSION,
    PIN_REASON_TAG,
    PREVIOUS,
    ModelVersion,
    RegistryState,
    load_registry_state,
)
from morrow.components.tracking.runs import Experiment, Run, fetch_all_pages
from morrow.components.tracking.version_metadata import fill_missing_metadata, get_model_tags

log = logging.getLogger(__name__)

# Who changed an alias, as the ledger stores it.
_SYSTEM_ACTOR = "morrow"
USER_ACTOR = "person"

# Tags of a version.
_ORIGIN_TAG = "first_champion_because"
_REPLACED_VERSION_TAG = "replaced"

_SAME_RECIPE_CODES = (ReasonCode.REFITTED, ReasonCode.UNPINNED)
_MAX_LISTED_VERSIONS = 20
_default_uri_lock = threading.Lock()


@contextmanager
def _use_default_tracking_uri(uri: str) -> Iterator[None]:
    """Set the process-wide tracking URI temporarily. MLflow resolves a logged model with it, not with the client's."""
    with _default_uri_lock:
        environment_uri = os.environ.get(database.TRACKING_URI_VARIABLE)
        previous_uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(None if previous_uri == environment_uri else previous_uri)
            # `set_tracking_uri` also writes the environment variable.
            if environment_uri is None:
                os.environ.pop(database.TRACKING_URI_VARIABLE, None)
            else:
                os.environ[database.TRACKING_URI_VARIABLE] = environment_uri


def _get_number(version: ModelVersion | None) -> int | None:
    return version.number if version else None


class ModelRegistry:
    """A study's registered model. Alias changes are also recorded in the ledger, with the timestamp `now`."""

    def __init__(self, workspace: Workspace, study: str, now: datetime) -> None:
        self._workspace = workspace
        self._study = study
        self._now = now
        self._client = database.open_client(workspace)
        self._registered_name = resolve_registered_name(workspace, study)

    def load_state(self) -> RegistryState:
        """Read the current aliases and tags."""
        return load_registry_state(self._workspace, self._study)

    def find_usable_champion(self) -> ModelVersion | None:
        """Return the champion, or None if there is none, it cannot be loaded or it was trained on a future date."""
        champion = self.load_state().champion
        if champion is None:
            return None
        if self._is_trained_on_future_date(champion):
            log.warning(
                "%s: the champion was trained on a bar dated %s. It is replaced.", self._study, champion.trained_through
            )
            return None
        load_error = champion.find_load_error()
        if load_error:
            log.warning("%s: the champion is replaced. %s", self._study, load_error)
            return None
        return champion

    def get_version(self, number: int | str | None) -> ModelVersion:
        """Return the version `number`. Raise `InvalidInputError` if it does not exist or morrow cannot use it."""
        mlflow_versions = self._search_versions()
        for mlflow_version in mlflow_versions:
            if str(mlflow_version.version) == str(number):
                return fill_missing_metadata(
                    ModelVersion.from_mlflow(mlflow_version, self._client), self._registered_name
                )
        existing_numbers = sorted(int(mlflow_version.version) for mlflow_version in mlflow_versions)
        raise InvalidInputError(
            Message(
                "{study} has no version {number}. Its newest are: {numbers}.",
                study=self._study,
                number=number,
                numbers=", ".join(map(str, existing_numbers[-_MAX_LISTED_VERSIONS:])) or Message("none"),
            )
        )

    def get_previous_champion(self) -> ModelVersion:
        """Return the version that a rollback would restore. Raise `InvalidInputError` if there is none."""
        previous_champion = self.load_state().aliases.get(PREVIOUS)
        if previous_champion is None:
            raise InvalidInputError(
                Message(
                    "{study} has no earlier champion to roll back to. Select a version with `morrow promote VERSION`.",
                    study=self._study,
                )
            )
        return previous_champion

    def register_version(self, package: ModelPackage, run: Run, tags: dict[str, str], description: str) -> ModelVersion:
        """Log `package` to `run` and register it as a new version.

        `tags["key"]` is an idempotency key: a loadable version that has it is returned instead, so that a run that is
        repeated after a crash registers nothing twice.
        """
        for mlflow_version in self._search_versions(f" AND tags.key = '{tags['key']}'"):
            existing_version = ModelVersion.from_mlflow(mlflow_version, self._client)
            if not existing_version.find_load_error():
                return existing_version
        self._ensure_registered_model()
        model_tags = get_model_tags(package.model)
        model_id = run.log_model(package, f"{package.model.name} refitted", model_tags)
        with _use_default_tracking_uri(self._client.tracking_uri):
            mlflow_version = self._client.create_model_version(
                self._registered_name,
                f"models:/{model_id}",
                run.id,
                model_tags | tags,
                description=description,
                model_id=model_id,
            )
        return ModelVersion.from_mlflow(mlflow_version, self._client)

    def set_alias(self, alias: str, version: ModelVersion | None, reason: str, actor: str = _SYSTEM_ACTOR) -> None:
        """Set `alias` to `version`, or delete it if `version` is None. Nothing is recorded if it does not change."""
        if _get_number(self.load_state().aliases.get(alias)) == _get_number(version):
            return
        if version:
            self._set_version_tag(version, f"{alias}_because", reason)
            self._client.set_registered_model_alias(self._registered_name, alias, version.number)
        else:
            self._client.delete_registered_model_alias(self._registered_name, alias)
        self._record_alias_change(alias, version, actor, reason)

    def set_champion(self, version: ModelVersion, reason: str, actor: str = _SYSTEM_ACTOR) -> None:
        """Make `version` the champion and update the other aliases. If `actor` is `USER_ACTOR`, it is also pinned."""
        self._update_related_aliases(self.load_state().champion, version, actor)
        self._set_champion_alias(version, reason, actor)
        self._set_origin_tag(version)

    def restore_previous_champion(self, reason: str) -> None:
        """Restore and pin the previous champion. Each call goes one champion further back."""
        restored_champion = self.get_previous_champion()
        self._set_champion_alias(restored_champion, reason, USER_ACTOR)
        predecessor = self._find_version(restored_champion.tags.get(_REPLACED_VERSION_TAG))
        predecessor_reason = format_reason(ReasonCode.PRECEDING_CHAMPION, number=restored_champion.number)
        self.set_alias(PREVIOUS, predecessor, predecessor_reason, USER_ACTOR)

    def unpin_champion(self) -> None:
        """Unpin the champion, so that daily runs promote models again."""
        champion = self.load_state().champion
        if champion:
            self._set_model_tag(EXPECTED_CHAMPION_TAG, champion.number)
            self._set_model_tag(PIN_REASON_TAG, "")
            self._record_alias_change(CHAMPION, champion, USER_ACTOR, format_reason(ReasonCode.UNPINNED))

    def record_external_alias_change(self) -> None:
        """Treat a change of the champion alias outside morrow like `morrow promote`. Revert it if it is unusable."""
        state = self.load_state()
        if not state.is_alias_changed_externally:
            return
        if CHAMPION in state.alias_errors:
            self._restore_champion(state)
        elif state.champion is None:
            self._record_champion_removal(USER_ACTOR, format_reason(ReasonCode.REMOVED_IN_MLFLOW))
        else:
            reason = format_reason(ReasonCode.MOVED_IN_MLFLOW)
            self._update_related_aliases(self._find_last_champion(), state.champion, USER_ACTOR)
            self._record_alias_change(CHAMPION, state.champion, USER_ACTOR, reason)
            self._set_model_tag(PIN_REASON_TAG, reason)
            self._set_model_tag(EXPECTED_CHAMPION_TAG, state.champion.number)

    def prune_runs(self, experiment: Experiment, keep_count: int) -> None:
        """Delete all but the newest `keep_count` daily runs, with their versions. A run with an aliased one is kept."""
        protected_run_ids = {version.run_id for version in self.load_state().aliases.values()}
        for run_ids in experiment.find_expired_run_groups(keep_count, protected_run_ids):
            for mlflow_version in self._search_versions():
                if mlflow_version.run_id in run_ids:
                    self._client.delete_model_version(self._registered_name, mlflow_version.version)
            for run_id in run_ids:
                experiment.delete_run(run_id)

    def _ensure_registered_model(self) -> None:
        description = f"morrow's forecasts for {self._study}."
        try:
            self._client.create_registered_model(self._registered_name, description=description)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise

    def _search_versions(self, filter_suffix: str = "") -> list[Any]:
        version_filter = f"name = '{self._registered_name}'{filter_suffix}"
        return fetch_all_pages(partial(self._client.search_model_versions, version_filter))

    def _find_version(self, number: int | str | None) -> ModelVersion | None:
        """Return None if the version does not exist or morrow cannot use it."""
        try:
            return self.get_version(number)
        except InvalidInputError:
            return None

    def _read_alias_history(self) -> list[AliasChange]:
        return Ledger(self._workspace, self._study).read_alias_history()

    def _record_alias_change(self, alias: str, version: ModelVersion | None, actor: str, reason: str) -> None:
        Ledger(self._workspace, self._study).record_alias_change(alias, _get_number(version), actor, reason, self._now)

    def _set_model_tag(self, name: str, value: object) -> None:
        self._client.set_registered_model_tag(self._registered_name, name, str(value))

    def _set_version_tag(self, version: ModelVersion, name: str, value: object) -> None:
        self._client.set_model_version_tag(self._registered_name, version.number, name, value)

    def _is_trained_on_future_date(self, version: ModelVersion) -> bool:
        """Whether the last training date is over a day, for time zones, after the version's latest alias change."""
        changes = [change for change in self._read_alias_history() if change.version == version.number]
        if not changes:
            return False
        latest_possible_date = max(datetime.fromisoformat(change.at) for change in changes) + timedelta(days=1)
        return version.trained_through > f"{latest_possible_date:%Y-%m-%d}"

    def _set_champion_alias(self, version: ModelVersion, reason: str, actor: str) -> None:
        old_number = _get_number(self.load_state().champion) or NO_VERSION
        self._set_model_tag(PIN_REASON_TAG, reason if actor == USER_ACTOR else "")
        # Both numbers are expected during the change, so that a crash in between does not look like an external change.
        self._set_model_tag(EXPECTED_CHAMPION_TAG, f"{old_number} {version.number}")
        self.set_alias(CHAMPION, version, reason, actor)
        self._set_model_tag(EXPECTED_CHAMPION_TAG, version.number)

    def _set_origin_tag(self, version: ModelVersion) -> None:
        """Tag `version` with when and why its recipe became the champion, which a refit's own reason does not say."""
        promotions = (
            change
            for change in reversed(self._read_alias_history())
            if change.alias == CHAMPION and parse_reason(change.reason).code not in _SAME_RECIPE_CODES
        )
        promotion = next(promotions, None)
        if promotion and _ORIGIN_TAG not in version.tags:
            date = datetime.fromisoformat(promotion.at).date()
            origin = f"Since version {promotion.version}, on {date}: {promotion.reason}."
            self._set_version_tag(version, _ORIGIN_TAG, origin)

    def _update_related_aliases(
        self, old_champion: ModelVersion | None, new_champion: ModelVersion, actor: str
    ) -> None:
        """Set `previous` to the old champion, and delete `challenger` if it has the new champion's recipe."""
        if old_champion and old_champion.number != new_champion.number:
            self._set_version_tag(new_champion, _REPLACED_VERSION_TAG, old_champion.number)
            self.set_alias(
                PREVIOUS, old_champion, format_reason(ReasonCode.REPLACED, number=new_champion.number), actor
            )
        challenger = self.load_state().challenger
        if challenger and challenger.tags.get("recipe") == new_champion.tags.get("recipe"):
            self.set_alias(CHALLENGER, None, format_reason(ReasonCode.CHALLENGER_PROMOTED), actor)

    def _find_last_champion(self) -> ModelVersion | None:
        """Return the last version that was recorded as the champion, even if the alias was removed since."""
        number = self.load_state().expected_champion_numbers[-1]
        if number != NO_VERSION:
            return self._find_version(number)
        changes = reversed(self._read_alias_history())
        numbers = (change.version for change in changes if change.alias == CHAMPION and change.version)
        return self._find_version(next(numbers, None))

    def _record_champion_removal(self, actor: str, reason: str) -> None:
        self._record_alias_change(CHAMPION, None, actor, reason)
        self._set_model_tag(PIN_REASON_TAG, "")
        self._set_model_tag(EXPECTED_CHAMPION_TAG, NO_VERSION)

    def _restore_champion(self, state: RegistryState) -> None:
        """Revert a move of the champion alias to a version that morrow cannot use."""
        reason = format_reason(ReasonCode.MOVE_REVERTED, cause=state.alias_errors[CHAMPION])
        log.warning("%s: %s", self._study, reason)
        champion = self._find_version(state.expected_champion_numbers[-1])
        if champion:
            self._client.set_registered_model_alias(self._registered_name, CHAMPION, champion.number)
            self._record_alias_change(CHAMPION, champion, _SYSTEM_ACTOR, reason)
        else:
            self._client.delete_registered_model_alias(self._registered_name, CHAMPION)
            self._record_champion_removal(_SYSTEM_ACTOR, reason)
