"""Alignment of a user's scores with bars."""

import numpy as np
import pandas as pd

from morrow.components.domain.bars import get_dates, sort_bars
from morrow.components.market.calendars import infer_calendars
from morrow.components.market.factors import join_as_of


def align_scores(bars: pd.DataFrame, scores: pd.DataFrame) -> np.ndarray:
    """Return each bar's score, or NaN.

    A score dated on a weekend or holiday, such as a calendar month end, belongs to the previous trading day, unless a
    score is dated that day. Its orders fill on the next trading day, which is still after the score's date.
    """
    exchange = infer_calendars(bars)[0]
    dates = get_dates(scores)
    score_dates = pd.unique(dates.astype(np.int64)).astype("datetime64[D]")
    closed_dates = score_dates[exchange.is_closed_on(score_dates)]
    closed_dates = closed_dates[~np.isin(closed_dates.astype(np.int64), get_dates(bars).astype(np.int64))]
    closed_dates = closed_dates[~np.isin(exchange.add_trading_days(closed_dates, 0), score_dates)]
    if len(closed_dates):
        trading_dates = np.where(np.isin(dates, closed_dates), exchange.add_trading_days(dates, 0), dates)
        scores = scores.assign(date=trading_dates.astype("datetime64[s]"))
        scores = sort_bars(scores.drop_duplicates(["symbol", "date"], keep="last"))
    return join_as_of(bars, scores, "score", max_age_days=0)
