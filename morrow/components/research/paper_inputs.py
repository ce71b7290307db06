"""Loading the bars of a paper's reproduction."""

from dataclasses import replace
from typing import NamedTuple

from morrow.components.domain.bars import get_symbols, sort_bars
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.features.panel import Panel
from morrow.components.ingestion.options import Input, normalize_options, parse_inputs
from morrow.components.ingestion.study_ingestion import IngestionResult, load_peer_bars, load_study_bars
from morrow.components.research.paper import Paper, prepare_unadjusted_bars
from morrow.components.storage.context import CommandContext


class PaperInputs(NamedTuple):
    """One symbol's bars. `panel` keeps every row, as the paper did, whereas validation drops the invalid ones."""

    context: CommandContext
    ingestion: IngestionResult
    ingestion_with_peers: IngestionResult | None
    panel: Panel


def load_paper_inputs(
    context: CommandContext,
    name: str,
    paper: Paper,
    *,
    data: Input | None,
    peers: Input | None,
    seed: int,
    source: str | None,
) -> PaperInputs:
    """Read `data`, or fetch the paper's symbol. Prices stay as the file adjusts them, as in the papers."""
    overrides = {"target": paper.target, "since": context.since, "seed": seed}
    overrides |= parse_inputs(context.workspace, [data or paper.symbol]).to_overrides()
    config = StudyConfig.parse(overrides, Message("the options"))
    ingestion = load_study_bars(context, name, config, source, convert_adjustment=False)
    bars = ingestion.load_bars(context).bars
    if len(get_symbols(bars)) > 1:
        if paper.symbol not in get_symbols(bars):
            raise InvalidInputError(
                Message(
                    "--data {path} has several symbols, and {symbol} is not among them.", path=data, symbol=paper.symbol
                )
            )
        bars = sort_bars(bars[bars["symbol"] == paper.symbol])
    ingestion = replace(ingestion, bars=bars)
    panel = Panel(prepare_unadjusted_bars(bars))
    if not peers:
        return PaperInputs(context, ingestion, None, panel)
    overrides |= normalize_options(context, peers=peers, test_from=str(paper.build_data_split(panel).test.first))
    ingestion_with_peers = replace(ingestion, config=StudyConfig.parse(overrides, Message("the options")))
    ingestion_with_peers = load_peer_bars(context, ingestion_with_peers, source, convert_adjustment=False)
    return PaperInputs(context, ingestion, ingestion_with_peers, panel)
