#!/bin/sh
# Start MLflow on PostgreSQL with basic authentication. Usage: mlflow-server.sh ADDRESS PORT DATA_DIRECTORY
set -eu
: "${MORROW_DATABASE:?set it to user:password@host:port}" "${MLFLOW_FLASK_SERVER_SECRET_KEY:?set it to a random string}"
export MLFLOW_AUTH_ADMIN_USERNAME="${MLFLOW_TRACKING_USERNAME:?}" MLFLOW_AUTH_ADMIN_PASSWORD="${MLFLOW_TRACKING_PASSWORD:?}"
export MLFLOW_BACKEND_STORE_URI="postgresql+psycopg2://$MORROW_DATABASE/mlflow" MLFLOW_AUTH_CONFIG_PATH="$3/auth.ini"
export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
# MLflow rejects a POST whose Origin header is not on loopback or listed, even when it is the server's own origin.
# By default, list the HTTPS origin of each allowed host. Wildcards are excluded, since they would match other sites.
https_origins=$(printf '%s\n' "${MLFLOW_SERVER_ALLOWED_HOSTS:-}" | tr -d ' ' | tr , '\n' | sed '/^$/d; /\*/d; s|^|https://|' | paste -s -d , -)
export MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="${MLFLOW_SERVER_CORS_ALLOWED_ORIGINS:-$https_origins}"
unset MLFLOW_TRACKING_URI
umask 077
mkdir -p "$3"
cat >"$MLFLOW_AUTH_CONFIG_PATH" <<INI
[mlflow]
default_permission = NO_PERMISSIONS
database_uri = postgresql+psycopg2://$MORROW_DATABASE/mlflow_auth
admin_username = $MLFLOW_TRACKING_USERNAME
authorization_function = mlflow.server.auth:authenticate_request_basic_auth
INI
exec mlflow server --app-name basic-auth --host "$1" --port "$2" --workers "${MLFLOW_WORKERS:-1}" --artifacts-destination "$3/artifacts"
