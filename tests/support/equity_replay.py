"""A random market with corporate actions, and an account that recomputes a backtest's equity from its trades."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from morrow.components.market.calendars import get_calendar

DATES = get_calendar().days[get_calendar().days <= np.datetime64("2024-06-28")][-330:].astype(str).tolist()
FIRST_SCORED_INDEX = 150
INITIAL_CASH = 1_000_000
EVENT_PROBABILITIES = {"none": 0.92, "halt": 0.02, "dividend": 0.03, "split": 0.01, "unlimited": 0.01, "gap": 0.01}


def generate_symbol_bars(generator, symbol, end_index):
    """`dividend`, `split_ratio` and `event` record what happened; morrow sees only the prices."""
    records = []
    close = round(generator.uniform(20, 60), 2)
    index = 0
    while index < end_index:
        can_have_event = FIRST_SCORED_INDEX < index < len(DATES) - 30 and close > 3
        event = generator.choice(list(EVENT_PROBABILITIES), p=list(EVENT_PROBABILITIES.values()))
        event = event if can_have_event else "none"
        index += {"halt": generator.integers(1, 25), "unlimited": 10}.get(event, 0)
        dividend = round(close * generator.uniform(0.01, 0.05), 2) if event == "dividend" else 0
        split_ratio = generator.choice([1.3, 2.0]) if event == "split" else 1
        pre_close = round(close - dividend, 2) / split_ratio
        # "gap" is a move beyond the limit without a suspension, which cleaning gives an unknown return.
        jumps = {"unlimited": generator.choice([0.3, 2.5]), "gap": 0.6}
        close = round(pre_close * jumps.get(event, 1 + generator.uniform(-0.03, 0.03)), 2)
        prices = {"open": close, "high": close, "low": close, "close": close, "pre_close": pre_close}
        volume = generator.choice([2e4, 1e7], p=[0.1, 0.9])
        events = {"dividend": dividend, "split_ratio": split_ratio, "event": event}
        records.append({"symbol": symbol, "date": DATES[index], "volume": volume, **prices, **events})
        index += 1
    return pd.DataFrame(records).eval("amount = volume * close")


def generate_market(seed):
    """Two of twelve symbols are delisted, and the scores favor them."""
    generator = np.random.default_rng(seed)
    end_indices = [*generator.integers(170, 260, 2), *[len(DATES)] * 10]
    parts = [generate_symbol_bars(generator, f"{600000 + index}.SH", end) for index, end in enumerate(end_indices)]
    market = pd.concat(parts, ignore_index=True)
    score_bonus = np.where(market["symbol"].isin(["600000.SH", "600001.SH"]), 3, 0)
    scores = score_bonus + generator.normal(size=len(market))
    return market.assign(score=np.where(market["date"] >= DATES[FIRST_SCORED_INDEX], scores, np.nan))


def get_bar_columns(market):
    """Return `market` without the columns that record events and scores."""
    return market.drop(columns=["dividend", "split_ratio", "event", "score"])


@dataclass
class Position:
    """`dividends` are those received and not yet taxed."""

    shares: int
    purchase_date: pd.Timestamp
    dividends: float = 0.0


class ReferenceAccount:
    """An independent account that replays trades and checks each one's price, size and cost."""

    def __init__(self):
        self.cash = INITIAL_CASH
        self.positions = {}
        self.last_bars = {}
        self.event_counts = Counter()

    def apply_bar(self, bar):
        """Apply the dividend and split of `bar` to the position in its symbol."""
        self.last_bars[bar.symbol] = bar
        position = self.positions.get(bar.symbol)
        if position:
            self.event_counts[bar.event] += 1
            position.dividends += position.shares * bar.dividend
            self.cash += position.shares * bar.dividend
            exact_shares = position.shares * bar.split_ratio
            position.shares = int(exact_shares + 1e-6)
            self.cash += (exact_shares - position.shares) * bar.pre_close

    def apply_trade(self, trade):
        """Check the price, size and cost of `trade`, and update the cash and positions."""
        bar = self.last_bars[trade.symbol]
        date = pd.Timestamp(trade.date)
        value = trade.shares * bar.close
        cost = max(5, 0.0002 * value) + value * (0.0005 + 0.00001)
        assert bar.date == trade.date
        assert trade.price == bar.close
        assert value <= 0.1 * bar.amount
        if trade.side == "buy":
            assert trade.symbol not in self.positions
            self.positions[trade.symbol] = Position(trade.shares, date)
            self.cash -= value + cost
        else:
            position = self.positions[trade.symbol]
            assert trade.shares <= position.shares
            dividends = position.dividends * trade.shares / position.shares
            tax_rate = 0.2 if date <= position.purchase_date + pd.DateOffset(months=1) else 0.1
            cost += 0.0005 * value + tax_rate * dividends
            position.dividends -= dividends
            position.shares -= trade.shares
            if not position.shares:
                del self.positions[trade.symbol]
            self.cash += value - cost
        assert trade.cost == pytest.approx(cost)
        assert self.cash >= 0

    def get_equity(self, date):
        """Return the cash plus the value of the positions at the close of `date`."""
        equity = self.cash
        for symbol, position in self.positions.items():
            bar = self.last_bars[symbol]
            days_since_last_bar = DATES.index(date) - DATES.index(bar.date)
            self.event_counts["delisting"] += days_since_last_bar == 120
            equity += position.shares * bar.close * get_valuation_fraction(days_since_last_bar)
        return equity

    def replay_trades(self, market, trades):
        """Return the equity at each close from the first scored day."""
        bars_by_date = group_by_date(market)
        trades_by_date = group_by_date(trades.astype({"date": str}))
        equity = []
        for date in DATES[FIRST_SCORED_INDEX:]:
            for bar in bars_by_date[date]:
                self.apply_bar(bar)
            for trade in trades_by_date[date]:
                self.apply_trade(trade)
            equity.append(self.get_equity(date))
        return np.array(equity)


def get_valuation_fraction(days_since_last_bar):
    """Return the fraction of its last close at which a suspended stock is valued."""
    if days_since_last_bar >= 120:
        return 0
    return 0.5 if days_since_last_bar >= 20 else 1


def group_by_date(table):
    """Return the rows of `table`, as named tuples, by date."""
    groups = defaultdict(list)
    for row in table.itertuples():
        groups[row.date].append(row)
    return groups
