"""Why an alias changed or a champion is pinned.

The ledger's `reason` column and MLflow's tags store a reason as English text, so that other tools can show it.
`parse_reason` recovers its code and its translatable message. Logic compares codes, never the text.
"""

import re
from enum import StrEnum, auto
from functools import cache
from string import Formatter
from typing import NamedTuple

from morrow.components.domain.messages import Message


class ReasonCode(StrEnum):
    """The kinds of reason. `CUSTOM` is any other text, such as a user's own `--reason`."""

    LOWEST_LOSS = auto()
    BEST_RECURRENT_MODEL = auto()
    ENSEMBLE_PREFERRED = auto()
    BASELINE_PREFERRED = auto()
    SETTINGS_CHANGED = auto()
    REFITTED = auto()
    SHADOW_TEST_WON = auto()

    CHALLENGER_SELECTED = auto()
    CHALLENGER_REFITTED = auto()
    CHALLENGER_PROMOTED = auto()
    NO_CHALLENGER = auto()
    REPLACED = auto()
    PRECEDING_CHAMPION = auto()

    PROMOTED_MANUALLY = auto()
    ROLLED_BACK = auto()
    UNPINNED = auto()
    MOVED_IN_MLFLOW = auto()
    REMOVED_IN_MLFLOW = auto()
    MOVE_REVERTED = auto()
    UNREADABLE_MODEL = auto()
    MISSING_METRICS = auto()

    CUSTOM = auto()


class Reason(NamedTuple):
    """A parsed reason. `message` is a `Message` in the current wording or, for `CUSTOM`, the unchanged text."""

    code: ReasonCode
    message: str


# The current wording. An argument's value only declares its type. To reword an entry, add the old id to
# `_FORMER_TEMPLATES`: stored rows and tags keep it.
_MESSAGES = {
    ReasonCode.LOWEST_LOSS: Message("the lowest pinball loss on validation"),
    ReasonCode.BEST_RECURRENT_MODEL: Message("the recurrent model with the lowest pinball loss on validation"),
    ReasonCode.ENSEMBLE_PREFERRED: Message("no single network was significantly better on validation"),
    ReasonCode.BASELINE_PREFERRED: Message(
        "the best network, {network}, was worse on validation (p = {p_value:.3f})", network="", p_value=0.0
    ),
    ReasonCode.SETTINGS_CHANGED: Message(
        "{reason}; the champion was selected again because the study's target, peers or models changed", reason=""
    ),
    ReasonCode.REFITTED: Message("the champion's recipe, refitted on newer bars"),
    ReasonCode.SHADOW_TEST_WON: Message("it beat the champion in the ledger over {days} days", days=0),
    ReasonCode.CHALLENGER_SELECTED: Message("the next best model on validation"),
    ReasonCode.CHALLENGER_REFITTED: Message("refitted during its shadow test"),
    ReasonCode.CHALLENGER_PROMOTED: Message("its recipe is now the champion's"),
    ReasonCode.NO_CHALLENGER: Message("no other model is eligible as the challenger"),
    ReasonCode.REPLACED: Message("replaced by version {number}", number=0),
    ReasonCode.PRECEDING_CHAMPION: Message("the champion before version {number}", number=0),
    ReasonCode.PROMOTED_MANUALLY: Message("promoted by a person"),
    ReasonCode.ROLLED_BACK: Message("rolled back by a person"),
    ReasonCode.UNPINNED: Message("promotion is automatic again"),
    ReasonCode.MOVED_IN_MLFLOW: Message("the alias was moved in MLflow"),
    ReasonCode.REMOVED_IN_MLFLOW: Message("the champion was removed in MLflow"),
    ReasonCode.MOVE_REVERTED: Message("The move of the champion alias in MLflow is undone. {cause}", cause=""),
    ReasonCode.UNREADABLE_MODEL: Message(
        "Version {number} has no readable morrow model at {location}. Register a model that `morrow run` or "
        "`morrow backtest` logged.",
        number=0,
        location="",
    ),
    ReasonCode.MISSING_METRICS: Message(
        "Version {number} has no test metrics in its source run. Register a model that `morrow run` or "
        "`morrow backtest` logged.",
        number=0,
    ),
}
_FORMER_TEMPLATES = {
    "{reason}; the study's target or models changed, so it starts afresh": ReasonCode.SETTINGS_CHANGED,
    "{reason}; the study's target, peers or models changed, so it starts afresh": ReasonCode.SETTINGS_CHANGED,
    "next in line on validation": ReasonCode.CHALLENGER_SELECTED,
    "refitted during its trial": ReasonCode.CHALLENGER_REFITTED,
    "its recipe is the champion's now": ReasonCode.CHALLENGER_PROMOTED,
    "no other model is fit to challenge": ReasonCode.NO_CHALLENGER,
}
_ARGUMENT_PATTERNS = {int: r"\d+", float: r"\d+\.\d+", str: r".+"}


def format_reason(code: ReasonCode, **arguments: object) -> Message:
    """Return the message for `code`, to show or to store. `CUSTOM` has none."""
    return Message(_MESSAGES[code].message_id, **arguments)


def _compile_template(template: str, code: ReasonCode) -> re.Pattern[str]:
    """Return a pattern that matches the formatted `template`, with a named group for each argument."""
    pattern = ""
    for literal, name, _, _ in Formatter().parse(template):
        pattern += re.escape(literal)
        if name:
            argument_type = type(_MESSAGES[code].arguments[name])
            pattern += f"(?P<{name}>{_ARGUMENT_PATTERNS[argument_type]})"
    return re.compile(pattern)


@cache
def _build_decoding_table() -> dict[re.Pattern[str], ReasonCode]:
    templates = {message.message_id: code for code, message in _MESSAGES.items()} | _FORMER_TEMPLATES
    return {_compile_template(template, code): code for template, code in templates.items()}


def _parse_argument(code: ReasonCode, name: str, text: str) -> object:
    """Convert `text` to the argument's declared type. A text argument may itself be a reason."""
    argument_type = type(_MESSAGES[code].arguments[name])
    return parse_reason(text).message if argument_type is str else argument_type(text)


def parse_reason(text: str) -> Reason:
    """Classify a reason that this or an earlier version of morrow stored."""
    for pattern, code in _build_decoding_table().items():
        match = pattern.fullmatch(text)
        if match:
            arguments = {name: _parse_argument(code, name, value) for name, value in match.groupdict().items()}
            return Reason(code, format_reason(code, **arguments))
    return Reason(ReasonCode.CUSTOM, text)
