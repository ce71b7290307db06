"""The manual's commands, examples, settings and relative links are valid."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import mlflow
from typer.testing import CliRunner

import morrow
from morrow.cli.app import app
from morrow.components.domain.settings import Settings
from tests.support import synthetic
from tests.support.fake_baostock import start_fake_baostock
from tests.support.manual import REPOSITORY_ROOT, read_code_blocks

PAGE_PATHS = [*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")]
COMMAND_PATTERN = re.compile(r"(?:^|[`$] ?)morrow ([a-z]+)((?: [^`|\n]*)?)(?:`|$)", re.MULTILINE)
OPTION_PATTERN = re.compile(r"--[a-z-]+")
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]+)")


def read_command_lines(*page_names):
    blocks = [block for page_name in page_names for block in read_code_blocks(page_name, "sh")]
    return [line for block in blocks for line in block.splitlines()]


def parse_settings(text):
    return Settings.parse(tomllib.loads(text), "")


def write_settings_template(workspace):
    """Run `morrow init` in `workspace` and return the text of its morrow.toml."""
    return Path(morrow.init(workspace)["file"]).read_text()


def test_shell_and_notebook_examples_run(empty_workspace, tmp_path, monkeypatch, shared_prefect, request):
    shutil.copytree(empty_workspace, tmp_path / "morrow-workspace")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MORROW_NOW", "2024-06-28T19:00")
    request.addfinalizer(lambda: mlflow.set_tracking_uri(None))  # notebook.md sets it for the whole process
    rows = synthetic.generate_rows(1, 420)
    synthetic.write_csv(rows, "prices.csv")

    command_lines = read_command_lines("quickstart.md", "daily.md")
    assert len(command_lines) > 10
    with start_fake_baostock(rows, monkeypatch):
        for command_line in command_lines:
            result = CliRunner().invoke(app, shlex.split(command_line)[1:])
            assert result.exit_code == 0, f"{command_line}: {result.output} {result.exception!r}"
            assert result.stdout, f"{command_line}: stdout is empty"
    exec("\n".join(read_code_blocks("notebook.md", "python")), {})


def test_documented_commands_and_options_exist():
    invocations = {
        (command, arguments)
        for path in PAGE_PATHS
        for command, arguments in COMMAND_PATTERN.findall(path.read_text())
        if "--" in arguments
    }
    assert len(invocations) > 10
    for command, arguments in invocations:
        result = CliRunner().invoke(app, [command, "--help"])
        assert result.exit_code == 0, f"morrow {command}{arguments}"
        unknown_options = [option for option in OPTION_PATTERN.findall(arguments) if option not in result.stdout]
        assert unknown_options == [], f"morrow {command}{arguments}"


def test_settings_template_equals_the_defaults(tmp_path):
    assert parse_settings(write_settings_template(tmp_path)) == Settings()


def test_commented_settings_in_the_template_are_valid(tmp_path):
    uncommented_text = re.sub(r"^# (?=\[|\w+ =)", "", write_settings_template(tmp_path), flags=re.MULTILINE)
    assert parse_settings(uncommented_text).recipes["wide"].hidden == 128


def test_init_does_not_overwrite_the_settings_file(tmp_path):
    morrow.init(tmp_path)
    assert not morrow.init(tmp_path)["written"]


def test_settings_example_is_valid():
    assert "banks" in parse_settings(read_code_blocks("settings.md", "toml")[0]).studies


def test_relative_links_resolve():
    links = [(path, target) for path in PAGE_PATHS for target in RELATIVE_LINK_PATTERN.findall(path.read_text())]
    broken_links = [(path.name, target) for path, target in links if not (path.parent / target).exists()]
    assert links
    assert broken_links == []
