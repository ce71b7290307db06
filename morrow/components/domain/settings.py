"""User settings as validated types. The field names are the keys of morrow.toml; see docs/settings.md."""

import difflib
import hashlib
import json
from datetime import date
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.language import Language
from morrow.components.domain.messages import Message, join_messages

CellType = Literal["rnn", "lstm", "gru"]
CELL_TYPES: tuple[CellType, ...] = get_args(CellType)
StyleFactor = Literal["volatility", "size", "industry"]
CUSTOM_MODULE = "module"  # the model name of a user-supplied torch module
EXTERNAL_SCORES = "scores"  # the model name of scores that are read from a file
_INDEX_NAMES = ("csi300", "csi500", "csi800")
PEER_GROUPS = (*_INDEX_NAMES, "all")
PositiveCount = Annotated[int, Field(ge=1)]

_MAX_STUDY_NAME_BYTES = 80
_FORBIDDEN_NAME_CHARACTERS = "/\\:@%?#'\""
_RECIPE_DIGEST_LENGTH = 6  # hexadecimal digits of SHA-256


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @classmethod
    def parse(cls, values: Any, origin: str) -> Self:
        """Validate `values`, or raise `InvalidInputError` with `origin`, such as a path, and every invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            descriptions = join_messages(map(_describe_validation_error, error.errors()), "; ")
            raise InvalidInputError(join_messages([origin, descriptions], ": ")) from None


def _describe_validation_error(details: Any) -> Message:
    """Describe one item of `ValidationError.errors()`."""
    key_path = ".".join(str(part) for part in details["loc"] if part != "[key]")
    if details["type"] == "extra_forbidden":
        return _describe_unknown_key(key_path, str(details["loc"][-1]), is_in_recipe=details["loc"][0] == "recipes")
    return join_messages([f"{key_path} = {details['input']!r}", _describe_constraint(details)], ": ")


def _describe_constraint(details: Any) -> str:
    """Return the violated constraint as a `Message`, or pydantic's English text for an uncommon one."""
    match details["type"]:
        case "value_error":
            return str(details["ctx"]["error"])
        case "greater_than":
            return Message("Input should be greater than {bound:g}", bound=details["ctx"]["gt"])
        case "greater_than_equal":
            return Message("Input should be greater than or equal to {bound:g}", bound=details["ctx"]["ge"])
        case "less_than":
            return Message("Input should be less than {bound}", bound=details["ctx"]["lt"])
        case "less_than_equal":
            return Message("Input should be less than or equal to {bound}", bound=details["ctx"]["le"])
        case "literal_error":
            return Message("Input should be {choices}", choices=details["ctx"]["expected"])
    return details["msg"]


def _describe_unknown_key(key_path: str, key: str, is_in_recipe: bool) -> Message:
    """Suggest a similar key, unless `key` is valid in another table."""
    recipe_keys = {*Recipe.model_fields, *WindowConfig.model_fields}
    other_keys = {
        name
        for table in (Settings, StudyConfig, ScheduleConfig, NotificationConfig, RetentionConfig)
        for name in table.model_fields
    }
    suggestions = difflib.get_close_matches(key, recipe_keys if is_in_recipe else other_keys, 1)
    if suggestions and key not in recipe_keys | other_keys:
        return Message("unknown setting '{key}'. Did you mean '{suggestion}'?", key=key_path, suggestion=suggestions[0])
    return Message(
        "unknown setting '{key}'. Remove it, or move it to its table (`morrow init` lists them)", key=key_path
    )


def _validate_study_name(name: str) -> str:
    is_blank = not name.strip(". ")
    has_invalid_characters = not name.isprintable() or not set(name).isdisjoint(_FORBIDDEN_NAME_CHARACTERS)
    if is_blank or len(name.encode()) > _MAX_STUDY_NAME_BYTES or has_invalid_characters:
        raise ValueError(
            Message(
                "a study's name must have 1 to {max_bytes} bytes and none of {characters}",
                max_bytes=_MAX_STUDY_NAME_BYTES,
                characters=" ".join(_FORBIDDEN_NAME_CHARACTERS),
            )
        )
    return name


