"""The child process of `morrow serve`: `python -m morrow.api.scoring_process scoring PORT WORKSPACE STUDY [LANGUAGE]`.

The app is assembled here because `GET /forecasts` needs the serializer of `morrow forecast`.
"""

import sys
from functools import partial

from starlette.types import ASGIApp

from morrow.servers.host import run_server


def create_study_app(workspace_directory: str, study: str, language: str | None = None) -> ASGIApp:
    """Return the app with all routes of `morrow serve`. `language` is that of a page that it publishes again."""
    # These imports load pandas, which must happen after `run_server` has moved standard input.
    from morrow.api.serialization import serialize_forecast, serialize_result
    from morrow.servers.forecast_routes import ForecastRoutes
    from morrow.servers.scoring import create_scoring_app

    serialize_report = partial(serialize_result, serializer=serialize_forecast)
    forecast_routes = ForecastRoutes(workspace_directory, study, language, serialize_report)
    return create_scoring_app(workspace_directory, study, forecast_routes.build_routes())


if __name__ == "__main__":
    _, port, *arguments = sys.argv[1:]
    run_server(partial(create_study_app, *arguments), int(port))
