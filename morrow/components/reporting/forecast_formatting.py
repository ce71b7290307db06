"""Formatting forecasts and orders, in the same way for the page, the terminal and notifications."""

from dataclasses import dataclass
from typing import Literal

from morrow.components.domain.bars import Json
from morrow.components.domain.messages import Message, join_messages
from morrow.components.evaluation.results import RankingVerdict
from morrow.components.market.boards import UNLIMITED, get_board
from morrow.components.reporting.blocks import MISSING_VALUE, Table, build_table, format_number

_FLAG_LABELS = {
    "halted": Message("halted"),
    "stale": Message("stale"),
    "st": Message("ST"),
    "limit_up": Message("limit up"),
    "limit_down": Message("limit down"),
}
_ORDER_SIDE_LABELS = {"buy": Message("buy"), "sell": Message("sell")}
_MIN_REPORTED_MISS_RATE = 0.2  # twice the rate that a 90% interval should have

MissSide = Literal["above", "below"]
_OUTCOME_LABELS = {"above": Message("above the band"), None: Message("in the band"), "below": Message("below the band")}


def format_price(value: float | None, symbol: str) -> str:
    """Format a price to the tick size of `symbol` or, if that is unknown, to at least three significant digits."""
    if value is None:
        return MISSING_VALUE
    board = get_board(symbol)
    if board is not UNLIMITED:
        decimal_count = len(str(board.tick).removeprefix("0."))
        return f"{value:,.{decimal_count}f}"
    if value >= 20:
        return format_number(value, ",.2f")
    return format_number(value, ".3f" if value >= 0.1 else ".3g")


@dataclass(frozen=True)
class FormattedForecast:
    """The display text of one forecast. A value that `row` lacks is `MISSING_VALUE`.

    `row` is an item of a command's `forecasts`, or a ledger row or an order, which have fewer keys. The `previous_`
    properties describe the latest forecast whose outcome is known. The templates access the properties by name.
    """

    row: Json

    def _format_price(self, key: str) -> str:
        return format_price(self.row.get(key), self.symbol)

    def _format_range(self, lower_key: str, upper_key: str) -> str:
        if self.row.get(lower_key) is None:
            return MISSING_VALUE
        return f"{self._format_price(lower_key)} ~ {self._format_price(upper_key)}"

    @property
    def symbol(self) -> str:
        """The symbol with its exchange suffix."""
        return self.row["symbol"]

    @property
    def name(self) -> str:
        """The security's name, or an empty string."""
        return self.row.get("name") or ""

    @property
    def last_close(self) -> str:
        """The close of the as-of date."""
        return self._format_price("last_close")

    @property
    def price(self) -> str:
        """The median forecast."""
        return self._format_price("price")

    @property
    def _rounded_change(self) -> float:
        return round(self.row["price"] / self.row["last_close"] - 1, 4) + 0.0  # adding 0.0 turns -0.0 into 0.0

    @property
    def change(self) -> str:
        """The forecast's percentage change from the last close."""
        return f"{self._rounded_change:+.2%}"

    @property
    def direction(self) -> str:
        """The CSS class of the change: up, down or flat."""
        if self._rounded_change > 0:
            return "up"
        return "down" if self._rounded_change < 0 else "flat"

    @property
    def interval(self) -> str:
        """The 90% prediction interval."""
        return self._format_range("q05", "q95")

    @property
    def limits(self) -> str:
        """The next day's price limits."""
        return self._format_range("limit_down", "limit_up")

    @property
    def p_up(self) -> str:
        """The probability of a rise, as a percentage."""
        return format_number(self.row.get("p_up"), ".0%")

    @property
    def percentile(self) -> str:
        """The score's percentile among the peers."""
        return format_number(self.row.get("percentile"), ".0f")

    @property
    def flags(self) -> list[str]:
        """The labels of the symbol's flags."""
        return [_FLAG_LABELS[flag] for flag in self.row.get("flags", [])]

    @property
    def previous_interval(self) -> str:
        """The 90% band that was forecast for the as-of date."""
        return self._format_range("previous_q05", "previous_q95")

    @property
    def previous_price(self) -> str:
        """The price that was forecast for the as-of date, labeled if the forecast was late."""
        price = self._format_price("previous_price")
        return Message("{price} (made late)", price=price) if self.row.get("previous_late") else price

    @property
    def previous_actual(self) -> str:
        """The bar's price and, after a dividend or a split, the adjusted price that is compared with the forecast."""
        bar_price = self._format_price("previous_bar_price")
        adjusted_price = self._format_price("previous_actual")
        if bar_price in (adjusted_price, MISSING_VALUE):
            return adjusted_price
        return Message("{price} (adjusted: {adjusted})", price=bar_price, adjusted=adjusted_price)

    @property
    def miss_side(self) -> MissSide | None:
        """The side on which the previous outcome fell outside its interval; None if it was inside or is unknown."""
        if self.row.get("previous_in_band") is not False:
            return None
        return "above" if self.row["previous_actual"] > self.row["previous_q95"] else "below"

    @property
    def previous_outcome(self) -> str:
        """Whether the previous outcome was above, inside or below its interval."""
        return MISSING_VALUE if self.row.get("previous_actual") is None else _OUTCOME_LABELS[self.miss_side]

    @property
    def recent_accuracy(self) -> str:
        """The interval coverage and the relative error of the last 60 days."""
        day_count = self.row.get("record_days")
        if not day_count:
            return MISSING_VALUE
        return Message(
            "{inside} of {days} in band, error ÷ naive {ratio}",
            inside=round(day_count * self.row["record_coverage"]),
            days=day_count,
            ratio=format_number(self.row["record_mae_vs_naive"], ".2f"),
        )


