"""Reference data in the workspace's `reference/` directory: the security master, index members and code changes."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path

from morrow.components.domain.bars import Json
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import CorruptFileError
from morrow.components.domain.messages import Message
from morrow.components.market.industries import UNDATED_START_DATE, IndustryClassification
from morrow.components.market.securities import Securities, Security, merge_securities
from morrow.components.storage.file_io import read_versioned_json, write_text_atomically
from morrow.components.storage.workspace import Workspace, require_format

log = logging.getLogger(__name__)
FORMAT = 1


@dataclass
class SecurityMaster:
    """The names, industries and listing dates of securities, by source. Dates are YYYY-MM-DD.

    Attributes:
        from_files: The names in bar files and watchlists. They have the lowest precedence.
        from_provider: The provider's security list.
        overrides: The entries from `ingest --securities`. They have the highest precedence.
        industry_history: For each symbol, the provider's industries by the date from which each was known.
        next_refresh_date: The date from which the provider is queried again.
    """

    from_files: Securities = field(default_factory=dict)
    from_provider: Securities = field(default_factory=dict)
    overrides: Securities = field(default_factory=dict)
    industry_history: dict[str, dict[str, str]] = field(default_factory=dict)
    next_refresh_date: str = ""

    def merge_sources(self, as_of: str = "9999") -> Securities:
        """Merge the sources, with the industries that were known on `as_of`; by default the latest."""
        industries = {}
        for symbol, history in self.industry_history.items():
            known_dates = [date for date in history if date <= as_of]
            if known_dates:
                industries[symbol] = Security(industry=history[max(known_dates)])
        return merge_securities(self.from_files, self.from_provider, industries, self.overrides)

    def build_industry_history(self, *extra_overrides: Securities) -> IndustryClassification:
        """Return the industries by date. One in `overrides` or `extra_overrides` replaces a symbol's whole history."""
        overridden_history = {
            symbol: {UNDATED_START_DATE: security.industry}
            for symbol, security in merge_securities(self.overrides, *extra_overrides).items()
            if security.industry
        }
        return IndustryClassification(self.industry_history | overridden_history)


def _serialize_securities(securities: Securities) -> Json:
    return {
        symbol: [security.name, security.industry, security.listed, security.delisted]
        for symbol, security in securities.items()
    }


def _deserialize_securities(document: Json) -> Securities:
    return {
        symbol: Security(name=name, industry=industry, listed=listing_date, delisted=delisting_date)
        for symbol, (name, industry, listing_date, delisting_date) in document.items()
    }


def _serialize_security_master(master: SecurityMaster) -> Json:
    return {
        "from_files": _serialize_securities(master.from_files),
        "from_service": _serialize_securities(master.from_provider),
        "given": _serialize_securities(master.overrides),
        "industries": master.industry_history,
        "refresh_on": master.next_refresh_date,
    }


def _deserialize_security_master(document: Json) -> SecurityMaster:
    return SecurityMaster(
        from_files=_deserialize_securities(document.get("from_files", {})),
        from_provider=_deserialize_securities(document.get("from_service", {})),
        overrides=_deserialize_securities(document.get("given", {})),
        industry_history=document.get("industries", {}),
        next_refresh_date=document.get("refresh_on", ""),
    )


def _serialize_member_lists(member_lists: dict[str, list[str]]) -> Json:
    """Store each date's list as `[added symbols, removed symbols]`, relative to the previous date's."""
    changes = {}
    previous_members: set[str] = set()
    for date in sorted(member_lists):
        members = set(member_lists[date])
        changes[date] = [sorted(members - previous_members), sorted(previous_members - members)]
        previous_members = members
    return {"changes": changes}


def _deserialize_member_lists(document: Json) -> dict[str, list[str]]:
    member_lists = {}
    members: set[str] = set()
    for date, (added_symbols, removed_symbols) in document.get("changes", {}).items():
        members = members.difference(removed_symbols).union(added_symbols)
        member_lists[date] = sorted(members)
    return member_lists


class ReferenceStore:
    """Reads and writes reference data. A missing or corrupt file is read as empty."""

    def __init__(self, workspace: Workspace) -> None:
        self._directory = workspace.root / "reference"

    def compute_signature(self) -> str:
        """Return a digest of the content of all reference files."""
        return compute_digest([path.read_bytes() for path in sorted(self._directory.glob("*.json"))])

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{name}.json"

    def _read_document(self, name: str) -> Json:
        path = self._get_path(name)
        try:
            document = read_versioned_json(path, Message("It is fetched or read again."))
        except FileNotFoundError:
            return {}
        except CorruptFileError as error:
            log.warning("%s", error)
            return {}
        require_format(document["format"], FORMAT, path)
        return document

    def _write_document(self, name: str, document: Json) -> None:
        text = json.dumps({"format": FORMAT, **document}, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        write_text_atomically(self._get_path(name), text)

    def load_security_master(self) -> SecurityMaster:
        """Read `securities.json`."""
        return _deserialize_security_master(self._read_document("securities"))

    def save_security_master(self, master: SecurityMaster) -> None:
        """Replace `securities.json`."""
        self._write_document("securities", _serialize_security_master(master))

    def save_names(self, names: dict[str, str]) -> None:
        """Add names from input files, by symbol, to the security master. It is written only if it changes."""
        if not names:
            return
        master = self.load_security_master()
        merged = master.from_files | {symbol: Security(name) for symbol, name in names.items()}
        if merged != master.from_files:
            master.from_files = merged
            self.save_security_master(master)

    def load_code_changes(self) -> dict[str, str]:
        """Return the current symbol of each renumbered stock, keyed by its former symbol."""
        return self._read_document("code-changes").get("symbols", {})

    def save_code_changes(self, code_changes: dict[str, str]) -> None:
        """Replace the mapping that `load_code_changes` returns."""
        self._write_document("code-changes", {"symbols": code_changes})

    def load_member_lists(self, index_symbol: str) -> dict[str, list[str]]:
        """Return the index's sorted members on each fetched date. A date before the provider's first list has none."""
        return _deserialize_member_lists(self._read_document(f"members-{index_symbol}"))

    def save_member_lists(self, index_symbol: str, member_lists: dict[str, list[str]]) -> None:
        """Replace the index's member lists, which are keyed by date (YYYY-MM-DD)."""
        self._write_document(f"members-{index_symbol}", _serialize_member_lists(member_lists))
