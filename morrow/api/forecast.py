"""The champion's forecast from the stored bars. This module must not import Prefect, MLflow or torch."""

from morrow.api.champion import map_champions
from morrow.components.domain.batch_result import BatchResult
from morrow.components.ingestion.options import DateOption, Input, create_context
from morrow.components.publishing.forecast_batch import load_forecast_batch
from morrow.components.reporting.forecast_report import ForecastReport
from morrow.components.storage.context import CommandContext
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import ModelVersion, RegistryState


def _load_report(
    context: CommandContext, state: StudyState, registry_state: RegistryState, champion: ModelVersion
) -> ForecastReport:
    return ForecastReport.from_batch(load_forecast_batch(context, state, champion, registry_state.pin_reason))


def forecast(
    study: str | None = None,
    workspace: Input | None = None,
    since: DateOption = None,
    until: DateOption = None,
    securities: Input | None = None,
    language: str | None = None,
) -> ForecastReport | BatchResult[ForecastReport]:
    """Return the champion's forecast from the stored bars, without training or starting a server."""
    context = create_context(workspace, since, until, securities, language)
    return map_champions(context, study, _load_report)
