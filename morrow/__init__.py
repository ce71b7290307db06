"""Next-day stock forecasts with RNN, LSTM and GRU, always evaluated against the last price.

Each command is also a function here, which returns what `--json` prints: `morrow.run("601857")["forecasts"]`.
"""

from importlib import import_module
from typing import Any

# `morrow.api.commands` loads each function on first use, because most need libraries that take seconds to import.
__all__ = [
    "approve",
    "backtest",
    "check",
    "compare",
    "demo",
    "deploy",
    "export",
    "forecast",
    "ingest",
    "init",
    "orders",
    "promote",
    "reproduce",
    "rollback",
    "run",
    "schedule",
    "serve",
    "status",
    "study_add",
    "study_delete",
    "study_list",
    "study_remove",
    "tune",
    "ui",
    "worker",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'morrow' has no attribute {name!r}")
    # Not an import statement: a registered model bundles this file with everything that its statements import.
    return import_module("morrow.api.commands").build_public_function(name)


def __dir__() -> list[str]:
    return __all__
