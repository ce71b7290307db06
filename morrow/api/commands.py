"""The table of commands, and the wrapper that turns a command's function into `morrow.<name>`."""

from collections.abc import Callable
from functools import partial, wraps
from importlib import import_module
from inspect import signature
from typing import Any, NamedTuple

from morrow.api import serialization
from morrow.api.table_arguments import TableArguments
from morrow.components.domain.bars import Json
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.language import parse_language


class Command(NamedTuple):
    """Where a command is implemented, and how its result is serialized.

    Attributes:
        module: The module of `morrow.api` that has a function with the command's name.
        serializer: None for a command that runs until it is interrupted.
        stores_input_paths: Whether a study saves the paths of the arguments, to read them again in later runs.
    """

    module: str
    serializer: Callable[[Any], Json] | None = None
    stores_input_paths: bool = False


COMMANDS = {
    "approve": Command("approve", serialization.serialize_approval),
    "backtest": Command("backtest", serialization.serialize_backtest),
    "check": Command("data", serialization.serialize_check),
    "compare": Command("compare", serialization.serialize_comparison),
    "demo": Command("run", serialization.serialize_run),
    "deploy": Command("schedule", serialization.serialize_deployment),
    "export": Command("export", serialization.serialize_export),
    "forecast": Command("forecast", serialization.serialize_forecast),
    "ingest": Command("data", serialization.serialize_bar_summary),
    "init": Command("init", serialization.serialize_init),
    "orders": Command("orders", serialization.serialize_orders),
    "promote": Command("promote", serialization.serialize_status),
    "reproduce": Command("reproduce", serialization.serialize_reproduction),
    "rollback": Command("promote", serialization.serialize_status),
    "run": Command("run", serialization.serialize_run, stores_input_paths=True),
    "schedule": Command("schedule"),
    "serve": Command("serve"),
    "status": Command("status", serialization.serialize_status),
    "study_add": Command("study", serialization.serialize_study_list, stores_input_paths=True),
    "study_delete": Command("study", serialization.serialize_study_list),
    "study_list": Command("study", serialization.serialize_study_list),
    "study_remove": Command("study", serialization.serialize_study_list),
    "tune": Command("tune", serialization.serialize_run, stores_input_paths=True),
    "ui": Command("serve"),
    "worker": Command("schedule"),
}


def load_command_function(name: str) -> Callable[..., Any]:
    """Import and return the function of the command `name`. The function returns a typed result."""
    return getattr(import_module(f"morrow.api.{COMMANDS[name].module}"), name)


def supports_option(function: Callable[..., Any], option: str) -> bool:
    """Return whether `function` has the parameter `option`, or accepts a study's `**settings`."""
    parameters = signature(function).parameters
    return option in parameters or "settings" in parameters


def serialize_command_result(name: str, result: object) -> Json | None:
    """Return the dictionary of a result of the command `name`, or None if there is no result."""
    serializer = COMMANDS[name].serializer
    if serializer is None or result is None:
        return None
    return serialization.serialize_result(result, serializer)


def build_public_function(name: str) -> Callable[..., Any]:
    """Return `morrow.<name>`, which also accepts `language` and a table in place of any file, and returns a dict."""
    function = load_command_function(name)
    serialize = partial(serialize_command_result, name)

    @wraps(function)
    def call_command(*arguments: Any, language: str | None = None, **options: Any) -> Json | None:
        parse_language(language)
        if supports_option(function, "language"):
            options["language"] = language
        with TableArguments(COMMANDS[name].stores_input_paths, options.get("workspace")) as tables:
            positional = tables.convert_positional(function, arguments)
            keywords = {parameter: tables.convert_argument(parameter, value) for parameter, value in options.items()}
            try:
                return serialize(function(*positional, **keywords))
            except MorrowError as error:
                error.args = (tables.replace_paths(str(error)),)
                error.result = serialize(error.result)
                raise

    return call_command
