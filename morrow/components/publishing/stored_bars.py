"""Loading a study's stored bars for the commands that do not run the pipeline."""

import pandas as pd

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.features.panel import Panel
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.peer_universe import PeerUniverse
from morrow.components.market.cleaning import clean
from morrow.components.market.peers import screen_bars_with_peers
from morrow.components.market.screening import ScreenedBars
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState


def load_screened_bars(context: CommandContext, state: StudyState, with_peers: bool = False) -> ScreenedBars:
    """Load the study's valid bars, and those of its peers if `with_peers` is set."""
    config = context.studies.resolve_config(state)
    bars = MarketDataLoader(context).load_bars(state.symbols, config).bars
    if bars.empty:
        raise InvalidInputError(
            Message(
                "{name} has no stored bars to use. `morrow run` reads or fetches them; for days before them, "
                "use `morrow backtest`.",
                name=state.name,
            )
        )
    universe = PeerUniverse.from_config(context, config) if with_peers else None
    screened = screen_bars_with_peers(universe.load_screened_bars() if universe else None, bars)
    screened.require_bars([])
    return screened


def load_outcome_panel(context: CommandContext, state: StudyState, ledger_rows: pd.DataFrame, panel: Panel) -> Panel:
    """Return `panel`, extended by the symbols in `ledger_rows` that have left the study, to evaluate those rows."""
    symbols = sorted({*panel.symbols, *ledger_rows["symbol"].unique()})
    if symbols == panel.symbols:
        return panel
    bars = MarketDataLoader(context).load_bars(symbols, context.studies.resolve_config(state)).bars
    return Panel(clean(bars)[0])
