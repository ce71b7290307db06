"""Error responses in the format of MLflow's REST API."""

from http import HTTPStatus

from starlette.responses import JSONResponse, Response

_ERROR_CODES = {
    HTTPStatus.NOT_FOUND: "RESOURCE_DOES_NOT_EXIST",
    HTTPStatus.SERVICE_UNAVAILABLE: "TEMPORARILY_UNAVAILABLE",
}


def build_error_response(status: HTTPStatus, message: str) -> Response:
    """Return a JSON error. Like all of morrow's JSON, it is not translated."""
    return JSONResponse({"error_code": _ERROR_CODES.get(status, "BAD_REQUEST"), "message": message}, status.value)
