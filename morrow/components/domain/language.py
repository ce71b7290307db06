"""Selecting the language of pages, notifications and terminal output."""

import locale
import os
from typing import Literal, cast, get_args

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message

Language = Literal["zh", "en"]
_SYSTEM_VARIABLES = ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")


def parse_language(language: str | None) -> Language | None:
    """Validate the `--language` option."""
    if language is not None and language not in get_args(Language):
        raise InvalidInputError(Message("--language {language!r} is not supported. Use zh or en.", language=language))
    return cast(Language | None, language)


def select_language(option: str | None, *configured: str | None) -> Language:
    """Return the first that is set: `option`, `MORROW_LANGUAGE`, each of `configured`, the system's language."""
    system_values = [os.environ.get(name) for name in _SYSTEM_VARIABLES]
    values = [option, os.environ.get("MORROW_LANGUAGE"), *configured, *system_values, locale.getlocale()[0]]
    selected = next(filter(None, values), "")
    return "zh" if selected.lower().startswith(("zh", "chinese")) else "en"
