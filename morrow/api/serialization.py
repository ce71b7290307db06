"""Converting typed results to the dictionaries that `morrow.<command>` returns and `--json` prints.

The keys are a public contract.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from morrow.components.domain.bars import Json
from morrow.components.domain.batch_result import BatchResult

if TYPE_CHECKING:  # most of these modules import libraries that take seconds to load
    from morrow.api.results import (
        ApprovalResult,
        BacktestGroup,
        BarCheckResult,
        BarSummary,
        ChallengerStatus,
        ComparisonResult,
        DeploymentResult,
        ExportResult,
        InitResult,
        OrdersResult,
        StudyListResult,
        StudyStatus,
        StudySummary,
        SymbolSummary,
    )
    from morrow.components.domain.data_quality import CheckResult, DataIssue
    from morrow.components.publishing.order_list import BrokerOrder, PositionDecision
    from morrow.components.reporting.backtest_report import BacktestResult
    from morrow.components.reporting.evaluation_report import PeerVerdict
    from morrow.components.reporting.forecast_report import ForecastReport, RunResult
    from morrow.components.reporting.paper_report import ReproductionResult
    from morrow.components.research.comparison import MetricDifference
    from morrow.components.research.tuning_result import TuningResult
    from morrow.components.storage.ledger import AliasChange
    from morrow.components.tracking.registry_state import ModelVersion

ORDER_KEYS = ("symbol", "name", "side", "shares", "price", "value", "flags")


def _to_builtin(value: Any) -> Any:
    """Recursively convert NumPy scalars and `str` subclasses to built-in types, and NaN and infinity to None."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, str):
        return str.__str__(value)  # `str(value)` would return a `Message` unchanged
    if isinstance(value, dict):
        return {key: _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_builtin(item) for item in value]
    if isinstance(value, np.generic):
        return _to_builtin(value.item())
    return value


def serialize_result(result: Any, serializer: Callable[[Any], Json]) -> Json:
    """Apply `serializer` to `result`, or to each study of a `BatchResult`. The values have built-in types."""
    if not isinstance(result, BatchResult):
        return _to_builtin(serializer(result))
    document: Json = {"studies": [serializer(study_result) for study_result in result.results.values()]}
    if result.errors:
        document["errors"] = {study: str(error) for study, error in result.errors.items()}
    return _to_builtin(document)


def _serialize_peer_verdict(verdict: PeerVerdict | None) -> Json | None:
    if verdict is None:
        return None
    return {"name": verdict.name, "summary": verdict.summary, **verdict.metrics.errors.to_json()}


def serialize_forecast(report: ForecastReport) -> Json:
    """Return the document of `morrow forecast` and of `GET /forecasts`."""
    batch = report.batch
    return {
        "study": batch.study,
        "as_of": str(batch.as_of),
        "target": batch.champion.target,
        "champion": batch.champion.to_summary_json(),
        "summary": report.summary,
        "peers": _serialize_peer_verdict(report.peer_verdict),
        "p_up_summary": report.direction_summary,
        "ranking": report.ranking.to_json() if report.ranking else None,
        "forecasts": batch.rows,
        "left_out": [{"symbol": excluded.symbol, "reason": excluded.reason} for excluded in batch.excluded_symbols],
        "warnings": batch.warnings,
        "hint": report.hint,
    }


def _serialize_tuning(tuning: TuningResult) -> Json:
    return {
        "winner": tuning.recipe_name,
        "recipe": tuning.parameters,
        "objective": tuning.objective,
        "run_id": tuning.run_id,
        "trials": tuning.trial_count,
        "pruned": tuning.pruned_count,
        "resumed_after": tuning.resumed_trial_count,
    }


