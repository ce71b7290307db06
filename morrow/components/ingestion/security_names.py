"""Resolving security names in a command's inputs to symbols."""

from collections.abc import Sequence
from pathlib import Path

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import Input
from morrow.components.ingestion.provider_router import ProviderRouter
from morrow.components.ingestion.reference_data import refresh_security_master
from morrow.components.market.securities import Securities, find_symbols_by_name
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.storage.context import CommandContext
from morrow.components.storage.reference_store import ReferenceStore

_MAX_NAME_LENGTH = 20
_PATH_AND_LIST_CHARACTERS = frozenset("./\\,，")
_MAX_SUGGESTIONS = 5


def _is_possible_name(context: CommandContext, value: Input) -> bool:
    """Return whether `value` is short non-ASCII text that is not a symbol, a path or a list."""
    if not isinstance(value, str) or value.isascii():
        return False
    if len(value) > _MAX_NAME_LENGTH or _PATH_AND_LIST_CHARACTERS.intersection(value):
        return False
    return not (
        parse_mainland_symbol(value)
        or Path(value).exists()
        or context.workspace.get_path("bars", value, ".parquet").exists()
    )


def _resolve_name(name: str, securities: Securities) -> str:
    """Return the only symbol with `name`, or raise an error that suggests symbols."""
    matches = find_symbols_by_name(name, securities)
    if len(matches) == 1:
        return matches[0]
    if matches:
        reason = Message(
            "{name} does not exist as a file, and is the name of {count} securities. Give its code.",
            name=name,
            count=len(matches),
        )
    else:
        reason = Message(
            "{name} does not exist as a file, and is the name of no known security. Give its code.", name=name
        )
    similar_symbols = matches or [symbol for symbol, security in securities.items() if name in (security.name or "")]
    suggestions = [
        Message("{name} is {symbol}.", name=securities[symbol].name, symbol=symbol)
        for symbol in similar_symbols[:_MAX_SUGGESTIONS]
    ]
    raise InvalidInputError(join_messages([reason, *suggestions]))


def resolve_security_names(context: CommandContext, inputs: Sequence[Input], source: str | None) -> list[Input]:
    """Return `inputs` with each security name replaced by its symbol. Only an unknown name causes a provider query."""
    names = [str(value) for value in inputs if _is_possible_name(context, value)]
    securities = MarketDataLoader(context).load_securities() if names else {}
    if not all(find_symbols_by_name(name, securities) for name in names):
        with ProviderRouter(context.settings, source) as router:
            refresh_security_master(ReferenceStore(context.workspace), router, context.today, force=True)
        securities = MarketDataLoader(context).load_securities()
    symbols_by_name: dict[Input, Input] = {name: _resolve_name(name, securities) for name in names}
    return [symbols_by_name.get(value, value) for value in inputs]
