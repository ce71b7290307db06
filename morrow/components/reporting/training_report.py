"""Presenting a training: the charts in each model's MLflow run, and the report stored with a registered version."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from morrow.components.domain.messages import Message, join_messages
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.features import stationarity
from morrow.components.models.model import Model
from morrow.components.reporting import metric_summaries, sections
from morrow.components.reporting.blocks import (
    DARK_COLOR,
    MUTED_COLOR,
    Section,
    Text,
    build_chart,
    build_section,
    build_series,
    build_table,
    format_number,
)
from morrow.components.reporting.chart_image import write_chart_image
from morrow.components.reporting.evaluation_report import EvaluationReport
from morrow.components.training.candidate_evaluation import CandidateEvaluation
from morrow.components.training.holdout import HoldoutResults
from morrow.components.training.registration import ModelCard
from morrow.components.training.session import TrainingSession
from morrow.components.training.training_data import TrainingData

_MAX_CHARTED_BARS = 750


def build_stationarity_section(training_data: TrainingData) -> Section:
    """Show the ADF and KPSS tests, and one symbol's log price before and after differencing."""
    panel = training_data.dataset.panel
    tests = training_data.stationarity_tests
    rows = next(stationarity.iterate_training_rows(panel, training_data.split.train))[-_MAX_CHARTED_BARS:]
    log_prices = stationarity.compute_log_prices(panel, training_data.dataset.task_spec.target, rows)
    dates = panel.date[rows]
    note = Message(
        "A stationary series has a small ADF p and a large KPSS p, which is reported only between 0.01 and 0.1."
    )
    test_columns = [
        Message("Symbol"),
        Message("ADF p, log price"),
        Message("KPSS p, log price"),
        Message("ADF p, differenced"),
        Message("KPSS p, differenced"),
    ]
    test_rows = [[test.symbol, *(format_number(p_value, ".3f") for p_value in test[1:])] for test in tests]
    extra_columns = [Message("Extra feature"), "ADF p", "KPSS p", Message("Transform")]
    extra_rows = [
        [
            choice.extra,
            format_number(choice.adf_p, ".3f"),
            format_number(choice.kpss_p, ".3f"),
            metric_summaries.get_value_label(choice.transform),
        ]
        for choice in training_data.extra_transforms
    ]
    level_series = build_series(Message("before"), dates, log_prices, color=DARK_COLOR)
    difference_series = build_series(Message("after"), dates[1:], np.diff(log_prices), color=MUTED_COLOR)
    return build_section(
        Message("Stationarity"),
        Text(join_messages([stationarity.summarize_results(tests), note])),
        build_table(test_columns, test_rows),
        build_table(extra_columns, extra_rows) if extra_rows else None,
        build_chart(Message("{symbol}: log price", symbol=tests[0].symbol), [level_series]),
        build_chart(Message("{symbol}: after differencing", symbol=tests[0].symbol), [difference_series]),
    )


def build_model_card(training_data: TrainingData, evaluation: CandidateEvaluation, model_name: str) -> ModelCard:
    """Build the documentation that is stored with a version of the candidate `model_name`."""
    holdout = evaluation.holdout
    candidates = evaluation.candidates
    peer_metrics = holdout.compute_peer_metrics(evaluation.metrics)
    prediction_charts = sections.build_prediction_charts(model_name, holdout.get_series(model_name))
    report_sections = [
        sections.build_comparison_section(evaluation.metrics, model_name, training_data.split, candidates.failures),
        sections.build_peers_section(peer_metrics, model_name),
        *sections.build_model_sections(candidates.models, prediction_charts),
        build_stationarity_section(training_data),
    ]
    intervals = holdout.get_intervals(model_name)
    report = EvaluationReport(evaluation.metrics, evaluation.drift, report_sections, peer_metrics, intervals)
    return ModelCard(metric_summaries.describe_price_verdict(evaluation.get_metrics(model_name)), report.to_json())


def log_model_charts(
    session: TrainingSession, models: dict[str, Model], holdout: HoldoutResults, metrics: list[ModelMetrics]
) -> None:
    """Add `charts.png`, with the predictions and the loss curves, to the MLflow run of each of `metrics`."""
    for model_metrics in metrics:
        name = model_metrics.model
        charts = sections.build_prediction_charts(name, holdout.get_series(name))
        charts += filter(None, [sections.build_loss_chart(models[name])])
        if not charts:
            continue
        image_path = session.training_data.cache.get_or_create_file(
            charts, ".png", partial(write_chart_image, charts=charts)
        )
        with tempfile.TemporaryDirectory() as directory:
            artifact_path = shutil.copyfile(image_path, Path(directory, "charts.png"))
            session.run.client.log_artifact(model_metrics.run_id, artifact_path)
