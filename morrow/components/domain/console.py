"""Log messages and progress bars on standard error."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


class _StderrHandler(logging.Handler):
    """Writes each message, without control characters, to the current `sys.stderr`."""

    def emit(self, record: logging.LogRecord) -> None:
        print(sanitize_terminal_text(record.getMessage()), file=sys.stderr, flush=True)


def configure_console_logging() -> None:
    """Send morrow's log messages of level INFO and above to standard error only."""
    logger = logging.getLogger("morrow")
    logger.handlers = [_StderrHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)


ProgressCallback = Callable[[str, int, int], None]  # takes a task's label, its completed count and its total count


def sanitize_terminal_text(text: str) -> str:
    """Replace unprintable characters except newlines with spaces, so that input files cannot emit escape codes."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


@cache
def _get_console() -> Any:
    from rich.console import Console

    return Console(stderr=True)


@contextmanager
def open_progress_display() -> Iterator[ProgressCallback]:
    """Yield a callback that shows one progress bar for each label, if standard error is a terminal.

    After the block exits, as on an interrupt, the callback raises `InterruptedError` to stop the calling thread.
    """
    from rich.markup import escape
    from rich.progress import Progress

    task_ids: dict[str, Any] = {}
    exit_event = threading.Event()
    console = _get_console()
    with Progress(console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False) as display:

        def report_progress(label: str, completed_count: int, total_count: int) -> None:
            if exit_event.is_set():
                raise InterruptedError("The command was interrupted.")
            if label not in task_ids:
                task_ids[label] = display.add_task(escape(sanitize_terminal_text(label)))
            is_running = completed_count < total_count
            display.update(task_ids[label], completed=completed_count, total=total_count, visible=is_running)

        try:
            yield report_progress
        finally:
            exit_event.set()
