"""Loading the bars, peers, scores and benchmark of a backtest."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from morrow.components.domain.bars import EXTERNAL_SCORE_COLUMN, MEMBER_COLUMN, get_dates, to_day
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.features.panel import Panel
from morrow.components.features.spans import MIN_DAYS_BEFORE_TEST, MIN_HOLDOUT_DAYS
from morrow.components.ingestion.options import parse_inputs
from morrow.components.ingestion.peer_universe import select_default_peers
from morrow.components.ingestion.study_ingestion import IngestionResult, load_peer_bars, load_study_bars
from morrow.components.market.cleaning import clean
from morrow.components.market.securities import Security, merge_securities
from morrow.components.portfolio.benchmark import TOTAL_RETURN_COLUMN, validate_benchmark_bars
from morrow.components.portfolio.scores import align_scores
from morrow.components.sources.readers.factor_tables import read_scores
from morrow.components.storage.context import CommandContext


class BacktestInputs(NamedTuple):
    """`context` includes the names from the bar files. `benchmark_index` is set by `--benchmark`."""

    context: CommandContext
    ingestion: IngestionResult
    benchmark_index: Panel | None


def has_trained_models(config: StudyConfig) -> bool:
    """Return whether the backtest trains models, and does not only evaluate the user's scores."""
    return bool(config.models) or not config.scores


def _add_user_scores(context: CommandContext, ingestion: IngestionResult) -> IngestionResult:
    """Join the `scores` file onto the bars. By default the test range starts with the first score."""
    config = ingestion.config
    bars = ingestion.load_bars(context).bars
    scores = align_scores(bars, read_scores(context.workspace.root / str(config.scores)))
    dates = np.unique(get_dates(bars))
    scored_dates = get_dates(bars)[np.isfinite(scores)]
    if not len(scored_dates) or (config.test_from and scored_dates.max() < to_day(config.test_from)):
        raise InvalidInputError(
            Message("--scores {path} has no score for these symbols on the days of the test range.", path=config.scores)
        )
    earliest_test_date = dates[: MIN_DAYS_BEFORE_TEST + max(config.horizons) * 2 + 1][-1]
    test_from = config.test_from or max(scored_dates.min(), earliest_test_date).item()
    valid_from = config.valid_from
    if not valid_from and not config.models:  # only naive's interval is fitted, so a minimal validation range is enough
        valid_index = int(np.searchsorted(dates, to_day(test_from))) - MIN_HOLDOUT_DAYS - max(config.horizons)
        valid_from = dates[max(0, valid_index)].item()
    config = config.model_copy(update={"test_from": test_from, "valid_from": valid_from})
    return replace(ingestion, config=config, bars=bars.assign(**{EXTERNAL_SCORE_COLUMN: scores}))


def _find_traded_dates(bars: pd.DataFrame, config: StudyConfig) -> np.ndarray:
    dates = get_dates(bars)
    is_traded = dates >= to_day(config.test_from)
    if MEMBER_COLUMN in bars:
        is_traded &= bars[MEMBER_COLUMN].to_numpy(bool)
    if EXTERNAL_SCORE_COLUMN in bars:
        is_traded &= bars[EXTERNAL_SCORE_COLUMN].notna().to_numpy()
    return np.unique(dates[is_traded])


def _load_index(context: CommandContext, ingestion: IngestionResult, source: str | None) -> Panel | None:
    benchmark = ingestion.config.benchmark
    if benchmark is None:
        return None
    path = context.workspace.root / benchmark
    sources = parse_inputs(context.workspace, [path if path.exists() else benchmark])
    extras = [TOTAL_RETURN_COLUMN] if path.exists() else []
    config = StudyConfig.parse(sources.to_overrides() | {"extras": extras}, "--benchmark")
    bars = load_study_bars(context, "benchmark", config, source).load_bars(context).bars
    index = Panel(clean(bars)[0])
    traded_dates = _find_traded_dates(ingestion.load_bars(context).bars, ingestion.config)
    if len(traded_dates):
        validate_benchmark_bars(index, traded_dates)
    return index


def load_backtest_inputs(context: CommandContext, name: str, config: StudyConfig, source: str | None) -> BacktestInputs:
    """Read or fetch everything that the backtest `name` needs. Files are not stored."""
    ingestion = load_study_bars(context, name, config, source)
    file_securities = {symbol: Security(short_name) for symbol, short_name in ingestion.security_names.items()}
    context = replace(context, securities=merge_securities(file_securities, context.securities))
    if has_trained_models(config):
        config = config.model_copy(update={"peers": config.peers or select_default_peers(config, config.symbols)})
        ingestion = load_peer_bars(context, replace(ingestion, config=config), source)
    if config.scores:
        ingestion = _add_user_scores(context, ingestion)
    return BacktestInputs(context, ingestion, _load_index(context, ingestion, source))
