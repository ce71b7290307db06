"""Rendering charts as one small PNG, which MLflow's UI displays inline."""

import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from morrow.components.reporting.blocks import Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MATPLOTLIB_LOCK = threading.Lock()  # Matplotlib's font objects are shared between threads
_COLOR_COUNT = 16  # a small palette cuts the file to a third, and the images of every run are kept


def _draw_chart(axes: "Axes", chart: Chart) -> None:
    from matplotlib.dates import ConciseDateFormatter

    has_dates = chart.series[0].has_dates
    lower_edge = np.zeros(1)
    for series in chart.series:
        x = np.array(series.x).astype("datetime64[D]" if has_dates else float)
        y = np.array(series.y, float)
        if series.style == "edge":
            lower_edge = y
        elif series.style == "band":
            axes.fill_between(x, lower_edge, y, alpha=0.2, linewidth=0, color=series.color, label=series.name)
        else:
            line_format = "." if series.style == "dots" else "-"
            axes.plot(x, y, line_format, linewidth=1, markersize=2, color=series.color, label=series.name)
    if has_dates:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_title(chart.title, parse_math=False, y=1)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label, yscale="log" if chart.is_log_scale else "linear")
    axes.legend(loc="upper right")


def write_chart_image(path: Path, charts: list[Chart]) -> None:
    """Write `charts`, stacked vertically and in English, as a PNG file."""
    # Deferred, because most daily runs draw no image.
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image

    # The default font warns about each Chinese character in a symbol or a model name.
    with _MATPLOTLIB_LOCK, warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(9, 2.8 * len(charts)), dpi=80)
        figure.subplots_adjust(left=0.08, right=0.98, top=0.94, bottom=0.08, hspace=0.4)
        for axes, chart in zip(figure.subplots(len(charts), squeeze=False).ravel(), charts):
            _draw_chart(axes, chart)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.quantize(_COLOR_COUNT, Image.Quantize.FASTOCTREE).save(path, "PNG")
