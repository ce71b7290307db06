"""Running the champion on a study's bars, and caching the result so that later commands need not read the bars."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from pydantic import BaseModel

from morrow.components.domain.bars import get_symbols
from morrow.components.domain.data_quality import ExcludedSymbol, Severity
from morrow.components.domain.digest import compute_code_digest, compute_digest
from morrow.components.domain.messages import Message
from morrow.components.domain.stored_text import StoredText
from morrow.components.evaluation.track_record import select_recent_bars
from morrow.components.features.dataset_cache import DatasetCache
from morrow.components.features.validated_data import ValidatedData
from morrow.components.ingestion.loader import MarketDataLoader
from morrow.components.ingestion.peer_universe import PeerUniverse
from morrow.components.market.screening import ScreenedBars
from morrow.components.market.symbols import parse_mainland_symbol
from morrow.components.models.forecasting import find_non_members, predict_latest_prices
from morrow.components.models.model import Model
from morrow.components.storage.context import CommandContext
from morrow.components.storage.file_io import write_atomically, write_text_atomically
from morrow.components.storage.study_state import StudyState
from morrow.components.tracking.registry_state import ModelVersion

_MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True)
class InferenceResult:
    """Everything that a forecast batch needs from the bars. `recent_bars` has each symbol's last bars."""

    forecasts: pd.DataFrame
    recent_bars: pd.DataFrame
    excluded_symbols: list[ExcludedSymbol]
    warnings: list[str]


def _list_symbols_without_bars(state: StudyState, screened: ScreenedBars) -> list[ExcludedSymbol]:
    present_symbols = {*get_symbols(screened.bars), *(excluded.symbol for excluded in screened.excluded_symbols)}
    reason = Message("It has no usable bars in the store. `morrow run` reads or fetches them again.")
    return [
        *(ExcludedSymbol(missing.symbol, missing.reason) for missing in state.missing_symbols),
        *(ExcludedSymbol(symbol, reason) for symbol in state.symbols if symbol not in present_symbols),
    ]


def _describe_undated_horizons(horizons: list[int]) -> Message:
    return Message(
        "No forecast for horizon {horizons}: that day lies past the end of the exchange's calendar. "
        "Upgrade it: pip install --upgrade exchange-calendars",
        horizons=", ".join(map(str, horizons)),
    )


def run_inference(
    context: CommandContext, state: StudyState, dataset_cache: DatasetCache, model: Model
) -> InferenceResult:
    """Forecast from each symbol's newest bar, and list the symbols that get no forecast."""
    config = context.studies.resolve_config(state)
    screened = dataset_cache.screened
    forecasts = predict_latest_prices(model, dataset_cache)
    listed_symbols = {parse_mainland_symbol(symbol) or symbol for symbol in config.symbols}
    non_member_symbols = [
        ExcludedSymbol(symbol, Message("It is not a member of {members}.", members=config.members))
        for symbol in listed_symbols & find_non_members(screened)
    ]
    excluded_symbols = sorted(
        [*forecasts.excluded_symbols, *non_member_symbols, *_list_symbols_without_bars(state, screened)]
    )
    warnings = [str(issue) for issue in screened.issues if issue.kind is Severity.INCOMPLETE]
    if forecasts.undated_horizons:
        warnings.append(_describe_undated_horizons(forecasts.undated_horizons))
    return InferenceResult(forecasts.table, select_recent_bars(screened.bars), excluded_symbols, warnings)


class _CacheManifest(BaseModel):
    input_digest: str
    created_at: datetime
    latest_bar_date: date
    data_fingerprint: str
    excluded_symbols: list[tuple[str, StoredText]]
    warnings: list[StoredText]


class CachedInference(NamedTuple):
    """A cached result, and the fingerprint of the validated bars that it was computed from."""

    result: InferenceResult
    data_fingerprint: str


@dataclass(frozen=True)
class ForecastCache:
    """The latest inference result of one study and champion."""

    context: CommandContext
    state: StudyState
    champion: ModelVersion

    @property
    def _directory(self) -> Path:
        return self.context.workspace.get_path("cache/outlooks", self.state.name, "")

    def _get_table_path(self, input_digest: str, table_name: str) -> Path:
        return self._directory / f"{input_digest} {table_name}.arrow"

    def _compute_input_digest(self) -> str:
        loader = MarketDataLoader(self.context)
        config = self.context.studies.resolve_config(self.state)
        signatures = [loader.compute_signature(self.state.symbols, config)]
        if universe := PeerUniverse.from_config(self.context, config):
            peers = universe.resolve_study()
            signatures.append(loader.compute_signature(peers.state.symbols, peers.config))
        return compute_digest(
            signatures, self.champion.number, self.champion.run_id, self.state.missing_symbols, compute_code_digest()
        )

    def save_result(self, result: InferenceResult, data: ValidatedData) -> None:
        """Cache `result`, unless the date filter hid some bars. The caller must hold the write lock."""
        if data.visibility.has_hidden_bars:
            return
        manifest = _CacheManifest(
            input_digest=self._compute_input_digest(),
            created_at=self.context.now,
            latest_bar_date=data.visibility.latest_date,
            data_fingerprint=data.fingerprints.all_bars,
            excluded_symbols=list(result.excluded_symbols),
            warnings=result.warnings,
        )
        shutil.rmtree(self._directory, ignore_errors=True)
        for table_name, table in {"forecasts": result.forecasts, "bars": result.recent_bars}.items():
            with write_atomically(self._get_table_path(manifest.input_digest, table_name)) as temporary_path:
                table.to_feather(temporary_path)
        write_text_atomically(self._directory / _MANIFEST_FILE, manifest.model_dump_json())

    def load_result(self) -> CachedInference | None:
        """Return the cached result if no input has changed and the command's date filter hides no bar."""
        with suppress(OSError, ValueError):
            manifest = _CacheManifest.model_validate_json((self._directory / _MANIFEST_FILE).read_bytes())
            until = self.context.until or date.max
            are_all_bars_visible = self.context.now >= manifest.created_at and until >= manifest.latest_bar_date
            if are_all_bars_visible and manifest.input_digest == self._compute_input_digest():
                result = InferenceResult(
                    forecasts=pd.read_feather(self._get_table_path(manifest.input_digest, "forecasts")),
                    recent_bars=pd.read_feather(self._get_table_path(manifest.input_digest, "bars")),
                    excluded_symbols=[ExcludedSymbol(*values) for values in manifest.excluded_symbols],
                    warnings=manifest.warnings,
                )
                return CachedInference(result, manifest.data_fingerprint)
        return None
