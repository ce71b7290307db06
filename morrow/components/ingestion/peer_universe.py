"""The stocks that a study's models train on and rank against.

A peer universe is ingested like a study. Studies with the same peers, dates and extra columns share one.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from morrow.components.domain.bars import Json
from morrow.components.domain.digest import compute_digest
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import PEER_GROUPS, StudyConfig
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.run_parameters import ResolvedStudy
from morrow.components.market.membership import UNIVERSE_INDEX_SYMBOLS
from morrow.components.market.peers import require_min_peer_count
from morrow.components.market.screening import ScreenedBars, screen_bars
from morrow.components.market.symbols import is_a_share
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState

MIN_STOCKS_WITHOUT_PEERS = 100  # a smaller study gains much from peers
_DEFAULT_PEERS = "csi300"
_STATE_NAME = "peers"
# Each past member costs a request. This period keeps a first load near 400 requests and its test range free of
# survivorship bias.
_COMPLETE_MEMBERSHIP_PERIOD = timedelta(days=550)
_HISTORY_YEARS = 5  # so that a stock's history fits in one Baostock response


def select_default_peers(config: StudyConfig, symbols: list[str]) -> str | None:
    """Return the peers of a new study that sets none: an index if it only fetches a few A-share stocks."""
    stock_count = sum(map(is_a_share, symbols))
    has_other_sources = config.files or config.market or config.members
    return _DEFAULT_PEERS if 0 < stock_count < MIN_STOCKS_WITHOUT_PEERS and not has_other_sources else None


@dataclass(frozen=True)
class PeerUniverse:
    """The peers `name` (an index, `all` or a path) of the study with `study_config`."""

    context: CommandContext
    name: str
    study_config: StudyConfig

    @classmethod
    def from_config(cls, context: CommandContext, config: StudyConfig) -> Self | None:
        """Return the study's peer universe, or None if it has none."""
        return cls(context, config.peer_group, config) if config.peer_group else None

    @property
    def is_fetched(self) -> bool:
        """Whether its bars come from a data provider and not from files."""
        return self.name in PEER_GROUPS

    @property
    def _key(self) -> str:
        return compute_digest(self.name, self.study_config.model_dump(include={"since", "test_from", "extras"}))

    def _create_state(self) -> StudyState:
        config = self.study_config
        overrides: Json = {"since": config.since and str(config.since), "extras": config.extras}
        if self.name not in UNIVERSE_INDEX_SYMBOLS:
            sources = {"market": True} if self.is_fetched else {"files": [self.name]}
            return StudyState(_STATE_NAME, overrides | sources)
        complete_from = config.test_from or (self.context.until or self.context.today) - _COMPLETE_MEMBERSHIP_PERIOD
        overrides["since"] = overrides["since"] or f"{complete_from.year - _HISTORY_YEARS}-01-01"
        return StudyState(_STATE_NAME, overrides | {"members": self.name}, complete_from=complete_from)

    def resolve_study(self) -> ResolvedStudy:
        """Return the stored or initial state, and the configuration with which the peers are ingested."""
        state = self.context.studies.load_peer_state(self._key) or self._create_state()
        shared_files = self.study_config.model_dump(include={"securities", "factors"})
        return ResolvedStudy(state, StudyConfig.parse(state.overrides | shared_files, Message("the peers")))

    def save_state(self, state: StudyState) -> None:
        """Store the state that ingestion returned."""
        self.context.studies.save_peer_state(self._key, state)

    def load_screened_bars(self) -> ScreenedBars:
        """Load the peers' stored bars without the invalid ones."""
        state, config = self.resolve_study()
        bars = MarketDataLoader(self.context).load_bars(state.symbols, config).bars
        if bars.empty:
            raise InvalidInputError(
                Message("The peers, {name}, have no stored bars. `morrow run` reads or fetches them.", name=self.name)
            )
        return require_min_peer_count(screen_bars(bars))