StudyName = Annotated[str, AfterValidator(_validate_study_name)]


def require_valid_study_name(name: str) -> None:
    """Raise an error unless `name` can be a study's name."""
    try:
        _validate_study_name(name)
    except ValueError as error:
        raise InvalidInputError(
            Message("The study name {name!r} is invalid: {error}", name=name, error=error)
        ) from None


class WindowConfig(FrozenModel):
    """Sliding-window training as in the papers: min-max scaled columns, one label per window, no early stopping."""

    length: PositiveCount = 60
    columns: list[str] = ["close"]
    differences: bool = False


class Recipe(FrozenModel):
    """A candidate model and its hyperparameters. Those that are None are derived from the size of the study.

    The field names and defaults are hashed into `identity`. Changing one makes stored champions unrecognizable.
    """

    model: str
    hidden: Annotated[int, Field(ge=1, le=2048)] | None = None
    layers: Annotated[int, Field(ge=1, le=8)] = 1
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    input_dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    weight_decay: Annotated[float, Field(ge=0)] | None = None
    batch: Annotated[int, Field(ge=1, le=65536)] | None = None
    epochs: PositiveCount | None = None
    windows: WindowConfig | None = None
    module: Annotated[str, Field(pattern=r".+:\w+$")] | None = None  # FILE.py:Class or package:Class
    source: str | None = None  # the source code of `module`, stored and sent to workers with the recipe

    @property
    def is_network(self) -> bool:
        """Whether the model is a neural network."""
        return self.model in (*CELL_TYPES, CUSTOM_MODULE)

    @property
    def identity(self) -> str:
        """The model's name, and a digest of the settings that are not the defaults."""
        overrides = self.model_dump(mode="json", exclude_defaults=True, exclude={"model"})
        if not overrides:
            return self.model
        overrides_digest = hashlib.sha256(json.dumps(overrides, sort_keys=True).encode()).hexdigest()
        return f"{self.model}-{overrides_digest[:_RECIPE_DIGEST_LENGTH]}"


class StudyOptions(FrozenModel):
    """The options that `[defaults]`, a study's table and the command line can all set."""

    target: Literal["close", "open"] = "close"
    models: list[str] = []  # if empty: RNN, LSTM, GRU and the baselines for the study's size
    horizons: Annotated[list[Annotated[int, Field(ge=1, le=60)]], Field(min_length=1)] = [1]
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    extras: list[str] = []
    since: date | None = None
    valid_from: date | None = None
    test_from: date | None = None
    train_every: PositiveCount = 1
    each: bool = False
    members: str | None = None  # an index, or a file
    securities: str | None = None  # a file
    peers: str | None = None  # one of PEER_GROUPS, a file or directory, or "none"
    hold: Annotated[int, Field(ge=1, le=60)] = 1
    trade_at: Literal["close", "open"] = "close"
    neutral: list[StyleFactor] | None = None  # if None, the score's style exposures are bounded
    language: Language | None = None
    factors: str | None = None  # a file
    # The remaining options apply to `backtest` and `orders`.
    scores: str | None = None  # a file that replaces the models' scores
    holdings: PositiveCount | None = None
    swaps: PositiveCount | None = None
    rebalance_every: Annotated[int, Field(ge=1, le=250)] = 1
    cash: Annotated[float, Field(gt=0, le=1e13)] | None = None
    commission: Annotated[float, Field(ge=0, le=0.1)] = 0.0002
    slippage: Annotated[float, Field(ge=0, le=0.1)] = 0.0005
    with_st: bool = False
    with_new: bool = False
    benchmark: str | None = None  # a symbol or a file
    trades: str | None = None  # a file to write

    @property
    def peer_group(self) -> str | None:
        """The `peers` option, or None if it is unset or "none"."""
        return None if self.peers == "none" else self.peers

    @field_validator("peers")
    @classmethod
    def _normalize_peers(cls, value: str | None) -> str | None:
        keyword = (value or "").strip().lower()
        if keyword in (*PEER_GROUPS, "none"):
            return keyword
        return value or None

    @field_validator("neutral", mode="before")
    @classmethod
    def _parse_neutral(cls, value: Any) -> Any:
        """Accept a list or comma-separated text. "auto" means None, and "none" means an empty list."""
        items = value.split(",") if isinstance(value, str) else value
        if not isinstance(items, list | tuple):
            return value
        styles = sorted({str(item).strip().lower() for item in items})
        if styles == ["auto"]:
            return None
        return [] if styles == ["none"] else styles

    @field_validator("models", "extras")
    @classmethod
    def _deduplicate_names(cls, names: list[str]) -> list[str]:
        """Strip and lowercase the names, and keep the first of each."""
        return list(dict.fromkeys(name.strip().lower() for name in names))

    @field_validator("members")
    @classmethod
    def _normalize_members(cls, value: str | None) -> str | None:
        """Return None for `none`, an index's name in lowercase, and a path unchanged."""
        keyword = (value or "none").strip().lower()
        if keyword == "none":
            return None
        return keyword if keyword in _INDEX_NAMES else value

    @field_validator("horizons")
    @classmethod
    def _sort_horizons(cls, horizons: list[int]) -> list[int]:
        """Return the distinct horizons in ascending order."""
        return sorted(set(horizons))


