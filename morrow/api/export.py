"""Exporting a study's ledger as CSV."""

from pathlib import Path

import pandas as pd

from morrow.api.champion import sync_registry
from morrow.api.results import ExportResult
from morrow.components.domain.bars import to_json_records
from morrow.components.evaluation.monitoring import compute_realized_returns, get_bar_prices
from morrow.components.features.panel import Panel
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import DateOption, Input, create_context
from morrow.components.market.securities import Security
from morrow.components.publishing.stored_bars import load_outcome_panel, load_screened_bars
from morrow.components.reporting.csv_export import write_csv
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.study_state import StudyState


def _add_outcomes_and_names(context: CommandContext, state: StudyState, rows: pd.DataFrame) -> pd.DataFrame:
    """Set `actual`, the outcome on the price basis of the forecast, and add the columns `name` and `bar_price`."""
    panel = load_outcome_panel(context, state, rows, Panel(load_screened_bars(context, state).bars))
    bar_prices = pd.Series(index=rows.index, dtype=float)
    for target, target_rows in rows.groupby("target"):
        realized_returns = compute_realized_returns(target_rows, panel, str(target))
        rows.loc[target_rows.index, "actual"] = target_rows["last_close"] * (1 + realized_returns)
        bar_prices[target_rows.index] = get_bar_prices(target_rows, panel, str(target))
    securities = MarketDataLoader(context).load_securities(context.studies.resolve_config(state))
    names = [securities.get(symbol, Security()).name for symbol in rows["symbol"]]
    return rows.assign(name=names, bar_price=bar_prices)


def export(
    file: Input,
    study: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    superseded: bool = False,
    securities: Input | None = None,
    language: str | None = None,
) -> ExportResult:
    """Write the effective published forecasts and their outcomes to `file`. `superseded` adds the replaced ones."""
    # The date filter selects forecasts. It must not hide the later bars that give their outcomes.
    context = create_context(workspace, securities=securities, language=language)
    date_filter = create_context(workspace, since, until)
    state = context.studies.find_single_study(study)
    sync_registry(context, state)
    ledger = Ledger(context.workspace, state.name)
    first_date = date_filter.since or ""
    rows = ledger.read_revisions(since=first_date) if superseded else ledger.read_forecasts(since=first_date)
    if date_filter.until:
        rows = rows[rows["as_of"] <= pd.Timestamp(date_filter.until)]
    rows = _add_outcomes_and_names(context, state, rows)
    write_csv(Path(file), pd.DataFrame(to_json_records(rows), columns=rows.columns))
    return ExportResult(state.name, Path(file).resolve(), len(rows))
