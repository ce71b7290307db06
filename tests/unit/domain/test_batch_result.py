"""The result and the exit status of a command over several studies."""

import pytest

from morrow.components.domain.batch_result import BatchResult
from morrow.components.domain.errors import DataNotReadyError, InvalidInputError, MorrowError


def build_batch(**outcomes):
    batch = BatchResult()
    for study, outcome in outcomes.items():
        batch.add_outcome(study, outcome)
    return batch


def test_single_result_is_unwrapped():
    assert build_batch(banks="result").unwrap_or_raise() == "result"


@pytest.mark.parametrize(
    ("error_classes", "expected_exit_status"),
    [
        ((DataNotReadyError, DataNotReadyError), 3),
        ((InvalidInputError, InvalidInputError), 2),
        ((InvalidInputError, DataNotReadyError), 1),
    ],
)
def test_errors_keep_their_exit_status_only_if_all_share_it(error_classes, expected_exit_status):
    batch = build_batch(banks=error_classes[0]("first"), oil=error_classes[1]("second"), steel="result")
    with pytest.raises(MorrowError, match="banks: first\noil: second") as error_info:
        batch.unwrap_or_raise()
    assert error_info.value.exit_status == expected_exit_status
    assert error_info.value.result.results == {"steel": "result"}


def test_successful_retry_removes_the_error_of_a_late_study():
    batch = build_batch(banks=DataNotReadyError("late"), oil="first result")
    batch.merge_retry(build_batch(banks="second result"))
    assert batch.unwrap_or_raise().results == {"oil": "first result", "banks": "second result"}
