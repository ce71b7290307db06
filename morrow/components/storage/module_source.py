"""Loading the source code of a recipe's custom module."""

from pathlib import Path

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.imported_files import append_import_digests, find_module_spec
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Recipe


def _find_source_path(location: str, base_directory: Path) -> Path:
    """Resolve `location`, which is a path that ends in `.py` or the dotted name of a module."""
    if location.endswith(".py"):
        return base_directory / Path(location).expanduser()
    module_spec = find_module_spec(location)
    if module_spec is None or module_spec.origin is None:
        raise ImportError(Message("Python finds no module {name}", name=location))
    return Path(module_spec.origin)


def attach_module_source(recipe: Recipe, base_directory: Path) -> Recipe:
    """Return `recipe` with the source code of its custom module, if it has one. The code is compiled but not run.

    A relative path is resolved against `base_directory`.
    """
    if recipe.module is None:
        return recipe
    location = recipe.module.rpartition(":")[0]
    try:
        source = _find_source_path(location, base_directory).read_text("utf-8-sig")
        compile(source, recipe.module, "exec")
        source = append_import_digests(source)
    except (OSError, ImportError, SyntaxError, ValueError) as error:
        message = Message("The module {module} cannot be read: {error}", module=recipe.module, error=error)
        raise InvalidInputError(message) from None
    return recipe.model_copy(update={"source": source})
