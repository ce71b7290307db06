#!/bin/sh
# Test the distributed deployment on loopback: start PostgreSQL, Prefect, MLflow and two workers, then run a scheduled
# study while a worker is killed and MLflow restarts. Requires the PostgreSQL binaries and the .venv from `make test`.
set -eu
cd "$(dirname "$0")/.."
exec .venv/bin/pytest -m long tests/integration/test_pools.py
