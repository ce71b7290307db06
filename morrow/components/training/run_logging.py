"""What a training logs to MLflow: the data in the parent run, and each model in a child run."""

import json

import pandas as pd

from morrow.components.domain.bars import Json, to_json_safe
from morrow.components.domain.data_quality import sort_by_severity
from morrow.components.evaluation.model_selection import ModelSelector
from morrow.components.evaluation.results import ModelMetrics
from morrow.components.features import stationarity
from morrow.components.models.model import Model
from morrow.components.tracking.naming import PEERS_PREFIX
from morrow.components.tracking.packaging import ModelPackage, build_input_example
from morrow.components.tracking.runs import Run
from morrow.components.training.candidates import CandidateSet
from morrow.components.training.holdout import HoldoutResults
from morrow.components.training.session import TrainingSession

_MAX_LOGGED_ISSUES = 1000


def _get_shared_parameters(session: TrainingSession) -> Json:
    data = session.data
    data_split = session.training_data.split
    transforms = [f"{choice.extra}: {choice.transform}" for choice in session.training_data.extra_transforms]
    return data.config.model_dump(include={"target", "horizons", "seed", "extras", "hold", "trade_at"}) | {
        "peers": data.peer_group,
        "neutral": "auto" if data.config.neutral is None else data.config.neutral,
        "data_fingerprint": data.fingerprints.all_bars,
        "symbols": len(data.panel.symbols),
        "bars": len(data.panel),
        "train_span": data_split.train,
        "valid_span": data_split.valid,
        "test_span": data_split.test,
        "transforms": ", ".join(transforms) or None,
        "as_of": data.as_of,
    }


def log_data_description(session: TrainingSession) -> None:
    """Log the settings, the validation results and the stationarity tests to the parent run."""
    run = session.run
    checks = session.checks
    issues = session.data.issues
    tests = [test._asdict() for test in session.training_data.stationarity_tests]
    median_p_values = pd.DataFrame(tests).drop(columns="symbol", errors="ignore").median()
    metrics = {f"{name}_p": value for name, value in median_p_values.items()}
    metrics |= {"data_problems": len(issues), "checks_missed": sum(not check.success for check in checks)}
    note = stationarity.summarize_results(session.training_data.stationarity_tests)
    run.log(_get_shared_parameters(session), metrics, {"mlflow.note.content": note})

    validation = {
        "checks": [check._asdict() for check in checks],
        "problems": [issue._asdict() for issue in sort_by_severity(issues)[:_MAX_LOGGED_ISSUES]],
    }
    run.client.log_text(run.id, json.dumps(validation, ensure_ascii=False), "validation.json")
    extras = [choice._asdict() for choice in session.training_data.extra_transforms]
    run.client.log_text(
        run.id, json.dumps(to_json_safe({"tests": tests, "extras": extras}), indent=2), "stationarity.json"
    )


def _get_network_parameters(model: Model) -> Json:
    network = model.estimators.get(model.name)
    if network is None or "epochs" not in network.facts:
        return {}
    return network.recipe.model_dump(exclude={"model", "source"}) | network.facts.get("budget", {})


def _get_training_metrics(model: Model) -> Json:
    network = model.estimators.get(model.name)
    if network is None or "epochs" not in network.facts:
        return {}
    return network.facts["curves"] | {f"{head}_epochs": count for head, count in network.facts["epochs"].items()}


def _get_validation_metrics(model_name: str, selector: ModelSelector | None) -> Json:
    if selector is None or model_name not in selector.results:
        return {}
    result = selector.results[model_name]
    metrics = {"valid_mae_vs_naive": result.errors.mae_vs_naive, "valid_pinball": selector.pinball_losses[model_name]}
    if result.skill:
        metrics |= {"valid_rank_ic": result.skill.rank_ic, "valid_tradable_ic": result.skill.tradable_ic}
    return metrics


def log_model_metrics(run: Run, metrics: ModelMetrics, model_id: str | None = None) -> None:
    """Log a model's test metrics and verdicts. Parent and child runs use the same names."""
    tags = {
        "model": metrics.model,
        "verdict": metrics.errors.verdict,
        "rank_verdict": metrics.skill and metrics.skill.rank_verdict,
    }
    run.log(metrics=metrics.to_json(), tags=tags, model_id=model_id)


def _log_peer_metrics(run: Run, metrics: ModelMetrics) -> None:
    values = {PEERS_PREFIX + key: value for key, value in metrics.to_json().items()}
    run.log(metrics=values, tags={key: value for key, value in values.items() if key.endswith("verdict")})


def log_candidates(
    session: TrainingSession,
    candidates: CandidateSet,
    holdout: HoldoutResults,
    selector: ModelSelector | None = None,
    **extra_parameters: object,
) -> list[ModelMetrics]:
    """Log a child run for each candidate, failed ones included. Return the test metrics with the ids of the runs."""
    shared_parameters = _get_shared_parameters(session) | extra_parameters
    input_example = build_input_example(next(iter(candidates.models.values())), session.data.panel)
    all_metrics = []
    for name, model in candidates.models.items():
        with session.open_child_run(f"{name} {session.data.as_of}", "model", candidates.get_timing(model)) as run:
            parameters = shared_parameters | {
                "model": name,
                "recipe": model.recipe,
                "shares": model.blend_weights or None,
            }
            parameters |= _get_network_parameters(model)
            model_id = None
            if model.is_servable:
                model_id = run.log_model(ModelPackage(model, input_example, session.universe), name, parameters)
            result = holdout.compute_result(name)
            metrics = ModelMetrics(name, run.id, result.errors, result.skill)
            all_metrics.append(metrics)
            run.log(parameters, _get_training_metrics(model) | _get_validation_metrics(name, selector))
            log_model_metrics(run, metrics, model_id)
            for peer_metrics in holdout.compute_peer_metrics([metrics]):
                _log_peer_metrics(run, peer_metrics)
    for name, reason in candidates.failures.items():
        with session.open_child_run(f"{name} {session.data.as_of}", "model", None) as run:
            run.log(shared_parameters | {"model": name}, tags={"model": name, "error": reason})
        run.client.set_terminated(run.id, "FAILED")
    return all_metrics
