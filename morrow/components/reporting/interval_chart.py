"""A stock's recent prices and prediction intervals as a small SVG, because a phone's file preview runs no script."""

from dataclasses import dataclass

import numpy as np

CHART_WIDTH = 330
CHART_HEIGHT = 96
_VERTICAL_MARGIN = 5
_NEXT_INTERVAL_STEPS = 4  # the width reserved for the next day's interval, in steps of one day
_MISS_TOLERANCE = 2e-4  # relative; a price this close to a bound counts as inside the interval


@dataclass(frozen=True)
class PriceIntervals:
    """Interval bounds [days], adjusted to the latest close. NaN marks a day without an interval."""

    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class IntervalChart:
    """The SVG path data of each layer, and the price range of the vertical axis."""

    price_path: str
    published_path: str
    late_path: str
    test_path: str
    misses_path: str
    next_path: str
    min_price: float
    max_price: float


def build_interval_chart(
    prices: np.ndarray,
    published: PriceIntervals,
    late: PriceIntervals,
    test: PriceIntervals,
    next_interval: tuple[float, float],
) -> IntervalChart:
    """Draw `prices` [days] over their intervals.

    `late` intervals were recorded after their day had opened. `test` intervals, from the test range, are drawn only
    on days without a recorded one.
    """
    is_unrecorded = np.isnan(published.lower) & np.isnan(late.lower)
    test = PriceIntervals(np.where(is_unrecorded, test.lower, np.nan), np.where(is_unrecorded, test.upper, np.nan))
    lower = np.fmin.reduce([published.lower, late.lower, test.lower])
    upper = np.fmax.reduce([published.upper, late.upper, test.upper])
    min_price = np.nanmin([*prices, *lower, next_interval[0]])
    max_price = np.nanmax([*prices, *upper, next_interval[1]])
    step = CHART_WIDTH // (len(prices) + _NEXT_INTERVAL_STEPS + 1)
    x = step * np.arange(len(prices)) + step // 2

    def compute_y(values: np.ndarray) -> np.ndarray:
        fraction = (max_price - values) / max(max_price - min_price, 1e-12)
        return np.nan_to_num(_VERTICAL_MARGIN + fraction * (CHART_HEIGHT - 2 * _VERTICAL_MARGIN)).round().astype(int)

    def draw_intervals(intervals: PriceIntervals) -> str:
        has_interval = ~np.isnan(intervals.lower)
        tops = compute_y(intervals.upper)[has_interval]
        bottoms = compute_y(intervals.lower)[has_interval]
        return "".join(map("M{} {}V{}".format, x[has_interval], tops, bottoms))

    y = compute_y(prices)
    has_price = ~np.isnan(prices)
    is_miss = (prices < lower * (1 - _MISS_TOLERANCE)) | (prices > upper * (1 + _MISS_TOLERANCE))
    next_bottom, next_top = compute_y(np.array(next_interval))
    return IntervalChart(
        price_path="M" + " ".join(map("{} {}".format, x[has_price], y[has_price])),
        published_path=draw_intervals(published),
        late_path=draw_intervals(late),
        test_path=draw_intervals(test),
        misses_path="".join(map("M{} {}h0".format, x[is_miss], y[is_miss])),
        next_path=f"M{x[-1] + step * (_NEXT_INTERVAL_STEPS - 1)} {next_top}V{next_bottom}",
        min_price=float(min_price),
        max_price=float(max_price),
    )