def serialize_run(result: RunResult) -> Json:
    """Return the document of `morrow run`, `morrow demo` and `morrow tune`."""
    document = serialize_forecast(result.report) | {
        "scores": [metrics.to_json() for metrics in result.report.evaluation.metrics],
        "problems": result.issue_count,
        "report": str(result.page_path),
    }
    if result.tuning:
        document["tuning"] = _serialize_tuning(result.tuning)
    return document


def serialize_backtest(result: BacktestResult) -> Json:
    """Return the document of `morrow backtest`."""
    document: Json = {
        "study": result.study,
        "run_id": result.run_id,
        "chosen": {
            "model": result.price_metrics.model,
            "score_from": result.rank_model,
            "reason": result.selection_reason,
            "verdict": result.price_metrics.errors.verdict,
        },
        "summary": result.summary,
        "peers": _serialize_peer_verdict(result.peer_verdict),
        "warnings": result.warnings,
        "ranking": result.ranking.to_json() if result.ranking else None,
        "scores": [metrics.to_json() for metrics in result.metrics],
        "by_year": [period.to_json() for period in result.yearly_metrics],
        "report": str(result.page_path),
    }
    if result.performance:
        document["portfolio"] = asdict(result.performance)
        document["ic_by_days_ahead"] = result.ic_decay
        document["importances"] = [asdict(importance) for importance in result.feature_importances]
    return document


def serialize_reproduction(result: ReproductionResult) -> Json:
    """Return the document of `morrow reproduce`."""
    return {
        "study": result.study,
        "symbol": result.symbol,
        "rows": result.row_count,
        "train_rows": result.row_count - result.test_row_count,
        "test_rows": result.test_row_count,
        "adf_p": result.claim.adf_p,
        "scores": [metrics.to_json() for metrics in result.metrics],
        "published": result.paper.published,
        "claim": asdict(result.claim.finding),
        "summary": result.summary,
        "report": str(result.page_path),
    }


def serialize_init(result: InitResult) -> Json:
    """Return the document of `morrow init`."""
    return {"file": str(result.settings_path), "written": result.is_created}


def serialize_approval(result: ApprovalResult) -> Json:
    """Return the document of `morrow approve`."""
    return {
        "approved": result.source_count,
        "file": str(result.source_path) if result.source_path else None,
        "workspace": str(result.workspace_root) if result.workspace_root else None,
    }


def serialize_deployment(result: DeploymentResult) -> Json:
    """Return the document of `morrow deploy`."""
    return {"deployments": result.deployment_names, "cron": result.cron}


def serialize_export(result: ExportResult) -> Json:
    """Return the document of `morrow export`."""
    return {"study": result.study, "file": str(result.csv_path), "rows": result.row_count}


def _serialize_symbol_summary(summary: SymbolSummary) -> Json:
    document = {
        "symbol": summary.symbol,
        "rows": summary.bar_count,
        "first": summary.first_date,
        "last": summary.last_date,
        "last_close": summary.last_close,
    }
    if summary.name:
        document["name"] = summary.name
    return document


def _serialize_issue(issue: DataIssue) -> Json:
    return {"symbol": issue.symbol, "date": issue.date, "message": issue.message, "kind": issue.kind}


def serialize_bar_summary(summary: BarSummary) -> Json:
    """Return the document of `morrow ingest`."""
    return {
        "symbols": [_serialize_symbol_summary(symbol) for symbol in summary.symbols],
        "problems": [_serialize_issue(issue) for issue in summary.issues],
    }


def _serialize_check_outcome(check: CheckResult) -> Json:
    return {
        "suite": check.suite,
        "check": check.check,
        "success": check.success,
        "unexpected": check.unexpected,
        "required": check.required,
    }


def serialize_check(result: BarCheckResult) -> Json:
    """Return the document of `morrow check`. Its optional `bars` is a DataFrame, which `--json` omits."""
    document = serialize_bar_summary(result.summary)
    document["checks"] = [_serialize_check_outcome(check) for check in result.checks]
    if result.bars is not None:
        document["bars"] = result.bars
    return document


