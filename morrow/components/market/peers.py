"""Alignment of a study's bars with those of its peers: the wider universe on which its model is trained."""

from dataclasses import replace

import numpy as np
import pandas as pd

from morrow.components.domain.bars import (
    INDUSTRY_COLUMN,
    MEMBER_COLUMN,
    PEER_COLUMN,
    compute_row_keys,
    concat_bars,
    filter_bars_by_date,
    get_dates,
)
from morrow.components.domain.data_quality import DataIssue, Severity
from morrow.components.domain.errors import InvalidInputError
from morrow.components.domain.messages import Message
from morrow.components.market.screening import MAX_STALE_DAYS, MIN_CROSS_SECTION_SIZE, ScreenedBars, screen_bars


def _get_member_mask(bars: pd.DataFrame) -> np.ndarray:
    return bars[MEMBER_COLUMN].to_numpy(bool) if MEMBER_COLUMN in bars else np.ones(len(bars), bool)


def require_min_peer_count(peers: ScreenedBars) -> ScreenedBars:
    """Return `peers`. Raise an error if fewer than `MIN_CROSS_SECTION_SIZE` members have a bar on the as-of date."""
    peers.require_bars([])
    peer_count = int(_get_member_mask(peers.bars)[get_dates(peers.bars) == peers.as_of].sum())
    if peer_count < MIN_CROSS_SECTION_SIZE:
        raise InvalidInputError(
            Message(
                "Only {count} peers have a bar for {as_of}; at least {min_count} are required. Give more peers, or "
                "use --peers none.",
                count=peer_count,
                as_of=peers.as_of,
                min_count=MIN_CROSS_SECTION_SIZE,
            )
        )
    return peers


def truncate_to_peer_dates(peers: ScreenedBars, study_bars: pd.DataFrame) -> tuple[pd.DataFrame, list[DataIssue]]:
    """Return `study_bars` through the peers' as-of date, and a data issue for each later date.

    Raise an error if the date ranges do not overlap, or if more than `MAX_STALE_DAYS` dates are later.
    """
    dates = get_dates(study_bars)
    first_peer_date = get_dates(peers.bars).min()
    later_dates = np.unique(dates[dates > peers.as_of])
    is_disjoint = len(dates) > 0 and (dates.min() > peers.as_of or dates.max() < first_peer_date)
    if is_disjoint or len(later_dates) > MAX_STALE_DAYS:
        raise InvalidInputError(
            Message(
                "The peers' bars run from {first_date} to {as_of}, and the study's bars end on {last_date}. Give peers "
                "for those dates, or use --until or --peers none.",
                first_date=first_peer_date,
                as_of=peers.as_of,
                last_date=dates.max(),
            )
        )
    message = Message("The peers have no complete bars for this date, so it is not the as-of date.")
    issues = [DataIssue("", str(date), message, Severity.INCOMPLETE) for date in later_dates]
    return filter_bars_by_date(study_bars, until=peers.as_of), issues


def attach_peer_bars(screened: ScreenedBars, peers: ScreenedBars, issues: list[DataIssue]) -> ScreenedBars:
    """Return `screened` with `issues` and the peers' bars through its as-of date; unchanged if it has no bars."""
    if screened.bars.empty:
        return screened
    return replace(
        screened, peer_bars=filter_bars_by_date(peers.bars, until=screened.as_of), issues=screened.issues + issues
    )


def screen_bars_with_peers(peers: ScreenedBars | None, study_bars: pd.DataFrame) -> ScreenedBars:
    """Screen `study_bars`. If there are `peers`, truncate the bars to their as-of date and attach the peers' bars."""
    if peers is None:
        return screen_bars(study_bars)
    study_bars, issues = truncate_to_peer_dates(peers, study_bars)
    return attach_peer_bars(screen_bars(study_bars), peers, issues)


def combine_with_peers(study_bars: pd.DataFrame, peer_bars: pd.DataFrame) -> pd.DataFrame:
    """Return both tables as one, from the peers' first date, with boolean member and peer columns.

    The study's symbols are the members. A symbol may be both a member and a peer; then the study's bar is used.
    """
    study_bars = filter_bars_by_date(study_bars, since=get_dates(peer_bars).min())
    bars = concat_bars(
        [
            study_bars.assign(**{MEMBER_COLUMN: _get_member_mask(study_bars), PEER_COLUMN: False}),
            peer_bars.assign(**{MEMBER_COLUMN: False, PEER_COLUMN: _get_member_mask(peer_bars)}),
        ]
    )
    if INDUSTRY_COLUMN in bars:
        bars[INDUSTRY_COLUMN] = bars[INDUSTRY_COLUMN].fillna(0).astype(np.uint32)
    is_peer_copy = np.diff(compute_row_keys(bars), prepend=-1) == 0
    bars[PEER_COLUMN] |= np.roll(is_peer_copy & bars[PEER_COLUMN].to_numpy(), -1)
    return bars[~is_peer_copy].reset_index(drop=True)
