"""Saves a model in MLflow's format: weights and JSON, a signature, an input example and, if registered, its code."""

import json
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import Model as MlflowModel
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, Schema

from morrow.components.domain.bars import (
    BAR_COLUMNS,
    DERIVED_FORECAST_COLUMNS,
    PRICE_COLUMNS,
    ST_COLUMN,
    Json,
    get_dates,
    to_day,
)
from morrow.components.domain.settings import CUSTOM_MODULE
from morrow.components.features.dataset import MIN_HISTORY_BARS
from morrow.components.features.panel import Panel
from morrow.components.market.universe import Universe
from morrow.components.models.forecasting import get_min_symbol_count
from morrow.components.models.model import Model
from morrow.components.tracking.bundled_code import LOADER_MODULE, copy_bundled_code
from morrow.components.tracking.naming import EVALUATION_REPORT_FILE_NAME, MODEL_DIRECTORY_NAME

# What the loader imports. morrow itself is not listed: on PyPI, that name belongs to another project.
_BASE_REQUIREMENTS = ("mlflow", "numpy", "pandas", "numba", "safetensors", "exchange-calendars", "pydantic")
_REQUIREMENTS_BY_MODEL_TYPE = {"lightgbm": "lightgbm", CUSTOM_MODULE: "torch"}
_MAX_EXAMPLE_SYMBOLS = 12
_EXAMPLE_EXTRA_DATES = 20  # so that a symbol with a short halt still has enough bars
_MEMBERSHIP_LOOKBACK = np.timedelta64(1000, "D")  # longer than any feature's lookback
_OUTPUT_TYPES = {
    "symbol": "string",
    "as_of": "string",
    "date": "string",
    "horizon": "long",
    **dict.fromkeys(("price", "q05", "q95", "score"), "double"),
    "stale": "boolean",
    **dict.fromkeys(DERIVED_FORECAST_COLUMNS, "double"),
}


@dataclass(frozen=True)
class ModelPackage:
    """A model and what is saved with it. Only a version to be registered has an `evaluation_report`."""

    model: Model
    input_example: pd.DataFrame
    universe: Universe
    evaluation_report: Json | None = None


def build_input_example(model: Model, panel: Panel) -> pd.DataFrame:
    """Return the fewest recent bars from which `model` can forecast.

    If it needs a large cross-section, the example has one symbol's bars and only shows the input's format.
    """
    required_symbol_count = get_min_symbol_count(model)
    symbol_count = required_symbol_count if required_symbol_count <= _MAX_EXAMPLE_SYMBOLS else 1
    first_date = panel.dates[-(MIN_HISTORY_BARS + _EXAMPLE_EXTRA_DATES) :][0]
    bars = panel.bars[panel.is_member & (panel.date >= first_date)]
    symbols = bars["symbol"].value_counts().index[:symbol_count]
    bars = bars[bars["symbol"].isin(symbols)].groupby("symbol", observed=True).tail(MIN_HISTORY_BARS)
    example = bars[[*BAR_COLUMNS, *model.task_spec.exogenous_columns]].dropna(axis=1, how="all")
    return example.assign(symbol=example["symbol"].astype(str), date=get_dates(example).astype(str))


def _build_signature(model: Model) -> ModelSignature:
    # With stricter types, MLflow would reject a categorical column as a string, and integers as a double.
    input_types = dict.fromkeys((*BAR_COLUMNS, *model.task_spec.exogenous_columns, ST_COLUMN), AnyType()) | {
        "date": "datetime"
    }
    input_types |= dict.fromkeys((*PRICE_COLUMNS, "pre_close"), "double")
    required_columns = ("date", "close", *model.task_spec.exogenous_columns)
    inputs = [ColSpec(data_type, name, required=name in required_columns) for name, data_type in input_types.items()]
    outputs = [ColSpec(data_type, name) for name, data_type in _OUTPUT_TYPES.items()]
    return ModelSignature(Schema(inputs), Schema(outputs))


@cache
def _pin_requirement(name: str) -> str:
    """Pin `name` to the installed version, without a local suffix such as +cpu, which PyPI does not serve."""
    return f"{name}=={version(name).partition('+')[0]}"


def _list_requirements(model: Model) -> list[str]:
    model_types = {estimator.recipe.model for estimator in model.estimators.values()}
    extra_names = [name for model_type, name in _REQUIREMENTS_BY_MODEL_TYPE.items() if model_type in model_types]
    return [_pin_requirement(name) for name in (*_BASE_REQUIREMENTS, *sorted(extra_names))]


def save_package(package: ModelPackage, temporary_directory: Path, mlflow_model: MlflowModel) -> Path:
    """Write `package` as an MLflow model, and return its directory, which is inside `temporary_directory`."""
    model = package.model
    data_directory = temporary_directory / MODEL_DIRECTORY_NAME
    model.save(data_directory)
    package.universe.save(data_directory, to_day(model.trained_through) - _MEMBERSHIP_LOOKBACK)
    code_paths = None
    if package.evaluation_report:
        report_text = json.dumps(package.evaluation_report, separators=(",", ":"))
        (data_directory / EVALUATION_REPORT_FILE_NAME).write_text(report_text)
        code_paths = [str(copy_bundled_code(temporary_directory / "code"))]
    output_directory = temporary_directory / "model"
    mlflow.pyfunc.save_model(
        str(output_directory),
        loader_module=LOADER_MODULE,
        data_path=str(data_directory),
        code_paths=code_paths,
        mlflow_model=mlflow_model,
        signature=_build_signature(model),
        input_example=package.input_example,
        pip_requirements=_list_requirements(model),
    )
    return output_directory
