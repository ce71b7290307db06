"""User-facing text that keeps its gettext message id and arguments, so that it can be translated when it is shown."""

from collections.abc import Iterable
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

Argument = str | int | float


def _normalize_argument(value: object) -> Argument:
    """Reduce `value` to a type that JSON can store. Numbers stay numbers, so that format specifications apply."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float | Real) and not isinstance(value, bool):
        return float(value)
    return str(value)


class Message(str):
    """The English text of `message_id.format(**arguments)`.

    String operations such as `+` and f-strings return a plain `str`, which cannot be translated. Combine messages by
    passing one as an argument of another, or with `join_messages`.
    """

    message_id: str
    arguments: dict[str, Argument]

    def __new__(cls, message_id: str, /, **arguments: object) -> Self:
        normalized = {name: _normalize_argument(value) for name, value in arguments.items()}
        message = super().__new__(cls, message_id.format(**normalized))
        message.message_id = message_id
        message.arguments = normalized
        return message

    def __str__(self) -> str:
        """Return the message itself, so that `str(error)` of an exception raised with one is still translatable."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Message, self.message_id, **self.arguments), ()


def join_messages(parts: Iterable[object], separator: str = " ") -> Message:
    """Concatenate `parts`, each of which is translated separately. Empty parts and None are skipped."""
    arguments = {f"part{index}": part for index, part in enumerate(filter(None, parts))}
    template = separator.join(f"{{{name}}}" for name in arguments)
    return Message(template, **arguments)
