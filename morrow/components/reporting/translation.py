"""Translating a `Message` when it is displayed."""

from functools import cache
from importlib.resources import files
from string import Formatter

from morrow.components.domain.messages import Message

_SOURCE_LANGUAGE = "en"
_FORMATTER = Formatter()
_CHINESE_SENTENCE_ENDINGS = ("。", "？", "！")


@cache
def _load_catalog(language: str) -> dict[str, str]:
    """Return the translations of the gettext catalog by message id."""
    from babel.messages.pofile import read_po  # deferred: English output needs no catalog

    path = files(__package__) / "locale" / language / "LC_MESSAGES" / "morrow.po"
    with path.open("rb") as file:
        return {str(entry.id): str(entry.string) for entry in read_po(file) if entry.id and entry.string}


class Translator:
    """Translates a `Message` by its id. A plain `str`, such as a user's own text, is returned unchanged."""

    def __init__(self, language: str) -> None:
        self.language = language

    def __call__(self, text: str) -> str:
        """Return `text` in the translator's language. An id without a translation keeps its English template."""
        if self.language == _SOURCE_LANGUAGE or not isinstance(text, Message):
            return text
        translation = _load_catalog(self.language).get(text.message_id)
        if translation and not text.arguments:
            return translation.format()
        result = ""
        formatted_arguments = {}
        for literal, name, format_spec, conversion in _FORMATTER.parse(text.message_id):
            # `join_messages` separates sentences with a space, which Chinese omits.
            if literal != " " or not result.endswith(_CHINESE_SENTENCE_ENDINGS):
                result += literal
            if name:
                formatted_arguments[name] = self._format_argument(text.arguments[name], conversion, format_spec or "")
                result += formatted_arguments[name]
        return translation.format(**formatted_arguments) if translation else result

    def _format_argument(self, value: object, conversion: str | None, format_spec: str) -> str:
        if isinstance(value, Message):
            value = self(value)
        return format(_FORMATTER.convert_field(value, conversion), format_spec)
