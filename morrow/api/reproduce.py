"""Reproducing a paper from its settings file."""

import tomllib
from importlib.resources import files
from pathlib import Path

from morrow.api.session import open_prefect_session
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe
from morrow.components.domain.transfer import Transfer
from morrow.components.ingestion.options import DateOption, Input, create_context, sanitize_study_name
from morrow.components.models.catalogue import validate_recipe
from morrow.components.reporting.paper_report import ReproductionResult
from morrow.components.research.paper import Paper
from morrow.components.research.paper_inputs import load_paper_inputs
from morrow.components.research.reproduction import RESERVED_NAMES
from morrow.components.storage.module_source import attach_module_source
from morrow.components.storage.source_approval import approve_source
from morrow.components.training.preflight import resolve_device


def _read_paper_text(name: str) -> str:
    """Return the TOML of the bundled paper `name`, or of the file with that path."""
    bundled_files = files("morrow.flows").joinpath("papers").iterdir()
    files_by_paper = {file.name.removesuffix(".toml"): file for file in bundled_files}
    if name.lower() not in files_by_paper and not Path(name).is_file():
        raise InvalidInputError(
            Message(
                "Unknown paper {name!r}. Choose one of {papers}, or give the path of a paper's settings file.",
                name=name,
                papers=", ".join(sorted(files_by_paper)),
            )
        )
    return files_by_paper.get(name.lower(), Path(name)).read_text("utf-8-sig")


def _load_paper(name: str) -> Paper:
    """Parse the paper `name`, and validate its claim and recipes."""
    try:
        paper = Paper.parse(tomllib.loads(_read_paper_text(name)), name)
    except ValueError as error:
        raise InvalidInputError(Message("{file} is not valid TOML: {error}", file=name, error=error)) from None
    unknown_recipes = {paper.claim.better, paper.claim.worse} - paper.recipes.keys()
    if unknown_recipes:
        raise InvalidInputError(
            Message(
                "{file}: the claim must name two of its recipes, but names {recipes}.",
                file=name,
                recipes=", ".join(sorted(unknown_recipes)),
            )
        )
    for recipe_name, recipe in paper.recipes.items():
        if recipe_name in RESERVED_NAMES and recipe != Recipe(model=recipe_name):
            raise InvalidInputError(
                Message("The recipe name {name!r} is reserved for a built-in model. Rename it.", name=recipe_name)
            )
        validate_recipe(recipe_name, recipe, {})
    return paper


def _load_module_sources(paper: Paper, paper_directory: Path, workspace_root: Path) -> Paper:
    """Return `paper` with the source code of its custom modules, and approve that code.

    A relative `module` path is resolved against `paper_directory` or, if the file is not there, `workspace_root`.
    """
    recipes = {}
    for name, recipe in paper.recipes.items():
        module_path = (recipe.module or "").rpartition(":")[0]
        base_directory = paper_directory if (paper_directory / module_path).is_file() else workspace_root
        recipes[name] = attach_module_source(recipe, base_directory)
        if source := recipes[name].source:
            approve_source(source)  # the user supplied the paper file that names it
    return paper.model_copy(update={"recipes": recipes})


def reproduce(
    paper: str,
    data: Input | None = None,
    seed: int | None = None,
    source: str | None = None,
    device: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    peers: Input | None = None,
    language: str | None = None,
) -> ReproductionResult:
    """Train a paper's networks without early stopping, and test them with naive and morrow's default model."""
    paper_config = _load_paper(paper)
    name = sanitize_study_name(Path(paper).stem.lower())
    context = create_context(workspace, since or paper_config.since, until or paper_config.until, language=language)
    paper_config = _load_module_sources(paper_config, Path(paper).parent, context.workspace.root)
    device = resolve_device(context, device)
    with context.acquire_write_lock():
        inputs = load_paper_inputs(context, name, paper_config, data=data, peers=peers, seed=seed or 0, source=source)
        with open_prefect_session(context):
            from morrow.flows.reproduction import run_reproduction

            return run_reproduction(name, paper_config, Transfer(inputs), device)
