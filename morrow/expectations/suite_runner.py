"""Running an expectation suite. A failed blocking check stops the run; a failed warning check is only reported."""

import threading
from functools import cache
from typing import Any

import great_expectations as gx
import pandas as pd
from great_expectations.data_context.types.base import (
    DataContextConfig,
    InMemoryStoreBackendDefaults,
    ProgressBarsConfig,
)

from morrow.components.domain.data_quality import CheckResult
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message, join_messages

Expectations = dict[Message, gx.expectations.Expectation]  # keyed by description
_context_lock = threading.Lock()  # Great Expectations has one context per process, which is not thread-safe


@cache
def _get_batch_definition() -> Any:
    # Data Docs are disabled: their pages need the internet, and the default site leaves a temporary directory behind.
    stores = InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
    config = DataContextConfig(store_backend_defaults=stores, progress_bars=ProgressBarsConfig(globally=False))
    context = gx.get_context(config, mode="ephemeral")
    asset = context.data_sources.add_pandas("morrow").add_dataframe_asset("table")
    return asset.add_batch_definition_whole_dataframe("all")


def _validate_table(suite_name: str, table: pd.DataFrame, expectations: Expectations) -> dict[str, Any]:
    """Return the library's result for each expectation, by description."""
    with _context_lock:
        batch_definition = _get_batch_definition()  # creates the context, which a suite requires
        labeled_expectations = [
            expectation.copy(update={"meta": {"check": description}})
            for description, expectation in expectations.items()
        ]
        suite = gx.ExpectationSuite(suite_name, labeled_expectations)
        batch = batch_definition.get_batch({"dataframe": table})
        results = batch.validate(suite, result_format="BASIC").results
        # These caches would keep the table in memory.
        batch.datasource.get_execution_engine().batch_manager.batch_data_cache.clear()
        batch.data.execution_engine.batch_manager.reset_batch_cache()
    return {result.expectation_config.meta["check"]: result for result in results}


def run_suite(
    suite_name: str, table: pd.DataFrame, blocking_checks: Expectations, warning_checks: Expectations
) -> list[CheckResult]:
    """Validate `table` and return one result for each expectation, the blocking ones first."""
    expectations = blocking_checks | warning_checks
    results = _validate_table(suite_name, table, expectations)
    return [
        CheckResult(
            suite=suite_name,
            check=description,
            success=bool(results[description].success),
            unexpected=results[description].result.get("unexpected_count", 0),
            required=description in blocking_checks,
        )
        for description in expectations
    ]


def describe_failed_checks(checks: list[CheckResult]) -> Message | None:
    """Describe the blocking checks that failed, or return None if there are none."""
    failed_checks = [check for check in checks if check.required and not check.success]
    if not failed_checks:
        return None
    descriptions = [
        Message("{check} (violations: {count})", check=check.check, count=check.unexpected) for check in failed_checks
    ]
    return Message(
        "The {suite} failed validation. Expected: {checks}.",
        suite=failed_checks[0].suite,
        checks=join_messages(descriptions, "; "),
    )


def raise_on_failure(checks: list[CheckResult]) -> list[CheckResult]:
    """Raise `InvalidInputError` if a blocking check failed. Otherwise return `checks`."""
    description = describe_failed_checks(checks)
    if description:
        raise InvalidInputError(description)
    return checks
