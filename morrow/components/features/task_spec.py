"""The definition of a forecasting task, which is stored with each model."""

from dataclasses import dataclass
from typing import Literal, Self

from morrow.components.domain.bars import Json
from morrow.components.domain.settings import StyleFactor
from morrow.components.features.exogenous import Transform


@dataclass(frozen=True)
class TaskSpec:
    """What is forecast, and from which features.

    Attributes:
        target: The price column that is forecast.
        horizons: Forecast horizons in trading days.
        is_cross_sectional: Whether there are enough symbols per date for cross-sectional features.
        transforms: One for each of `exogenous_columns`.
        holding_period, trade_at: The trading days and the price of the return that the score ranks.
        neutral_styles: Styles to remove from the score. None caps its style exposure; () leaves it unconstrained.
        peer_group: The universe whose bars a forecast needs in addition to the study's.
    """

    target: str = "close"
    horizons: tuple[int, ...] = (1,)
    exogenous_columns: tuple[str, ...] = ()
    is_cross_sectional: bool = False
    transforms: tuple[Transform, ...] = ()
    holding_period: int = 1
    trade_at: Literal["close", "open"] = "close"
    neutral_styles: tuple[StyleFactor, ...] | None = None
    peer_group: str | None = None

    @property
    def has_unconstrained_exposure(self) -> bool:
        """Whether the score's style exposure is neither capped nor neutralized."""
        return self.neutral_styles == ()

    def to_json(self) -> Json:
        """Return the stored form. Its keys are part of the model format."""
        return {
            "target": self.target,
            "horizons": self.horizons,
            "extras": self.exogenous_columns,
            "peers": self.is_cross_sectional,
            "transforms": self.transforms,
            "hold": self.holding_period,
            "trade_at": self.trade_at,
            "neutral": self.neutral_styles,
            "peer_group": self.peer_group,
        }

    @classmethod
    def from_json(cls, document: Json) -> Self:
        """Invert `to_json`. `models.serialization` first adds the keys that older models lack."""
        return cls(
            target=document["target"],
            horizons=tuple(document["horizons"]),
            exogenous_columns=tuple(document["extras"]),
            is_cross_sectional=document["peers"],
            transforms=tuple(map(Transform, document["transforms"])),
            holding_period=document["hold"],
            trade_at=document["trade_at"],
            neutral_styles=None if document["neutral"] is None else tuple(document["neutral"]),
            peer_group=document["peer_group"],
        )
