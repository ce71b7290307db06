"""The serializable parameters of one study's run."""

from dataclasses import replace
from datetime import date
from typing import NamedTuple, Self

from morrow.components.domain.bars import Json
from morrow.components.domain.language import Language
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import FrozenModel, StudyConfig, StudyName
from morrow.components.ingestion.options import create_context
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState


class ResolvedStudy(NamedTuple):
    """A study's state as it is to be saved, and its configuration for the current run."""

    state: StudyState
    config: StudyConfig


class RunParameters(FrozenModel):
    """A flow parameter. Everything else is read from the workspace.

    Attributes:
        run_date: The date that the run is for.
        overrides: The options of this command line.
        has_new_sources: Whether `overrides` defines the study's sources.
        child_name: For a study with `each`, the only child to run.
    """

    workspace: str
    name: StudyName
    run_date: date
    overrides: Json = {}
    has_new_sources: bool = False
    child_name: str | None = None
    since: date | None = None
    until: date | None = None
    language: Language | None = None
    source: str | None = None
    device: str = "auto"
    work_pools: bool = False

    @classmethod
    def from_context(cls, context: CommandContext, name: str, **values: object) -> Self:
        """Build the parameters of study `name`. `values` sets the fields that `context` does not determine."""
        context_values = {
            "workspace": str(context.workspace.root),
            "run_date": min(context.until or context.today, context.today),
            "since": context.since,
            "until": context.until,
            "language": context.language,
        }
        return cls.parse({"name": name, **context_values, **values}, Message("the options"))

    def create_context(self) -> CommandContext:
        """Build a context with the current time and settings."""
        context = create_context(self.workspace, self.since, self.until, language=self.language)
        if not self.work_pools:
            return context
        return replace(context, settings=context.settings.model_copy(update={"work_pools": True}))

    def resolve_study(self, context: CommandContext) -> ResolvedStudy:
        """Apply `overrides` to the stored study. A removed symbol that they name is included again."""
        state = context.studies.load_state(self.name, reset_if_corrupt=self.has_new_sources)
        state = replace(state, parent=None)
        config = context.studies.resolve_config(state, self.overrides)
        named_symbols = self.overrides.get("symbols", [])
        removed_symbols = [symbol for symbol in state.removed_symbols if symbol not in named_symbols]
        state = replace(state, overrides=state.overrides | self.overrides, removed_symbols=removed_symbols)
        return ResolvedStudy(state, config)