def _serialize_version(version: ModelVersion | None) -> Json | None:
    return version.to_summary_json() if version else None


def _serialize_challenger(challenger: ChallengerStatus | None) -> Json | None:
    if challenger is None:
        return None
    shadow_test = {"trial_days": challenger.shadow_day_count, "evidence": challenger.likelihood_ratio}
    return challenger.version.to_summary_json() | shadow_test


def _serialize_alias_change(change: AliasChange) -> Json:
    return {"at": change.at, "alias": change.alias, "version": change.version, "by": change.by, "reason": change.reason}


def serialize_status(status: StudyStatus) -> Json:
    """Return the document of `morrow status`, `morrow promote` and `morrow rollback`."""
    return {
        "study": status.study,
        "as_of": status.as_of,
        "days_behind": status.days_behind,
        "stale_symbols": status.stale_symbols,
        "champion": _serialize_version(status.champion),
        "challenger": _serialize_challenger(status.challenger),
        "previous": _serialize_version(status.previous_champion),
        "pinned": status.pin_reason,
        "live": status.live_accuracy.to_json(),
        "drift": [{"input": drift.input, "shift": drift.shift} for drift in status.drift],
        "moves": [_serialize_alias_change(change) for change in status.alias_changes],
        "warnings": status.warnings,
    }


def serialize_order(order: BrokerOrder) -> Json:
    """Return one element of `orders`. Its keys are also the columns of the CSV."""
    values = (order.symbol, order.name, order.side, order.shares, order.price, order.value, order.flags)
    return dict(zip(ORDER_KEYS, values))


def _serialize_position(position: PositionDecision) -> Json:
    return {"symbol": position.symbol, "name": position.name, "shares": position.shares, "reason": position.reason}


def serialize_orders(result: OrdersResult) -> Json:
    """Return the document of `morrow orders`."""
    order_list = result.order_list
    return {
        "study": result.study,
        "as_of": order_list.as_of,
        "date": order_list.trade_date,
        "trade_at": order_list.trade_at,
        "holdings": order_list.holdings,
        "swaps": order_list.swaps,
        "cash": order_list.cash,
        "shares_column": order_list.shares_column,
        "positions": [_serialize_position(position) for position in order_list.positions],
        "orders": [serialize_order(order) for order in order_list.orders],
        "no_orders_reason": order_list.no_orders_reason,
        "halted": order_list.halted_symbols,
        "not_covered": order_list.uncovered_symbols,
        "warnings": result.warnings,
    }


def serialize_difference(difference: MetricDifference) -> Json:
    """Return one element of `differences`."""
    return {
        "figure": difference.metric,
        "a": difference.mean_a,
        "b": difference.mean_b,
        "difference": difference.mean_difference,
        "margin": difference.half_width,
        "p_value": difference.p_value,
        "days": difference.day_count,
        "verdict": difference.verdict,
    }


def _serialize_backtest_group(group: BacktestGroup) -> Json:
    return {"study": group.study, "run_ids": group.run_ids, "seeds": group.seeds}


def serialize_comparison(result: ComparisonResult) -> Json:
    """Return the document of `morrow compare`."""
    return {
        "a": _serialize_backtest_group(result.group_a),
        "b": _serialize_backtest_group(result.group_b),
        "differences": [serialize_difference(difference) for difference in result.differences],
    }


def _serialize_study_summary(summary: StudySummary) -> Json:
    return {
        "study": summary.study,
        "symbols": summary.symbols,
        "names": summary.security_names,
        "target": summary.target,
        "peers": summary.peer_group,
        "champion": _serialize_version(summary.champion),
    }


def serialize_study_list(result: StudyListResult) -> Json:
    """Return the document of the `morrow study` commands."""
    document: Json = {"studies": [_serialize_study_summary(summary) for summary in result.studies]}
    if result.errors:
        document["errors"] = result.errors
    return document
