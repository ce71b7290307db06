#!/bin/sh
# Start the Prefect server on PostgreSQL with basic authentication. Usage: prefect-server.sh ADDRESS PORT
set -eu
: "${MORROW_DATABASE:?set it to user:password@host:port}" "${PREFECT_API_AUTH_STRING:?set it to user:password}"
export PREFECT_API_DATABASE_CONNECTION_URL="postgresql+asyncpg://$MORROW_DATABASE/prefect"
export PREFECT_SERVER_API_AUTH_STRING="$PREFECT_API_AUTH_STRING"
export PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS="http://127.0.0.1:$2" PREFECT_SERVER_UI_API_URL=/api
export PREFECT_SERVER_ANALYTICS_ENABLED=false DO_NOT_TRACK=1
# By default the UI is copied into Prefect's package, which the image's user cannot write to.
export PREFECT_UI_STATIC_DIRECTORY="${PREFECT_UI_STATIC_DIRECTORY:-${PREFECT_HOME:-$HOME/.prefect}/ui}"
exec prefect server start --host "$1" --port "$2"
