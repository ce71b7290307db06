"""What all commands share: the common options, calling the API, printing the outcome and the exit status.

Standard output receives only the result. The API is imported only when a command runs, so that `--help` is fast.
"""

import json
import os
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, NamedTuple

import typer

from morrow.components.domain.console import configure_console_logging, sanitize_terminal_text
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.language import parse_language, select_language
from morrow.components.domain.messages import Message
from morrow.components.reporting.translation import Translator

Options = dict[str, Any]
_INTERRUPTED_EXIT_STATUS = 128 + signal.SIGINT
_NO_STUDY = "(none)"  # a name without a stored state, so that only the workspace's defaults apply
# Every command accepts these, and ignores those that its function does not take.
_IGNORABLE_OPTIONS = ("since", "until", "securities", "language")


class _Outcome(NamedTuple):
    """A failed command may have both an error message and a partial result."""

    result: object = None
    exit_status: int = 0
    error_message: str | None = None


def _accept_common_options(
    *,
    workspace: Annotated[
        str | None, typer.Option(metavar="DIR", help="Default: MORROW_WORKSPACE, or ./morrow-workspace.")
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="Ignore earlier bars.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Ignore later bars.")] = None,
    securities: Annotated[str | None, typer.Option(metavar="FILE", help="Security names and industries.")] = None,
    language: Annotated[str | None, typer.Option(metavar="zh|en", help="Default: the system's language.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")] = False,
) -> None:
    """Only this signature is used: it is appended to that of every command."""


def register_command(app: typer.Typer) -> Callable[[Callable[..., None]], None]:
    """Return a decorator that adds a command to `app`.

    The decorated function gives the options and the help text, and is never called. The command calls the API function
    with the same name. In a group, a function named `<group>_<command>` gives the command `<command>`.
    """

    def register_declaration(declaration: Callable[..., None]) -> None:
        def run_command(**options: Any) -> None:
            raise typer.Exit(_execute_command(declaration.__name__, options))

        parameters: list[Parameter] = [
            *signature(declaration).parameters.values(),
            *signature(_accept_common_options).parameters.values(),
        ]
        run_command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(declaration.__name__.rpartition("_")[2], help=declaration.__doc__)(run_command)

    return register_declaration


def _create_translator(options: Options, study: str | None = None) -> Translator:
    """Return the translator for `study`, or else for `--study`, or else for the workspace."""
    from morrow.components.storage.study_repository import StudyRepository
    from morrow.components.storage.workspace import Workspace

    language = select_language(options["language"])
    with suppress(MorrowError, OSError):  # the command itself reports settings that cannot be read
        if Workspace.exists(options["workspace"]):
            studies = StudyRepository(Workspace(options["workspace"]))
            name = study or options.get("study")
            state = studies.load_state(name if name and name in studies.list_names() else _NO_STUDY)
            study_language = studies.resolve_config(state).language
            language = select_language(options["language"], study_language, studies.workspace.settings.language)
    return Translator(language)


def _request_delete_confirmation(options: Options) -> bool:
    question = Message("Delete the study {name}? Its bars, ledger and models are kept.", name=options["name"])
    translate = _create_translator(options)
    try:
        return typer.confirm(sanitize_terminal_text(translate(question)), err=True)
    except typer.Abort:
        return False


def _configure_process(is_debugging: bool) -> None:
    """Show the log, hide Python warnings unless debugging, and handle SIGTERM like Ctrl-C."""
    configure_console_logging()
    warnings.simplefilter("default" if is_debugging else "ignore")
    if not is_debugging:
        warnings.showwarning = lambda *_, **__: None  # some libraries reset the filters when they are imported
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _call_api(command: str, options: Options) -> object:
    """Call the command's function with the options that are set, and return its typed result."""
    from morrow.api.commands import load_command_function, supports_option

    function = load_command_function(command)
    parse_language(options["language"])
    keywords = {name: value for name, value in options.items() if value is not None}
    for name in _IGNORABLE_OPTIONS:
        if not supports_option(function, name):
            keywords.pop(name, None)
    positional = [keywords.pop("name")] if "name" in keywords else []
    positional += keywords.pop("inputs", ())
    with redirect_stdout(sys.stderr):  # some libraries print
        return function(*positional, **keywords)


def _capture_outcome(command: str, options: Options, is_debugging: bool) -> _Outcome:
    """Call the API and convert any error to an outcome. When debugging, errors propagate with their traceback."""
    try:
        return _Outcome(_call_api(command, options))
    except KeyboardInterrupt:
        return _Outcome(None, _INTERRUPTED_EXIT_STATUS, Message("Interrupted. Nothing is lost: run it again."))
    except Exception as error:
        if is_debugging:
            raise
        if isinstance(error, MorrowError):
            return _Outcome(error.result, error.exit_status, str(error))
        message = Message(
            "{error_type}: {error} (MORROW_DEBUG=1 shows the traceback.)", error_type=type(error).__name__, error=error
        )
        return _Outcome(None, MorrowError.exit_status, message)


def _print_json(command: str, outcome: _Outcome) -> None:
    if outcome.result is not None:
        from morrow.api.commands import serialize_command_result

        document = serialize_command_result(command, outcome.result) or {}
        document.pop("bars", None)  # the DataFrame of `check --csv`
        print(json.dumps(document, allow_nan=False))
    elif outcome.error_message:
        print(json.dumps({"error": outcome.error_message, "exit_status": outcome.exit_status}))


def _print_text(command: str, options: Options, result: object) -> None:
    from morrow.cli.renderers import render_result

    render_result(command, result, _create_translator(options, _find_result_study(command, result)))


def _find_result_study(command: str, result: object) -> str | None:
    if result is None:
        return None
    from morrow.cli.renderers import get_result_study

    return get_result_study(command, result)


def _execute_command(command: str, options: Options) -> int:
    """Run `command`, print its outcome, and return the exit status."""
    as_json = options.pop("as_json")
    is_debugging = bool(os.environ.get("MORROW_DEBUG"))
    _configure_process(is_debugging)
    if command == "study_delete" and not options["yes"]:
        options["yes"] = _request_delete_confirmation(options)
    outcome = _capture_outcome(command, options, is_debugging)
    if as_json:
        _print_json(command, outcome)
    elif outcome.result is not None:
        _print_text(command, options, outcome.result)
    if outcome.error_message:
        translate = _create_translator(options, _find_result_study(command, outcome.result))
        print(f"morrow: {sanitize_terminal_text(translate(outcome.error_message))}", file=sys.stderr)
    return outcome.exit_status
