"""Baostock's usage limits. The state is per user and server address, and is written under the connection lock."""

import json
import os
import time
from contextlib import suppress
from datetime import datetime, timedelta
from urllib.parse import quote

import platformdirs

from morrow.components.domain import clock
from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.storage.file_io import write_text_atomically

_BAN_DURATION = timedelta(hours=6)  # multiplied by the number of bans in that year
_DEFAULT_INTERVAL_SECONDS = 0.5
_MAX_INTERVAL_SECONDS = 60


def _get_beijing_time() -> datetime:
    return clock.get_current_time().astimezone(clock.BEIJING_TIMEZONE)


class RequestQuota:
    """Today's request count over all of this user's workspaces."""

    def __init__(self, address: str, daily_limit: int) -> None:
        self._path = platformdirs.user_state_path("morrow") / "baostock-requests.json"
        self._daily_limit = daily_limit
        today = str(_get_beijing_time().date())
        self._key = f"{today} {address}"
        self._counts: dict[str, int] = {}
        with suppress(FileNotFoundError, ValueError):
            stored_counts = json.loads(self._path.read_text())
            self._counts = {key: count for key, count in stored_counts.items() if key >= today}
        self._counts.setdefault(self._key, 0)

    def raise_if_exhausted(self) -> None:
        """Raise `MorrowError` if today's count has reached the daily limit."""
        if self._counts[self._key] >= self._daily_limit:
            raise MorrowError(
                Message(
                    "{count:,} requests were sent to Baostock today, and baostock_requests_per_day is {limit:,} "
                    "(it bans an IP address at 50,000). The downloaded data is stored, and tomorrow's run resumes.",
                    limit=self._daily_limit,
                    count=self._counts[self._key],
                )
            )

    def record_request(self) -> None:
        """Increment today's count and save it."""
        self._counts[self._key] += 1
        write_text_atomically(self._path, json.dumps(self._counts))


class BanHistory:
    """The times at which the server reported a ban of this machine's IP address."""

    def __init__(self, address: str) -> None:
        self.path = platformdirs.user_state_path("morrow") / f"baostock-bans-{quote(address, safe='')}.json"
        self._ban_times: list[datetime] = []
        with suppress(FileNotFoundError, ValueError):
            self._ban_times = [datetime.fromisoformat(text) for text in json.loads(self.path.read_text())]

    def record_ban(self) -> None:
        """Append the current time to the history and save it."""
        self._ban_times.append(_get_beijing_time())
        write_text_atomically(self.path, json.dumps([ban_time.isoformat() for ban_time in self._ban_times]))

    def raise_if_banned(self) -> None:
        """Raise `MorrowError` if the latest ban has not expired."""
        now = _get_beijing_time()
        past_bans = [ban_time for ban_time in self._ban_times if ban_time <= now]
        if not past_bans:
            return
        latest_ban = max(past_bans)
        ban_count = sum(ban_time.year == latest_ban.year for ban_time in past_bans)
        expiry = latest_ban + ban_count * _BAN_DURATION
        if now < expiry:
            raise MorrowError(
                Message(
                    "Baostock has blacklisted this IP address (10001011). No request is sent before {expiry} Beijing "
                    "time. Use Tushare or a file until then, or delete {path} if the IP address has changed.",
                    expiry=f"{expiry:%Y-%m-%d %H:%M}",
                    path=self.path,
                )
            )


class RequestThrottle:
    """Enforces a minimum interval between the start times of consecutive requests."""

    def __init__(self) -> None:
        self._interval_seconds = _read_request_interval()
        self._next_request_time = time.monotonic()

    def wait_for_slot(self) -> None:
        """Sleep until the next request may start."""
        time.sleep(max(0, self._next_request_time - time.monotonic()))
        self._next_request_time = time.monotonic() + self._interval_seconds


def _read_request_interval() -> float:
    value = os.environ.get("BAOSTOCK_REQUEST_INTERVAL") or _DEFAULT_INTERVAL_SECONDS
    with suppress(ValueError):
        if 0 <= float(value) <= _MAX_INTERVAL_SECONDS:
            return float(value)
    raise InvalidInputError(
        Message(
            "BAOSTOCK_REQUEST_INTERVAL is {value!r}. Set it to a number of seconds from 0 to {maximum}.",
            value=value,
            maximum=_MAX_INTERVAL_SECONDS,
        )
    )
