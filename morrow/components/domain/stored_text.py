"""The stored form of translatable text."""

import re
from string import Formatter
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from morrow.components.domain.messages import Argument, Message

_NUMBER_FORMAT = re.compile(r"\+?\d{0,2},?(\.\d{1,2})?[dfge%]?")


def serialize_text(text: Argument) -> Any:
    """Return the stored form: `{"id", "arguments"}` for a `Message`, and any other value unchanged."""
    if not isinstance(text, Message):
        return text
    arguments = {name: serialize_text(value) for name, value in text.arguments.items()}
    return {"id": text.message_id, "arguments": arguments}


def _is_plain_field(field_name: str, format_spec: str | None) -> bool:
    return field_name.isidentifier() and _NUMBER_FORMAT.fullmatch(format_spec or "") is not None


def deserialize_text(document: Any) -> Any:
    """Invert `serialize_text`. Raise `ValueError` if the id has a placeholder that is not an argument's name."""
    if not isinstance(document, dict):
        return document
    arguments = {name: deserialize_text(value) for name, value in document["arguments"].items()}
    # A workspace may come from someone else, and a placeholder such as {name.attribute} could read any variable.
    for _, field_name, format_spec, _ in Formatter().parse(document["id"]):
        if field_name is not None and (field_name not in arguments or not _is_plain_field(field_name, format_spec)):
            raise ValueError(f"The stored message has an invalid placeholder {field_name!r}.")
    return Message(document["id"], **arguments)


# For fields that pydantic validates or stores: it would reduce a `Message` in a `str` field to its English text.
StoredText = Annotated[str, PlainValidator(deserialize_text), PlainSerializer(serialize_text)]