def sort_for_display(rows: list[Json], ranking: RankingVerdict | None) -> list[FormattedForecast]:
    """Sort forecasts for display, stale ones last.

    They are sorted by descending score only if `ranking` has shown skill, because readers take the order as advice.
    """
    if ranking and ranking.has_skill:
        rows = sorted(rows, key=lambda row: -(row["score"] or 0))
    return [FormattedForecast(row) for row in sorted(rows, key=lambda row: row["stale"])]


def select_shortest_horizon(forecasts: list[FormattedForecast]) -> list[FormattedForecast]:
    """Return each symbol's first forecast, which is that of its shortest horizon."""
    first_by_symbol: dict[str, FormattedForecast] = {}
    for forecast in forecasts:
        first_by_symbol.setdefault(forecast.symbol, forecast)
    return list(first_by_symbol.values())


def _build_symbol_table(forecasts: list[FormattedForecast], cells_by_header: dict[Message, list[str]]) -> Table:
    """Prepend the symbol and name columns, and drop the columns that have no value."""
    identity_columns = {
        Message("Symbol"): [forecast.symbol for forecast in forecasts],
        Message("Name"): [forecast.name for forecast in forecasts],
    }
    all_columns = identity_columns | cells_by_header
    columns = {header: cells for header, cells in all_columns.items() if set(cells) - {"", MISSING_VALUE}}
    return build_table(list(columns), zip(*columns.values()))


def build_forecasts_table(forecasts: list[FormattedForecast]) -> Table:
    """Build a table with one row per symbol and horizon."""
    columns = {
        Message("For"): [forecast.row["date"] for forecast in forecasts],
        Message("Last close"): [forecast.last_close for forecast in forecasts],
        Message("Forecast"): [forecast.price for forecast in forecasts],
        Message("Change"): [forecast.change for forecast in forecasts],
        Message("90% band"): [forecast.interval for forecast in forecasts],
        Message("Limits"): [forecast.limits for forecast in forecasts],
        Message("P(up)"): [forecast.p_up for forecast in forecasts],
        Message("Percentile"): [forecast.percentile for forecast in forecasts],
    }
    return _build_symbol_table(forecasts, columns)


def build_accuracy_table(forecasts: list[FormattedForecast]) -> Table | None:
    """Build a table of each symbol's previous forecast, recent accuracy and flags; None if no symbol has any."""
    forecasts = select_shortest_horizon(forecasts)
    columns: dict[Message, list[str]] = {
        Message("Last forecast"): [forecast.previous_price for forecast in forecasts],
        Message("Its band"): [forecast.previous_interval for forecast in forecasts],
        Message("Actual"): [forecast.previous_actual for forecast in forecasts],
        Message("Outcome"): [forecast.previous_outcome for forecast in forecasts],
        Message("Last 60 days"): [forecast.recent_accuracy for forecast in forecasts],
        Message("Flags"): [join_messages(forecast.flags, "\n") for forecast in forecasts],
    }
    accuracy_table = _build_symbol_table(forecasts, columns)
    return accuracy_table if columns.keys() & accuracy_table.columns else None


def build_orders_table(orders: list[Json]) -> Table:
    """Build a table of the `orders` of `morrow orders`."""
    formatted_orders = [FormattedForecast(order) for order in orders]
    columns: dict[Message, list[str]] = {
        Message("Side"): [_ORDER_SIDE_LABELS[order["side"]] for order in orders],
        Message("Shares"): [f"{order['shares']:,}" for order in orders],
        Message("Last close"): [order.price for order in formatted_orders],
        Message("Value"): [f"{order['value']:,.0f}" for order in orders],
        Message("Flags"): [join_messages(order.flags, "\n") for order in formatted_orders],
    }
    return _build_symbol_table(formatted_orders, columns)


def describe_interval_misses(forecasts: list[FormattedForecast]) -> str | None:
    """Return a warning if at least a fifth of the previous outcomes fell outside their intervals."""
    miss_sides = [
        forecast.miss_side
        for forecast in select_shortest_horizon(forecasts)
        if forecast.previous_outcome != MISSING_VALUE
    ]
    below_count = miss_sides.count("below")
    above_count = miss_sides.count("above")
    if below_count + above_count < max(1, _MIN_REPORTED_MISS_RATE * len(miss_sides)):
        return None
    return Message(
        "Of {count} last forecasts, {below} ended below the 90% band and {above} above it. One in ten is expected "
        "to end outside it.",
        count=len(miss_sides),
        below=below_count,
        above=above_count,
    )
