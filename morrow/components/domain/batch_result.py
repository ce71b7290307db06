"""The results of a command over several studies. One study's failure does not stop the others."""

from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar

from morrow.components.domain.errors import DataNotReadyError, InvalidInputError, MorrowError
from morrow.components.domain.messages import join_messages

T = TypeVar("T")


@dataclass
class BatchResult(Generic[T]):
    """Results and errors by study name. A study has both if its error carries a partial result.

    Attributes:
        is_list: Whether the command returns the batch even if it has only one study.
        non_fatal_errors: The studies whose error does not fail the command if another study succeeded.
    """

    is_list: bool = False
    results: dict[str, T] = field(default_factory=dict)
    errors: dict[str, BaseException] = field(default_factory=dict)
    non_fatal_errors: set[str] = field(default_factory=set)

    def add_outcome(self, study: str, outcome: T | BaseException) -> None:
        """Record the result or the error of `study`."""
        if not isinstance(outcome, BaseException):
            self.results[study] = outcome
            return
        self.errors[study] = outcome
        if isinstance(outcome, MorrowError) and outcome.result:
            self.results[study] = outcome.result

    def merge_retry(self, retry: Self) -> None:
        """Replace the errors of `late_studies` with the outcomes of a second attempt."""
        for study in self.late_studies:
            del self.errors[study]
        self.is_list |= retry.is_list
        self.results |= retry.results
        self.errors |= retry.errors
        self.non_fatal_errors |= retry.non_fatal_errors

    @property
    def late_studies(self) -> list[str]:
        """The studies whose source has not published the day's bars yet."""
        return [study for study, error in self.errors.items() if isinstance(error, DataNotReadyError)]

    def unwrap_or_raise(self) -> T | Self:
        """Return the only study's result, or the batch. Raise an error, which carries any results, if one is fatal."""
        if not self.is_list and len(self.errors.keys() | self.results.keys()) == 1:
            if self.errors:
                raise next(iter(self.errors.values()))
            return next(iter(self.results.values()))
        if not self.errors or (self.results and self.errors.keys() <= self.non_fatal_errors):
            return self
        lines = [join_messages([study, str(error)], ": ") for study, error in self.errors.items()]
        raise self._get_common_error_class()(join_messages(lines, "\n"), self if self.results else None)

    def _get_common_error_class(self) -> type[MorrowError]:
        for error_class in DataNotReadyError, InvalidInputError:
            if all(isinstance(error, error_class) for error in self.errors.values()):
                return error_class
        return MorrowError
