"""Decoding the reasons that the ledger and MLflow's tags store as English text."""

import pytest

from morrow.components.domain.messages import Message
from morrow.components.tracking.reasons import ReasonCode, format_reason, parse_reason

ARGUMENTS = {
    "network": "gru",
    "p_value": 0.012,
    "reason": "the lowest pinball loss on validation",
    "days": 40,
    "number": 3,
    "cause": "Version 3 is unusable.",
    "location": "file:///models/3",
}


@pytest.mark.parametrize("code", [code for code in ReasonCode if code is not ReasonCode.CUSTOM])
def test_stored_text_decodes_to_its_code_and_message(code):
    expected = format_reason(code, **ARGUMENTS)
    reason = parse_reason(f"{expected}")
    assert reason.code is code
    assert reason.message == expected
    assert reason.message.message_id == expected.message_id


@pytest.mark.parametrize(
    ("text", "expected_code"),
    [
        ("the champion's recipe, refitted on newer bars", ReasonCode.REFITTED),
        ("promotion is automatic again", ReasonCode.UNPINNED),
        ("the alias was moved in MLflow", ReasonCode.MOVED_IN_MLFLOW),
        ("it beat the champion in the ledger over 25 days", ReasonCode.SHADOW_TEST_WON),
        ("next in line on validation", ReasonCode.CHALLENGER_SELECTED),
        ("refitted during its trial", ReasonCode.CHALLENGER_REFITTED),
        ("its recipe is the champion's now", ReasonCode.CHALLENGER_PROMOTED),
        ("no other model is fit to challenge", ReasonCode.NO_CHALLENGER),
    ],
)
def test_wording_of_earlier_versions_is_classified(text, expected_code):
    assert parse_reason(text).code is expected_code


@pytest.mark.parametrize("settings", ["target or models", "target, peers or models"])
def test_nested_reason_is_decoded(settings):
    selection = "the best network, gru, was worse on validation (p = 0.012)"
    reason = parse_reason(f"{selection}; the study's {settings} changed, so it starts afresh")
    assert reason.code is ReasonCode.SETTINGS_CHANGED
    assert reason.message.arguments["reason"].arguments == {"network": "gru", "p_value": 0.012}


@pytest.mark.parametrize("text", ["replaced by version two", "{braces} and 100%", "模型不稳定", ""])
def test_custom_reason_is_unchanged(text):
    reason = parse_reason(text)
    assert reason.code is ReasonCode.CUSTOM
    assert reason.message == text
    assert not isinstance(reason.message, Message)
