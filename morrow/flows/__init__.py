"""Prefect flows and tasks, without domain logic, which is in `components`. Start at `daily.py`."""

import morrow.environment  # noqa: F401 - before Prefect is imported
