"""User-facing errors. Each class defines the exit status of a command that fails with it."""

from typing import Any


class MorrowError(Exception):
    """The base class. Raised directly, it is a failure that the user's input did not cause.

    Attributes:
        result: The partial result of the command, if there is one.
    """

    exit_status = 1

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class InvalidInputError(MorrowError):
    """The input or the settings are invalid. The message gives the cause and the remedy."""

    exit_status = 2


class DataNotReadyError(MorrowError):
    """The source has not published the bars of the latest trading day yet."""

    exit_status = 3


class CorruptFileError(MorrowError):
    """A stored file is corrupt. The message gives its path and the remedy."""


class GpuOutOfMemoryError(MorrowError):
    """Training needs more memory than the GPU has."""


class FileLockedError(MorrowError):
    """A file cannot be replaced, which happens on Windows while another program has it open."""