class StudyConfig(StudyOptions):
    """A study's resolved options and its data sources. Its symbols are the union of the four sources."""

    symbols: list[str] = []
    symbols_file: str | None = None
    files: list[str] = []
    market: bool = False

    @property
    def has_only_members(self) -> bool:
        """Whether `members` is the only source, so that the symbols are all past and present members."""
        return bool(self.members) and not (self.symbols or self.symbols_file or self.files or self.market)


class ScheduleConfig(FrozenModel):
    """When the daily run starts, and how it is retried while the day's bars are not published."""

    cron: str = "30 18 * * 1-5"
    timezone: str = "Asia/Shanghai"
    retries: Annotated[int, Field(ge=0)] = 12
    retry_minutes: Annotated[float, Field(gt=0)] = 20

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except KeyError:
            raise ValueError(Message("not a time zone; use a name such as Asia/Shanghai")) from None
        return name


NotificationEvent = Literal["failure", "promotion", "forecasts"]


class NotificationConfig(FrozenModel):
    """The URLs that receive notifications, and the events that trigger one."""

    urls: list[str] = []
    events: list[NotificationEvent] = ["failure", "promotion", "forecasts"]


class RetentionConfig(FrozenModel):
    """The retention policy."""

    runs: PositiveCount | None = None  # training runs to retain for each study; None retains all


class Settings(FrozenModel):
    """The content of morrow.toml."""

    format: Literal[1] = 1
    language: Language | None = None  # if None, the system's language
    source: Literal["auto", "tushare", "baostock"] = "auto"
    source_timeout: Annotated[float, Field(gt=0)] = 30  # seconds
    tushare_calls_per_minute: PositiveCount = 50
    baostock_requests_per_day: Annotated[int, Field(ge=1, lt=50_000)] = 45_000
    device: Literal["auto", "cpu", "cuda"] = "auto"
    dask: Annotated[str, Field(pattern=r"^(local(:[1-9]\d*)?|\w+://.+)$")] | None = None
    work_pools: bool = False
    worker_patience: Annotated[float, Field(gt=0)] = 120  # the timeout for a worker's heartbeat, in seconds
    defaults: StudyOptions = Field(default_factory=StudyOptions)
    studies: dict[StudyName, StudyConfig] = {}
    recipes: dict[str, Recipe] = {}
    schedule: ScheduleConfig = Field(default_factory=ScheduleConfig)
    notify: NotificationConfig = Field(default_factory=NotificationConfig)
    keep: RetentionConfig = Field(default_factory=RetentionConfig)

    @field_validator("recipes", mode="before")
    @classmethod
    def _set_default_models(cls, tables: Any) -> Any:
        """Default each recipe's `model` to the custom module if it has one, otherwise to its table's name."""
        if not isinstance(tables, dict):
            return tables
        completed_tables = dict(tables)
        for name, table in tables.items():
            if isinstance(table, dict):
                default_model = CUSTOM_MODULE if "module" in table else name
                completed_tables[name] = {"model": default_model, **table}
        return completed_tables
