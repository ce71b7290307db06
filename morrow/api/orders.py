"""Generating the next trading day's orders from the latest scores."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from morrow.api.champion import build_no_champion_error
from morrow.api.results import OrdersResult
from morrow.api.serialization import ORDER_KEYS, serialize_order
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.domain.settings import StudyConfig
from morrow.components.features.panel import Panel
from morrow.components.ingestion.options import DateOption, Input, create_context, normalize_options
from morrow.components.portfolio.scores import align_scores
from morrow.components.publishing.forecast_batch import load_forecast_batch
from morrow.components.publishing.order_list import (
    BrokerOrder,
    align_forecast_scores,
    build_order_list,
    require_current_bars,
)
from morrow.components.publishing.stored_bars import load_screened_bars
from morrow.components.reporting.csv_export import write_csv
from morrow.components.reporting.forecast_report import ForecastReport
from morrow.components.sources.readers.factor_tables import read_scores
from morrow.components.sources.readers.positions import read_positions
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import load_registry_state

_MAX_CASH = 10**13


class _ScoredPanel(NamedTuple):
    panel: Panel
    scores: np.ndarray  # one for each row of `panel`
    warnings: list[str]


def _parse_cash(cash: float | None) -> float:
    if cash is None:
        raise InvalidInputError(
            Message(
                "Give --cash, the money that is free to spend: 0 or more. "
                "The `cash` setting is a backtest's initial capital, and is not used for orders."
            )
        )
    if not 0 <= cash <= _MAX_CASH:
        raise InvalidInputError(Message("--cash {cash} must be from 0 to {maximum:,}.", cash=cash, maximum=_MAX_CASH))
    return float(cash)


def _load_current_panel(context: CommandContext, state: StudyState, has_peers: bool) -> Panel:
    panel = Panel(load_screened_bars(context, state, has_peers).bars)
    require_current_bars(context, panel)
    return panel


def _load_scores(context: CommandContext, state: StudyState, config: StudyConfig) -> _ScoredPanel:
    """Return the scores of the `scores` file if that is set, and otherwise those of the champion."""
    if config.scores:
        panel = _load_current_panel(context, state, has_peers=False)
        scores = align_scores(panel.bars, read_scores(context.workspace.root / config.scores))
        warning = Message("The scores of --scores have no proven skill here. Evaluate them with `morrow backtest`.")
        return _ScoredPanel(panel, scores, [warning])

    registry_state = load_registry_state(context.workspace, state.name)
    champion = registry_state.champion
    if champion is None:
        raise build_no_champion_error([state.name])
    panel = _load_current_panel(context, state, has_peers=bool(champion.peer_group))
    batch = load_forecast_batch(context, state, champion, registry_state.pin_reason)
    ranking = ForecastReport.from_batch(batch).ranking
    warnings = list(batch.warnings)
    if not (ranking and ranking.has_skill):
        warnings.append(Message("The ranking has no proven skill, so these orders are no better than chance."))
    return _ScoredPanel(panel, align_forecast_scores(panel, batch.forecasts), warnings)


def _write_orders(path: Path, broker_orders: list[BrokerOrder]) -> None:
    rows = [serialize_order(order) | {"flags": " ".join(order.flags)} for order in broker_orders]
    write_csv(path, pd.DataFrame(rows, columns=list(ORDER_KEYS)))


def orders(
    positions: Input,
    cash: float | None = None,
    output: Input | None = None,
    study: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    **settings: Any,
) -> OrdersResult:
    """Return the next orders of the backtest's strategy for `positions` and `cash`. No order is submitted."""
    context = create_context(workspace, since, until, settings.get("securities"), settings.get("language"))
    state = context.studies.find_single_study(study)
    position_file = read_positions(Path(positions).expanduser())
    config = context.studies.resolve_config(state, normalize_options(context, **settings))
    available_cash = _parse_cash(cash)
    scored = _load_scores(context, state, config)
    order_list = build_order_list(context, config, scored.panel, scored.scores, position_file, available_cash)
    if output:
        _write_orders(Path(output), order_list.orders)
    return OrdersResult(state.name, order_list, [*scored.warnings, *order_list.warnings])
