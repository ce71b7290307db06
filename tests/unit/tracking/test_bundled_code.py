"""The source files that a registered model carries."""

import ast
import re
from modulefinder import ModuleFinder
from pathlib import Path

import morrow
from morrow.components.tracking.bundled_code import LOADER_MODULE, copy_bundled_code, find_bundled_files

SOURCE_ROOT = Path(morrow.__file__).parents[1]
ORCHESTRATION_IMPORT_PATTERN = re.compile(r"^ *(from|import) (mlflow|prefect|great_expectations)\b", re.MULTILINE)


def test_bundled_files_are_the_loaders_transitive_imports():
    finder = ModuleFinder([str(SOURCE_ROOT)])
    finder.import_hook(LOADER_MODULE)
    modules = [module for name, module in finder.modules.items() if name.partition(".")[0] == "morrow"]
    expected = {Path(module.__file__).relative_to(SOURCE_ROOT) for module in modules}
    assert set(find_bundled_files()) == expected


def test_copied_code_imports_no_orchestration_library(tmp_path):
    paths = list(copy_bundled_code(tmp_path).rglob("*.py"))
    assert len(paths) == len(find_bundled_files())
    assert [path.name for path in paths if ORCHESTRATION_IMPORT_PATTERN.search(path.read_text("utf-8"))] == []


def dump_without_docstrings(path):
    tree = ast.parse(path.read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = ""
    return ast.dump(tree)


def test_copied_code_differs_from_the_source_only_in_docstrings(tmp_path):
    copy_bundled_code(tmp_path)
    for path in find_bundled_files():
        assert dump_without_docstrings(tmp_path / path) == dump_without_docstrings(SOURCE_ROOT / path), path
