"""Rendering a page as one self-contained HTML file that opens offline.

The templates and page.js access attributes by name, so they are given only objects of this package.
"""

from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path

import jinja2

from morrow.components.domain.messages import Message
from morrow.components.reporting.blocks import MISSING_VALUE, Section, Text, translate_section
from morrow.components.reporting.forecast_cards import ForecastCard
from morrow.components.reporting.forecast_formatting import format_price
from morrow.components.reporting.interval_chart import CHART_HEIGHT, CHART_WIDTH
from morrow.components.reporting.translation import Translator
from morrow.components.storage.file_io import write_text_atomically

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, "assets"), autoescape=True, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"default": asdict, "separators": (",", ":")}
_TEMPLATES.globals |= {
    "format_price": format_price,
    "MISSING_VALUE": MISSING_VALUE,
    "CHART_WIDTH": CHART_WIDTH,
    "CHART_HEIGHT": CHART_HEIGHT,
}


@dataclass(frozen=True)
class ExclusionCard:
    """The card of a symbol without a forecast."""

    symbol: str
    name: str | None
    reason: str


@dataclass(frozen=True)
class ForecastPageData:
    """The content that only a forecast page has. The browser compares `expires_at` (ISO 8601) with its own clock."""

    cards: list[ForecastCard]
    exclusions: list[ExclusionCard]
    as_of: str
    written_at: str
    is_expired: bool
    expires_at: str | None


@dataclass(frozen=True)
class Page:
    """A report page. With `forecast_data`, the stock cards come first and the sections are collapsed."""

    title: str
    subtitle: str
    verdict: str
    headline: str
    introduction: list[Text]
    sections: list[Section]
    forecast_data: ForecastPageData | None = None

    def write_html(self, path: Path, translate: Translator) -> None:
        """Render the page in the language of `translate`, and write it atomically."""
        uplot_directory = files(__package__) / "assets" / "uplot"
        html = _TEMPLATES.get_template("page.html").render(
            page=self,
            sections=[translate_section(section, translate) for section in self.sections],
            translate=translate,
            # The templates call this `Message`, so that Babel extracts their ids with the same keyword.
            Message=lambda message_id, **arguments: translate(Message(message_id, **arguments)),
            chart_script=(uplot_directory / "uPlot.iife.min.js").read_text("utf-8"),
            chart_style=(uplot_directory / "uPlot.min.css").read_text("utf-8"),
        )
        write_text_atomically(path, html)
