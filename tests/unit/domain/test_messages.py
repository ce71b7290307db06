"""A message keeps its id and arguments wherever it is passed or stored."""

import copy
import json
import pickle
from datetime import date
from pathlib import Path
from string import Formatter

import numpy as np
import pytest
from babel.messages.extract import extract_from_dir

import morrow
from morrow.components.domain.errors import MorrowError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.domain.stored_text import deserialize_text, serialize_text

NESTED_MESSAGE = Message(
    "{count:,} bars through {day}: {reason}",
    count=np.int64(1200),
    day=date(2024, 6, 28),
    reason=Message("{share:.1%} are missing", share=np.float32(0.25)),
)


def round_trip_through_json(message):
    return deserialize_text(json.loads(json.dumps(serialize_text(message))))


def test_message_equals_its_english_text():
    assert NESTED_MESSAGE == "1,200 bars through 2024-06-28: 25.0% are missing"


@pytest.mark.parametrize(
    "transport",
    [
        round_trip_through_json,
        copy.deepcopy,
        lambda message: pickle.loads(pickle.dumps(message)),
        lambda message: str(MorrowError(message)),
    ],
    ids=["json", "deepcopy", "pickle", "exception"],
)
def test_id_and_arguments_survive(transport):
    message = transport(NESTED_MESSAGE)
    assert message == NESTED_MESSAGE
    assert message.message_id == NESTED_MESSAGE.message_id
    assert message.arguments["reason"].arguments == {"share": 0.25}


def test_joined_text_is_not_parsed_for_placeholders():
    assert join_messages(["{a}", None, "", "b"], "; ") == "{a}; b"


@pytest.mark.parametrize(
    "message_id", ["{name.__class__}", "{name[0]}", "{name:999999999}", "{name:{name}}", "{other}"]
)
def test_stored_id_can_only_substitute_its_arguments(message_id):
    with pytest.raises(ValueError, match="invalid placeholder"):
        deserialize_text({"id": message_id, "arguments": {"name": "text"}})


def test_every_message_in_the_source_can_be_stored():
    extracted = extract_from_dir(Path(morrow.__file__).parent, keywords={"Message": None})
    message_ids = {message_id for _, _, message_id, *_ in extracted}
    assert len(message_ids) > 500
    for message_id in message_ids:
        arguments = {name: 1 for _, name, *_ in Formatter().parse(message_id) if name}
        assert round_trip_through_json(Message(message_id, **arguments)).message_id == message_id
