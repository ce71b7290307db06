"""Data issues and settings errors keep their message ids, so that they can be translated."""

import pytest

from morrow.components.domain.data_quality import DataIssue
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import Settings


def collect_message_ids(text):
    if not isinstance(text, Message):
        return set()
    return {text.message_id}.union(*map(collect_message_ids, text.arguments.values()))


def test_data_issue_converts_to_a_message():
    text = str(DataIssue("600000.SH", "2024-01-02", Message("{count} bars", count=2)))
    assert text == "600000.SH 2024-01-02: 2 bars"
    assert "{count} bars" in collect_message_ids(text)


@pytest.mark.parametrize(
    ("values", "expected_text", "expected_id"),
    [
        (
            {"defaults": {"horizon": [1]}},
            "morrow.toml: unknown setting 'defaults.horizon'. Did you mean 'horizons'?",
            "unknown setting '{key}'. Did you mean '{suggestion}'?",
        ),
        (
            {"defaults": {"hold": 61}},
            "morrow.toml: defaults.hold = 61: Input should be less than or equal to 60",
            "Input should be less than or equal to {bound}",
        ),
        (
            {"schedule": {"timezone": "Mars"}},
            "morrow.toml: schedule.timezone = 'Mars': not a time zone; use a name such as Asia/Shanghai",
            "not a time zone; use a name such as Asia/Shanghai",
        ),
    ],
)
def test_invalid_setting_raises_a_message_with_its_key(values, expected_text, expected_id):
    with pytest.raises(InvalidInputError) as error_info:
        Settings.parse(values, "morrow.toml")
    assert str(error_info.value) == expected_text
    assert expected_id in collect_message_ids(str(error_info.value))
