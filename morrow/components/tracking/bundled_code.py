"""The source files that a registered model carries, so that it loads where morrow is not installed."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

LOADER_MODULE = "morrow.components.tracking.pyfunc"
_SOURCE_ROOT = Path(__file__).parents[3]  # the directory that contains the morrow package
# morrow uses only absolute imports. Matching them is much faster than parsing every file.
_IMPORT_PATTERN = re.compile(
    r"^ *(?:import (?P<module>morrow[\w.]*)|from (?P<parent>morrow[\w.]*) import (?P<names>\([^)]*\)|[\w, ]+))",
    re.MULTILINE,
)
_DOCSTRING_PATTERN = re.compile(r'^( *)""".*?"""$', re.MULTILINE | re.DOTALL)
_COMMENT_OR_BLANK_LINE_PATTERN = re.compile(r"^ *(#.*)?\n", re.MULTILINE)


def _find_source_path(module_name: str) -> Path | None:
    """Return None if `module_name` is not a module or a package."""
    base_path = _SOURCE_ROOT.joinpath(*module_name.split("."))
    candidates = (base_path / "__init__.py", base_path.with_suffix(".py"))
    return next((path for path in candidates if path.is_file()), None)


def _iter_imported_names(source: str) -> Iterator[str]:
    """Yield the dotted names in morrow that `source` imports. `from a import b` gives `a.b`, which may be no module."""
    for match in _IMPORT_PATTERN.finditer(source):
        if match["module"]:
            yield match["module"]
            continue
        yield match["parent"]
        # Module names are in lower case. A case-insensitive file system would also find a module for a class's name.
        for name in re.findall(r"\b[a-z_][a-z0-9_]*\b", match["names"]):
            yield f"{match['parent']}.{name}"


@cache
def find_bundled_files() -> tuple[Path, ...]:
    """Return the files of the loader module, its transitive imports in morrow and their parent packages.

    Imports inside functions are included. The paths are sorted, and relative to the directory that contains morrow.
    """
    paths = []
    visited_names = {""}
    pending_names = [LOADER_MODULE]
    while pending_names:
        module_name = pending_names.pop()
        if module_name in visited_names:
            continue
        visited_names.add(module_name)
        path = _find_source_path(module_name)
        if path is None:
            continue
        paths.append(path.relative_to(_SOURCE_ROOT))
        pending_names.append(module_name.rpartition(".")[0])
        pending_names.extend(_iter_imported_names(path.read_text("utf-8")))
    return tuple(sorted(paths))


def copy_bundled_code(output_directory: Path) -> Path:
    """Copy the bundled files into `output_directory`, and return the directory of the copied morrow package.

    Docstrings, comment lines and blank lines are omitted, because every daily run registers new copies.
    """
    for relative_path in find_bundled_files():
        output_path = output_directory / relative_path
        output_path.parent.mkdir(parents=True, exist_ok=True)
        source = (_SOURCE_ROOT / relative_path).read_text("utf-8")
        source = _DOCSTRING_PATTERN.sub(r'\1""', source)
        output_path.write_text(_COMMENT_OR_BLANK_LINE_PATTERN.sub("", source), "utf-8")
    return output_directory / "morrow"
