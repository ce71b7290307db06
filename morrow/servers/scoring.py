"""HTTP inference with a study's champion, by MLflow's scoring protocol."""

import hashlib
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from importlib import metadata

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from morrow.components.domain import clock
from morrow.components.domain.bars import to_json_records
from morrow.components.domain.errors import CorruptFileError, InvalidInputError, MorrowError
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.options import create_context
from morrow.components.ingestion.peer_universe import PeerUniverse
from morrow.components.market.universe import Universe
from morrow.components.storage.workspace import Workspace
from morrow.components.tracking.pyfunc import PyfuncModel
from morrow.components.tracking.registry_state import ModelVersion
from morrow.servers.champion import ChampionReader
from morrow.servers.input_signature import compute_input_signature
from morrow.servers.request_body import parse_body
from morrow.servers.response_cache import ResponseCache
from morrow.servers.responses import build_error_response

_MAX_BODY_MEBIBYTES = 256  # the whole market with 400 days of history is about 150 MiB of CSV
_MAX_BODY_BYTES = _MAX_BODY_MEBIBYTES * 2**20
_CONTENT_TYPES = ("application/json", "text/csv")


async def _read_body(request: Request) -> bytes | None:
    """Return the request's body, or None as soon as it is known to exceed the size limit."""
    if int(request.headers.get("content-length", 0)) > _MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            return None
    return bytes(body)


class _InvocationHandler:
    """Handles POST /invocations. It caches the loaded champion and the latest responses."""

    def __init__(self, workspace_directory: str, study: str) -> None:
        self._workspace_directory = workspace_directory
        self._study = study
        self._champion_reader = ChampionReader(Workspace(workspace_directory), study)
        self._predictors_by_signature: dict[str, PyfuncModel] = {}  # only the latest
        self._response_cache = ResponseCache()

    async def handle_request(self, request: Request) -> Response:
        """Return the champion's forecasts for the bars in the body, or an error response."""
        content_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if content_type not in _CONTENT_TYPES:
            message = f"The Content-Type is {content_type!r}; send application/json or text/csv."
            return build_error_response(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        body = await _read_body(request)
        if body is None:
            message = f"The body is larger than {_MAX_BODY_MEBIBYTES} MiB. Send the last 400 days only."
            return build_error_response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        try:
            return await self._get_response(body, content_type)
        except CorruptFileError as error:
            return build_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        except InvalidInputError as error:
            return build_error_response(HTTPStatus.BAD_REQUEST, str(error))

    async def _get_response(self, body: bytes, content_type: str) -> Response:
        # The alias and the input files are checked for each request, so a change to either takes effect at once.
        try:
            champion, signature = await run_in_threadpool(self._get_champion_and_signature)
        except MorrowError as error:
            return build_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        minute = clock.get_current_time().replace(
            second=0, microsecond=0
        )  # the time determines whether the last bar is complete
        cache_key = (signature, minute, content_type, hashlib.sha256(body).digest())
        compute_response = partial(self._compute_response, champion, signature, body, content_type)
        return await self._response_cache.get_or_compute(cache_key, compute_response)

    def _get_champion_and_signature(self) -> tuple[ModelVersion, str]:
        champion = self._champion_reader.get_champion().version
        return champion, compute_input_signature(self._workspace_directory, self._study, champion)

    def _compute_response(self, champion: ModelVersion, signature: str, body: bytes, content_type: str) -> Response:
        table = parse_body(body, content_type)
        try:
            predictor = self._predictors_by_signature.get(signature) or self._load_predictor(champion)
        except MorrowError as error:  # a fault of the workspace must not be reported as a bad request
            raise CorruptFileError(str(error)) from None
        self._predictors_by_signature = {signature: predictor}
        forecasts = predictor.predict_table(table)
        predictions = to_json_records(forecasts.table.assign(model_version=champion.number))
        excluded_symbols = [
            {"symbol": excluded.symbol, "reason": excluded.reason} for excluded in forecasts.excluded_symbols
        ]
        return JSONResponse({"predictions": predictions, "left_out": excluded_symbols})

    def _load_predictor(self, champion: ModelVersion) -> PyfuncModel:
        """Load `champion` with the study's current reference data and the stored bars of its peers."""
        context = create_context(self._workspace_directory)
        config = context.studies.resolve_config(context.studies.load_state(self._study))
        peer_universe = PeerUniverse.from_config(context, config) if champion.peer_group else None
        loader = MarketDataLoader(context)
        universe = Universe(
            loader.load_membership(config), loader.load_industries(config), factors=loader.load_factors(config)
        )
        return PyfuncModel(champion.load(), universe, peer_universe.load_screened_bars() if peer_universe else None)


def create_scoring_app(workspace_directory: str, study: str, extra_routes: Sequence[Route] = ()) -> Starlette:
    """Return an app with the routes of MLflow's scoring protocol, and `extra_routes`."""
    handler = _InvocationHandler(workspace_directory, study)
    return Starlette(
        routes=[
            Route("/invocations", handler.handle_request, methods=["POST"]),
            Route("/version", lambda _: PlainTextResponse(metadata.version("mlflow"))),
            Route("/ping", lambda _: PlainTextResponse("\n")),
            Route("/health", lambda _: PlainTextResponse("\n")),
            *extra_routes,
        ]
    )
