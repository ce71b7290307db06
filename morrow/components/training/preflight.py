"""Checks that reject a training command before it starts a server or stores anything."""

from collections.abc import Sequence

import numpy as np

from morrow.components.domain.bars import get_symbol_codes, get_symbols
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.spans import validate_history_length
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.study_files import FileBars, read_changed_files
from morrow.components.models.catalogue import MODELS, validate_model_names
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.source_approval import approve_source


def resolve_device(context: CommandContext, device: str | None = None, work_pools: bool = False) -> str:
    """Return `device` or the configured one. `cuda` must be usable here, unless training runs on remote workers."""
    settings = context.settings
    device = device or settings.device
    if device not in ("auto", "cpu", "cuda"):
        raise InvalidInputError(Message("Unknown device {device!r}. Use auto, cpu or cuda.", device=device))
    if device == "cuda" and not (work_pools or settings.work_pools or settings.dask):
        from morrow.components.nn.devices import select_device  # imports torch

        select_device(device)
    return device


def approve_requested_modules(context: CommandContext, model_names: Sequence[str]) -> None:
    """Approve the source of the custom recipes that `--models` names, unless a built-in model has the same name."""
    for name in context.settings.recipes.keys() - MODELS.keys():
        if name in model_names and (source := context.recipes[name].source):
            approve_source(source)


def validate_run_models(context: CommandContext, runs: list[RunParameters]) -> None:
    """Raise an error if any of `runs` names an unknown model or an invalid recipe."""
    for parameters in runs:
        approve_requested_modules(context, parameters.overrides.get("models", []))
        validate_model_names(parameters.resolve_study(context).config.models, context.recipes)


def preload_files(context: CommandContext, parameters: RunParameters) -> FileBars:
    """Read the study's changed files. Raise an error if they are its only source and too short to train on."""
    state, config = parameters.resolve_study(context)
    files = read_changed_files(context, config, state.file_records)
    has_other_sources = config.symbols or config.symbols_file or config.market or config.peer_group
    if (
        len(files.bars)
        and not has_other_sources
        and not any(map(BarStore(context.workspace).has_symbol, files.symbols))
    ):
        validate_history_length(get_symbols(files.bars), np.bincount(get_symbol_codes(files.bars)))
    return files
