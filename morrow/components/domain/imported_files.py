"""The local Python files that a custom module imports, found without executing any of them."""

import ast
import hashlib
import importlib.util
import re
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

_COMMENT_PREFIX = "# morrow-import: "
_COMMENT_PATTERN = re.compile(rf"^{_COMMENT_PREFIX}(\S+) ([0-9a-f]+)$", re.MULTILINE)
_DIGEST_LENGTH = 16  # hexadecimal digits of SHA-256
_last_digests: dict[str, str] = {}  # by module name, as this process last read them


class ImportedFile(NamedTuple):
    """A local Python file, with a digest of its content that ignores the style of line endings."""

    module_name: str
    path: Path
    digest: str


def find_module_spec(module_name: str, extra_directories: Sequence[str] = ()) -> ModuleSpec | None:
    """Locate a module, or return None. Unlike `importlib.util.find_spec`, it does not import the parent packages."""
    parent_name, _, child_name = module_name.rpartition(".")
    if not parent_name:
        with suppress(ImportError, ValueError):
            return PathFinder.find_spec(module_name, extra_directories) or importlib.util.find_spec(module_name)
        return None
    parent_spec = find_module_spec(parent_name, extra_directories)
    if parent_spec is None or not parent_spec.submodule_search_locations:
        return None
    return PathFinder.find_spec(child_name, list(parent_spec.submodule_search_locations))


def _find_string_arguments(tree: ast.AST, function_suffixes: tuple[str, ...]) -> Iterator[str]:
    """Yield the string literals in calls to functions whose dotted name ends with one of `function_suffixes`."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(function_suffixes):
            constants = (node.value for node in ast.walk(call) if isinstance(node, ast.Constant))
            yield from (value for value in constants if isinstance(value, str))


def _find_imported_names(tree: ast.AST, package_name: str) -> set[str]:
    """Return the absolute names, with their parent packages. `from a import b` gives `a.b`, which may be no module."""
    names = list(_find_string_arguments(tree, ("import_module", "__import__")))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import outside a package
                base_name = importlib.util.resolve_name("." * node.level + (node.module or ""), package_name)
                names += [f"{base_name}.{alias.name}" for alias in node.names]
    return {name.rsplit(".", depth)[0] for name in names for depth in range(name.count(".") + 1)}


def _find_local_file(module_name: str, extra_directories: Sequence[str]) -> Path | None:
    """Return None for the standard library, installed packages and morrow, whose code has a digest of its own."""
    if module_name.partition(".")[0] in {*sys.stdlib_module_names, "morrow"}:
        return None
    spec = find_module_spec(module_name, extra_directories)
    if spec is None or not (spec.origin or "").endswith(".py"):
        return None
    path = Path(str(spec.origin))
    is_installed = any(map(path.is_relative_to, (*site.getsitepackages(), site.getusersitepackages())))
    return None if is_installed or not path.is_file() else path


def find_imported_files(source: str) -> list[ImportedFile]:
    """Return the local files that `source` imports directly or transitively, sorted by module name."""
    imported_files: list[ImportedFile] = []
    visited_names: set[str] = set()
    extra_directories: list[str] = []
    pending_trees = [(ast.parse(source), "")]
    while pending_trees:
        tree, package_name = pending_trees.pop()
        extra_directories += _find_string_arguments(tree, ("path.insert", "path.append", "path.extend"))
        for module_name in sorted(_find_imported_names(tree, package_name) - visited_names):
            visited_names.add(module_name)
            path = _find_local_file(module_name, extra_directories)
            if path is None:
                continue
            content = path.read_bytes().replace(b"\r\n", b"\n")
            content_digest = hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
            imported_files.append(ImportedFile(module_name, path, content_digest))
            parent_name = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
            with suppress(SyntaxError, ValueError):  # importing the file reports it
                pending_trees.append((ast.parse(content), parent_name))
    return sorted(imported_files)


def _unload_if_edited(imported_files: list[ImportedFile]) -> None:
    """Make a long-lived process, such as a notebook, import the files again after any of them was edited."""
    if any(_last_digests.get(file.module_name, file.digest) != file.digest for file in imported_files):
        for file in imported_files:
            sys.modules.pop(file.module_name, None)
    _last_digests.update({file.module_name: file.digest for file in imported_files})


def append_import_digests(source: str) -> str:
    """Append a comment for each imported file, so that every cache key derived from the source covers that file."""
    imported_files = find_imported_files(source)
    _unload_if_edited(imported_files)
    return source + "".join(f"\n{_COMMENT_PREFIX}{file.module_name} {file.digest}" for file in imported_files)


def find_edited_imports(source: str) -> list[Path]:
    """Return the imported files whose content differs from what `append_import_digests` recorded in `source`."""
    recorded_digests = dict(_COMMENT_PATTERN.findall(source))
    if not recorded_digests:
        return []
    imported_files = find_imported_files(source)
    _unload_if_edited(imported_files)
    return [file.path for file in imported_files if recorded_digests.get(file.module_name, file.digest) != file.digest]
