"""Splits dates chronologically into training, validation (for every selection) and test (only for evaluation)."""

from dataclasses import dataclass

import numpy as np

from morrow.components.domain.bars import MIN_TRAINING_BARS, Day, to_day
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.panel import Panel

MIN_HOLDOUT_DAYS = 20
_MAX_HOLDOUT_DAYS = 500
_MIN_TRAINING_DAYS = 120
_MIN_TEST_DAYS = 2
_TEST_PERCENT = 15
_VALIDATION_PERCENT = 20
MIN_DAYS_BEFORE_TEST = _MIN_TRAINING_DAYS + MIN_HOLDOUT_DAYS


@dataclass(frozen=True)
class DateRange:
    """Inclusive dates. A label belongs to it if its forecast is made from `first` on and is realized by `last`.

    Consecutive ranges are therefore purged by the length of the label.
    """

    first: Day
    last: Day

    def __str__(self) -> str:
        return Message("{first} to {last}", first=self.first, last=self.last)


@dataclass(frozen=True)
class DataSplit:
    """Consecutive training, validation and test ranges."""

    train: DateRange
    valid: DateRange
    test: DateRange


def validate_history_length(symbols: list[str], bar_counts: np.ndarray) -> None:
    """Raise `InvalidInputError` unless at least one symbol has `MIN_TRAINING_BARS` bars."""
    if bar_counts.max() < MIN_TRAINING_BARS:
        raise InvalidInputError(
            Message(
                "Too short to train on: {symbol} has {count} usable bars, and at least one symbol needs "
                "{needed}. Give a longer history.",
                symbol=symbols[bar_counts.argmax()],
                count=bar_counts.max(),
                needed=MIN_TRAINING_BARS,
            )
        )


def _validate_range_length(range_name: Message, day_count: int, min_day_count: int, dates: np.ndarray) -> None:
    if day_count < min_day_count:
        raise InvalidInputError(
            Message(
                "The {name} range has {count} trading days; at least {minimum} are required. The bars run from {first} "
                "to {last}. Provide more history, or change --valid-from and --test-from; --valid-from must be "
                "earlier.",
                name=range_name,
                count=max(day_count, 0),
                minimum=min_day_count,
                first=dates[0],
                last=dates[-1],
            )
        )


def split(
    panel: Panel,
    valid_from: object = None,
    test_from: object = None,
    max_horizon: int = 1,
    cutoff_date: Day | None = None,
) -> DataSplit:
    """Split the dates with members. By default the last 15% are for testing and the previous 20% for validation.

    Each default is capped at 500 trading days. Dates after `cutoff_date` move no boundary and extend the test range.
    """
    validate_history_length(panel.symbols, np.diff(panel.symbol_offsets))
    dates = panel.dates[np.bincount(panel.date_index, panel.is_member) > 0]
    if not len(dates):
        raise InvalidInputError(Message("None of the symbols is a member on any of their days. Check --members."))
    min_holdout_days = MIN_HOLDOUT_DAYS + max_horizon

    def find_start_index(requested_date: object, end_index: int, default_length: int) -> int:
        if requested_date is not None:
            return int(np.searchsorted(dates, to_day(requested_date)))
        return end_index - max(min_holdout_days, min(_MAX_HOLDOUT_DAYS, default_length))

    date_count = len(dates) if cutoff_date is None else int(np.searchsorted(dates, cutoff_date, "right"))
    test_start = find_start_index(test_from, date_count, date_count * _TEST_PERCENT // 100)
    default_validation_days = test_start * _VALIDATION_PERCENT // (100 - _TEST_PERCENT)
    validation_start = find_start_index(valid_from, test_start, default_validation_days)

    _validate_range_length(Message("training"), validation_start, _MIN_TRAINING_DAYS + max_horizon, dates)
    _validate_range_length(Message("validation"), test_start - validation_start, min_holdout_days, dates)
    _validate_range_length(Message("test"), len(dates) - test_start, _MIN_TEST_DAYS, dates)
    return DataSplit(
        train=DateRange(dates[0], dates[validation_start - 1]),
        valid=DateRange(dates[validation_start], dates[test_start - 1]),
        test=DateRange(dates[test_start], dates[-1]),
    )
