"""The daily pipeline of one study. Every stage is safe to repeat after the process is killed."""

from morrow.components.domain.transfer import Transfer
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.run_parameters import RunParameters
from morrow.components.ingestion.study_files import FileBars
from morrow.components.ingestion.study_ingestion import IngestionResult
from morrow.components.reporting.forecast_report import RunResult
from morrow.components.storage.context import CommandContext
from morrow.components.training.run_plan import RunPlan, TrainingOutcome
from morrow.flows import stages
from morrow.flows.runtime import define_flow, open_flow_context


@define_flow("morrow-study", "{parameters.name} {parameters.run_date}")
def run_daily_pipeline(
    parameters: RunParameters,
    files: Transfer[FileBars] | None = None,
    ingested: Transfer[IngestionResult] | None = None,
) -> RunResult:
    """Ingest, validate, train, forecast and publish. The caller may have read the `files`, or `ingested` already."""
    context = parameters.create_context()
    with open_flow_context(context.settings):
        ingestion = ingested.take() if ingested else stages.ingest_bars(context, parameters, files)
        data = stages.validate_bars(context, ingestion, needs_current_peers=True)
        plan = stages.plan_run(context, data)
        training = TrainingOutcome(plan.last_training)
        if plan.should_train:
            try:
                training = train_models(context, data, plan, parameters.device)
            except Exception as error:
                training = plan.recover_from(error)
        batch = stages.generate_forecasts(context, data, plan, training)
        return stages.publish_forecasts(context, data, batch, training)


def train_models(context: CommandContext, data: ValidatedData, plan: RunPlan, device: str) -> TrainingOutcome:
    """Fit and compare the candidates, then refit and register the champion and the challenger."""
    training_data = stages.build_training_data(context, data)
    with stages.open_session(context, data, training_data, device, "run", f"{data.name} {data.as_of}") as session:
        fits = stages.fit_candidates(session)
        evaluation = stages.evaluate_candidates(session, fits)
        decision = stages.decide_promotion(session, plan, evaluation)
        refits = stages.refit_models(session, decision)
        return stages.register_models(session, plan, evaluation, decision, refits)
