"""Parsing a command's options and INPUT arguments."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from morrow.components.domain import clock
from morrow.components.domain.bars import Json
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.language import parse_language
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import PEER_GROUPS
from morrow.components.market.membership import UNIVERSE_INDEX_SYMBOLS
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.sources.files import get_data_file_stem
from morrow.components.sources.readers.factor_tables import read_factors
from morrow.components.sources.readers.reference_tables import read_members, read_securities
from morrow.components.storage.context import CommandContext, FileCache
from morrow.components.storage.workspace import Workspace
from morrow.components.storage.workspace_trust import initialize_workspace_trust

WATCHLIST = "watchlist"  # the default name of a study with several inputs
_MAX_NAME_BYTES = 80
Input = str | Path
DateOption = str | date | None


class StudySources(NamedTuple):
    """Where a study's bars come from. The field names are settings keys."""

    symbols: list[str]
    files: list[str]
    symbols_file: str | None = None
    market: bool = False

    def to_overrides(self) -> Json:
        """Return the settings that replace all earlier sources of a study."""
        return self._asdict()


def parse_date(value: DateOption, option: str) -> date | None:
    """Parse YYYY-MM-DD, YYYY/M/D, YYYY.M.D or YYYYMMDD. `option` names the value in the error message."""
    if value is None or isinstance(value, date):
        return value
    error = InvalidInputError(
        Message("{option} {value!r} is not a date. Write it as YYYY-MM-DD.", option=option, value=value)
    )
    match = re.fullmatch(r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)", value.strip()) if isinstance(value, str) else None
    if match is None:
        raise error
    try:
        return date(*map(int, match.groups()))
    except ValueError:
        raise error from None


def create_context(
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    securities: Input | None = None,
    language: str | None = None,
) -> CommandContext:
    """Validate the options that all commands share, and open or create the workspace."""
    since_date = parse_date(since, "--since")
    until_date = parse_date(until, "--until")
    if since_date and until_date and since_date > until_date:
        raise InvalidInputError(
            Message("--since {since} is after --until {until}. Swap them.", since=since_date, until=until_date)
        )
    opened_workspace = Workspace(workspace)
    settings = opened_workspace.settings
    initialize_workspace_trust(opened_workspace)
    file_cache = FileCache()
    return CommandContext(
        workspace=opened_workspace,
        settings=settings,
        now=clock.get_current_time(),
        since=since_date,
        until=until_date,
        language=parse_language(language),
        securities=file_cache.read_file(read_securities, Path(securities).expanduser().resolve()) if securities else {},
        file_cache=file_cache,
    )


def sanitize_study_name(text: str) -> str:
    """Replace the characters that a study name cannot contain, and truncate it to the maximum length."""
    name = re.sub(r"""[/\\:@%?#'"]""", "_", text)
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _to_stored_path(workspace: Workspace, path: Input) -> str:
    """Resolve `path`. Inside the workspace it is made relative, so that the workspace can be moved."""
    resolved = Path(path).expanduser().resolve()
    return str(resolved.relative_to(workspace.root) if resolved.is_relative_to(workspace.root) else resolved)


def _normalize_peers(workspace: Workspace, peers: Input) -> Input:
    if str(peers).lower() in (*PEER_GROUPS, "none"):
        return peers
    if not Path(peers).expanduser().exists():
        raise InvalidInputError(
            Message(
                "--peers {peers} is not a file or a directory. Give a path, or one of {peer_groups}, none.",
                peers=peers,
                peer_groups=", ".join(PEER_GROUPS),
            )
        )
    return _to_stored_path(workspace, peers)


def normalize_options(context: CommandContext, **options: Any) -> Json:
    """Return the options that are not None, in the form in which a study stores them.

    A list may be given as comma-separated text. The members and factors files are read, so that an invalid one is
    rejected before any work starts.
    """
    workspace = context.workspace
    overrides = {name: value for name, value in options.items() if value is not None}
    for name in overrides.keys() & {"models", "horizons", "extras"}:
        if isinstance(overrides[name], str):
            overrides[name] = [item.strip() for item in overrides[name].split(",")]
    for name in overrides.keys() & {"since", "valid_from", "test_from"}:
        overrides[name] = str(parse_date(overrides[name], "--" + name.replace("_", "-")))
    for name in overrides.keys() & {"securities", "factors", "scores", "trades"}:
        is_unset = str(overrides[name]).lower() == "none"
        overrides[name] = None if is_unset else _to_stored_path(workspace, overrides[name])
    if str(overrides.get("members", "none")).lower() not in (*UNIVERSE_INDEX_SYMBOLS, "none"):
        overrides["members"] = _to_stored_path(workspace, overrides["members"])
        context.file_cache.read_file(read_members, workspace.root / overrides["members"])
    if "peers" in overrides:
        overrides["peers"] = _normalize_peers(workspace, overrides["peers"])
    if overrides.get("factors"):
        context.file_cache.read_file(read_factors, workspace.root / overrides["factors"])
    if "benchmark" in overrides:
        benchmark = overrides["benchmark"]
        is_file = Path(benchmark).expanduser().exists()
        overrides["benchmark"] = _to_stored_path(workspace, benchmark) if is_file else str(benchmark)
    return overrides


def parse_inputs(workspace: Workspace, inputs: Sequence[Input]) -> StudySources:
    """Classify each INPUT as a path, a stored symbol or a comma-separated list of A-share codes."""
    symbols: list[str] = []
    files: list[str] = []
    for value in map(str, inputs):
        codes = [parse_mainland_symbol(item) for item in re.split("[,，]", value)]
        if value and Path(value).expanduser().exists():
            files.append(_to_stored_path(workspace, value))
        elif workspace.get_path("bars", value[:_MAX_NAME_BYTES], ".parquet").exists():
            symbols.append(value)
        elif all(codes):
            symbols += map(str, codes)
        else:
            raise InvalidInputError(
                Message(
                    "INPUT {value} does not exist and is not an A-share symbol. Give a file, a directory, or a code "
                    "such as 601857.",
                    value=value,
                )
            )
    return StudySources(symbols=list(dict.fromkeys(symbols)), files=list(dict.fromkeys(files)))


def derive_study_name(workspace: Workspace, inputs: Sequence[Input], members: str | None = None) -> str:
    """Name a study after its single input or, without inputs, after `members`. Several inputs give `WATCHLIST`."""
    if members and not inputs:
        return sanitize_study_name(
            members.lower() if members.lower() in UNIVERSE_INDEX_SYMBOLS else get_data_file_stem(Path(members))
        )
    sources = parse_inputs(workspace, inputs)
    names = [*sources.symbols, *(get_data_file_stem(workspace.root / path) for path in sources.files)]
    return sanitize_study_name(names[0]) if len(names) == 1 else WATCHLIST
