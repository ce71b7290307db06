"""The status of a study's models and data."""

from morrow.api.champion import map_champions
from morrow.api.results import ChallengerStatus, StudyStatus
from morrow.components.domain.batch_result import BatchResult
from morrow.components.evaluation import significance
from morrow.components.features.panel import Panel
from morrow.components.ingestion.options import DateOption, Input, create_context
from morrow.components.publishing.ledger_writes import compute_shadow_gains
from morrow.components.publishing.monitoring import measure_live_accuracy
from morrow.components.publishing.stored_bars import load_screened_bars
from morrow.components.storage.context import CommandContext
from morrow.components.storage.ledger import Ledger
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import PREVIOUS, ModelVersion, RegistryState

_MAX_ALIAS_CHANGES = 10


def _measure_shadow_test(ledger: Ledger, challenger: ModelVersion | None, panel: Panel) -> ChallengerStatus | None:
    if challenger is None:
        return None
    daily_gains = compute_shadow_gains(ledger, challenger, panel)
    likelihood_ratio = significance.compute_likelihood_ratio(daily_gains)[-1] if len(daily_gains) else 1.0
    return ChallengerStatus(challenger, len(daily_gains), likelihood_ratio)


def _load_status(
    context: CommandContext, state: StudyState, registry_state: RegistryState, champion: ModelVersion
) -> StudyStatus:
    ledger = Ledger(context.workspace, state.name)
    panel = Panel(load_screened_bars(context, state).bars)
    as_of = panel.dates[-1]
    last_dates = panel.date[panel.symbol_offsets[1:] - 1]
    last_training = context.studies.load_run_state(state.name).last_training
    return StudyStatus(
        study=state.name,
        as_of=str(as_of),
        days_behind=panel.exchanges[0].count_days_behind(as_of, context.now),
        stale_symbols=[symbol for symbol, last_date in zip(panel.symbols, last_dates) if last_date < as_of],
        champion=champion,
        challenger=_measure_shadow_test(ledger, registry_state.challenger, panel),
        previous_champion=registry_state.aliases.get(PREVIOUS),
        pin_reason=registry_state.pin_reason,
        live_accuracy=measure_live_accuracy(context, state, panel, champion.target),
        drift=list(last_training.drift) if last_training else [],
        alias_changes=ledger.read_alias_history()[-_MAX_ALIAS_CHANGES:],
        warnings=ledger.read_data_loss_events(),
    )


def status(
    study: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    language: str | None = None,
) -> StudyStatus | BatchResult[StudyStatus]:
    """Return the aliases, the age of the bars, the live accuracy, the feature drift and the latest alias changes."""
    context = create_context(workspace, since, until, language=language)
    return map_champions(context, study, _load_status)
