"""The GET routes of `morrow serve`: a study's page and its latest forecasts."""

from collections.abc import Callable
from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from morrow.components.domain.bars import Json
from morrow.components.domain.errors import MorrowError
from morrow.components.ingestion.options import create_context
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.publishing.forecast_batch import load_forecast_batch
from morrow.components.reporting.forecast_report import ForecastReport
from morrow.components.storage.study_repository import StudyRepository
from morrow.components.storage.workspace import Workspace
from morrow.servers.champion import Champion, ChampionReader
from morrow.servers.input_signature import compute_input_signature
from morrow.servers.responses import build_error_response


def _build_symbol_response(document: Json, query: str) -> Response:
    """Return `document` with only the forecasts of the symbol or security name `query`, or a 404 error."""
    spellings = {query, query.upper(), parse_mainland_symbol(query)} - {None}
    rows = [row for row in document["forecasts"] if spellings & {row["symbol"], row["name"]}]
    if rows:
        return JSONResponse(document | {"forecasts": rows, "left_out": []})
    reasons = (excluded["reason"] for excluded in document["left_out"] if excluded["symbol"] in spellings)
    reason = next(reasons, "It is not in the study.")
    return build_error_response(HTTPStatus.NOT_FOUND, f"{query} has no forecast. {reason}")


class ForecastRoutes:
    """The handlers of `/`, `/forecasts` and `/forecasts/{symbol}`. `serialize_report` gives the JSON document."""

    def __init__(
        self,
        workspace_directory: str,
        study: str,
        language: str | None,
        serialize_report: Callable[[ForecastReport], Json],
    ) -> None:
        self._workspace_directory = workspace_directory
        self._workspace = Workspace(workspace_directory)
        self._study = study
        self._champion_reader = ChampionReader(self._workspace, study, language)
        self._serialize_report = serialize_report
        self._cached_documents: dict[object, Json] = {}  # only the latest

    def build_routes(self) -> list[Route]:
        """Return the routes to add to an app."""
        return [
            Route("/", self._get_page),
            Route("/forecasts", self._get_forecasts),
            Route("/forecasts/{symbol}", self._get_forecasts),
        ]

    def _load_document(self, champion: Champion) -> Json:
        """Return the serialized forecasts, which are cached until the champion, its inputs or the ledger change."""
        ledger_path = self._workspace.root / "ledger.db"
        ledger_time = ledger_path.exists() and ledger_path.stat().st_mtime_ns
        signature = compute_input_signature(self._workspace_directory, self._study, champion.version)
        cache_key = (signature, champion.pin_reason, ledger_time)
        document = self._cached_documents.get(cache_key)
        if document is None:
            context = create_context(self._workspace_directory)
            state = context.studies.load_state(self._study)
            batch = load_forecast_batch(context, state, champion.version, champion.pin_reason)
            document = self._serialize_report(ForecastReport.from_batch(batch))
            self._cached_documents = {cache_key: document}
        return document

    def _get_forecasts(self, request: Request) -> Response:
        try:
            document = self._load_document(self._champion_reader.get_published_champion())
        except MorrowError as error:
            return build_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        symbol = request.path_params.get("symbol") or request.query_params.get("symbol")
        return _build_symbol_response(document, symbol) if symbol else JSONResponse(document)

    def _get_page(self, _: Request) -> Response:
        try:
            self._champion_reader.get_published_champion()
        except MorrowError as error:
            return build_error_response(HTTPStatus.SERVICE_UNAVAILABLE, str(error))
        path = StudyRepository(self._workspace).get_page_path(self._study)
        if not path.exists():
            return build_error_response(HTTPStatus.NOT_FOUND, f"{self._study} has no page. `morrow run` writes it.")
        return FileResponse(path, headers={"Cache-Control": "no-cache"})
