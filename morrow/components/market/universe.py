"""The reference data that a served model needs besides bars, and its stored format in the model's directory."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from morrow.components.domain.bars import Day, sort_bars
from morrow.components.market.factors import FactorTable
from morrow.components.market.industries import IndustryClassification
from morrow.components.market.membership import MembershipInterval, UniverseMembership
from morrow.components.market.peers import require_min_peer_count, screen_bars_with_peers
from morrow.components.market.screening import MIN_CROSS_SECTION_SIZE, ScreenedBars, screen_bars

_MEMBERS_FILE_NAME = "members.json"  # [[symbol, start, end], ...]
_PEERS_FILE_NAME = "peers.json"  # {"stays": [[symbol, start, end], ...], "own": [study symbol, ...]}
_INDUSTRIES_FILE_NAME = "industries.json"  # {symbol: {start date: industry}}


def _serialize_membership(membership: UniverseMembership) -> list[list[str]]:
    return [[interval.symbol, interval.start, interval.end] for interval in membership.intervals]


def _deserialize_membership(document: list[list[str]]) -> UniverseMembership:
    return UniverseMembership(
        [MembershipInterval(symbol=symbol, start=start, end=end) for symbol, start, end in document]
    )


def _read_optional_json(path: Path) -> Any:
    return json.loads(path.read_bytes()) if path.exists() else {}


@dataclass(frozen=True)
class Universe:
    """The membership, industries and peers of a study."""

    membership: UniverseMembership | None
    industries: IndustryClassification
    peer_membership: UniverseMembership | None = None
    study_symbols: list[str] = field(default_factory=list)  # some of the study's symbols may also be peers
    factors: FactorTable | None = None  # not stored: a loaded model reads them from the columns of its input

    def prepare_bars(self, bars: pd.DataFrame, peers: ScreenedBars | None = None) -> ScreenedBars:
        """Add the reference columns to `bars` and screen them.

        If `peers` is None and `bars` has at least `MIN_CROSS_SECTION_SIZE` peer symbols, those bars are the peers'.
        """
        bars = self.industries.add_industry_column(self.factors.add_factor_columns(bars) if self.factors else bars)
        if peers is None and self.peer_membership:
            is_peer = bars["symbol"].isin(self.peer_membership.symbols)
            if bars["symbol"][is_peer].nunique() >= MIN_CROSS_SECTION_SIZE:
                peers = require_min_peer_count(
                    screen_bars(self.peer_membership.add_member_column(sort_bars(bars[is_peer])))
                )
                is_forecast_target = ~is_peer | bars["symbol"].isin(self.study_symbols)
                if is_forecast_target.any():
                    bars = sort_bars(bars[is_forecast_target])
        return screen_bars_with_peers(peers, self.membership.add_member_column(bars) if self.membership else bars)

    def save(self, directory: Path, since: Day) -> None:
        """Write the JSON files to `directory`, without the membership intervals that ended before `since`."""
        if self.membership:
            intervals = _serialize_membership(self.membership.select_date_range(since))
            (directory / _MEMBERS_FILE_NAME).write_text(json.dumps(intervals))
        if self.peer_membership:
            document = {
                "stays": _serialize_membership(self.peer_membership.select_date_range(since)),
                "own": self.study_symbols,
            }
            (directory / _PEERS_FILE_NAME).write_text(json.dumps(document))
        if self.industries.history:
            (directory / _INDUSTRIES_FILE_NAME).write_text(json.dumps(self.industries.history))

    @classmethod
    def load(cls, directory: Path) -> "Universe":
        """Read what `save` wrote to `directory`. Each of the files is optional."""
        members_document = _read_optional_json(directory / _MEMBERS_FILE_NAME)
        peers_document = _read_optional_json(directory / _PEERS_FILE_NAME)
        return cls(
            membership=_deserialize_membership(members_document) if members_document else None,
            industries=IndustryClassification(_read_optional_json(directory / _INDUSTRIES_FILE_NAME)),
            peer_membership=_deserialize_membership(peers_document["stays"]) if peers_document else None,
            study_symbols=peers_document.get("own", []),
        )
