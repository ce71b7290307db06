"""Loading a study's stored bars and reference data."""

import logging
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from morrow.components.domain.bars import filter_bars_by_date
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.settings import StudyConfig
from morrow.components.market.factors import FactorTable
from morrow.components.market.incomplete_bars import drop_incomplete_bars
from morrow.components.market.industries import IndustryClassification
from morrow.components.market.membership import UNIVERSE_INDEX_SYMBOLS, UniverseMembership
from morrow.components.market.securities import Securities, merge_securities
from morrow.components.sources.files import compute_path_signature
from morrow.components.sources.readers.factor_tables import read_factors
from morrow.components.sources.readers.reference_tables import read_members, read_securities
from morrow.components.storage.bar_store import BarStore
from morrow.components.storage.context import CommandContext
from morrow.components.storage.reference_store import ReferenceStore

log = logging.getLogger(__name__)


class BarVisibility(NamedTuple):
    """How `until` and the clock filtered the stored bars."""

    latest_date: date = date.min  # of all stored bars, hidden or not
    has_hidden_bars: bool = False

    def merge_with(self, other: "BarVisibility") -> "BarVisibility":
        """Return the visibility of both sets of bars together."""
        return BarVisibility(max(self.latest_date, other.latest_date), self.has_hidden_bars or other.has_hidden_bars)


class LoadedBars(NamedTuple):
    """The visible bars with their reference columns."""

    bars: pd.DataFrame
    visibility: BarVisibility


def _get_optional_signature(path: Path) -> str | None:
    return compute_path_signature(path) if path.exists() else None


@dataclass(frozen=True)
class MarketDataLoader:
    """Reads from the store and from a study's reference files, within the date filter of `context`."""

    context: CommandContext

    def load_bars(self, symbols: list[str], config: StudyConfig) -> LoadedBars:
        """Load the completed bars of `symbols`, with the study's extra and reference columns."""
        context = self.context
        self._get_file_signatures(config)  # recorded before the files are read, so that a later edit is detected
        bars = BarStore(context.workspace).read_bars(symbols, config.extras)
        bars = filter_bars_by_date(bars, context.since or config.since)
        stored_count = len(bars)
        latest_date = bars["date"].max().date() if stored_count else date.min
        bars, _ = drop_incomplete_bars(filter_bars_by_date(bars, until=context.until), context.now)
        visibility = BarVisibility(latest_date, has_hidden_bars=len(bars) < stored_count)
        return LoadedBars(self.add_reference_columns(bars, config), visibility)

    def compute_signature(self, symbols: list[str], config: StudyConfig) -> str:
        """Return a digest that changes with anything that `load_bars` reads, without reading any bars."""
        context = self.context
        return compute_digest(
            self._get_file_signatures(config),
            context.securities,
            context.since,
            BarStore(context.workspace).compute_signature(symbols),
            ReferenceStore(context.workspace).compute_signature(),
            config.model_dump(),
        )

    def _get_file_signatures(self, config: StudyConfig) -> list[str | None]:
        names = filter(None, [config.members, config.securities, config.factors])
        paths = [self.context.workspace.root / name for name in names]
        return [self.context.file_cache.read_file(_get_optional_signature, path) for path in paths]

    def add_reference_columns(self, bars: pd.DataFrame, config: StudyConfig) -> pd.DataFrame:
        """Join the study's membership, industries and factors onto `bars`, each as known on the bar's date."""
        if membership := self.load_membership(config):
            bars = membership.add_member_column(bars)
        if industries := self.load_industries(config):
            bars = industries.add_industry_column(bars)
        if factors := self.load_factors(config):
            bars = factors.add_factor_columns(bars)
        return bars

    def load_factors(self, config: StudyConfig) -> FactorTable | None:
        """Load the `factors` file, if the study has one."""
        if not config.factors:
            return None
        return self.context.file_cache.read_file(read_factors, self.context.workspace.root / config.factors)

    def load_membership(self, config: StudyConfig) -> UniverseMembership | None:
        """Load the `members` file or the stored constituents of the index, if the study has either."""
        if config.members is None:
            return None
        if config.members not in UNIVERSE_INDEX_SYMBOLS:
            return self.context.file_cache.read_file(read_members, self.context.workspace.root / config.members)
        store = ReferenceStore(self.context.workspace)
        memberships = [
            UniverseMembership.from_constituent_lists(store.load_member_lists(index))
            for index in UNIVERSE_INDEX_SYMBOLS[config.members]
        ]
        return UniverseMembership([interval for membership in memberships for interval in membership.intervals])

    def load_securities(self, config: StudyConfig | None = None) -> Securities:
        """Merge the stored security master, the study's file and the command's; later ones take precedence."""
        context = self.context
        security_master = ReferenceStore(context.workspace).load_security_master()
        stored = security_master.merge_sources(str(context.until or context.today))
        return merge_securities(stored, self._load_study_securities(config), context.securities)

    def load_industries(self, config: StudyConfig) -> IndustryClassification:
        """Load each symbol's industry by date, from the same sources as `load_securities`."""
        security_master = ReferenceStore(self.context.workspace).load_security_master()
        return security_master.build_industry_history(self._load_study_securities(config), self.context.securities)

    def _load_study_securities(self, config: StudyConfig | None) -> Securities:
        if not config or not config.securities:
            return {}
        try:
            return self.context.file_cache.read_file(read_securities, self.context.workspace.root / config.securities)
        except InvalidInputError as error:
            log.warning("Names and industries are omitted. %s", error)
            return {}
