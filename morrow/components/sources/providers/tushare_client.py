"""Requests to Tushare Pro through its client package: the token, rate limiting, retries and error classification."""

import io
import logging
import os
import re
from collections import deque
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from time import monotonic, sleep

import pandas as pd
import requests
import tenacity
import tushare

from morrow.components.domain.errors import InvalidInputError, MorrowError
from morrow.components.domain.messages import Message
from morrow.components.sources.providers.base import UnsupportedDataError

log = logging.getLogger(__name__)
_DEFAULT_URL = "https://api.waditu.com/dataapi"
_RATE_LIMIT_DELAYS = (5, 20, 40, 65, 65)  # seconds; the limit can take over a minute to reset
_OUTAGE_DELAYS = (1, 3)
_RATE_WINDOW_SECONDS = 61  # one minute and a safety margin
_MINUTE_LIMIT_PATTERN = "每分钟|/分钟"
_QUOTA_PATTERN = "每天|/天|每小时|/小时"
_SINGLE_DIGIT_LIMIT_PATTERN = r"(?<!\d)\d次"


class _RateLimitError(MorrowError):
    """The per-minute rate limit was exceeded. The request is retried."""


class _OutageError(MorrowError):
    """A network or HTTP error occurred. The request is retried."""


def read_token() -> str | None:
    """Return the token from the environment or from the tushare package's token file, if there is one."""
    with redirect_stdout(io.StringIO()):  # without a token, the package prints instructions
        return (tushare.get_token() or "").strip() or None


@cache
def _get_call_times(url: str, calls_per_minute: int) -> deque[float]:
    """Return the times of recent calls. The limit is per account, so all clients in a process share them."""
    return deque(maxlen=calls_per_minute)


def _log_retry(state: tenacity.RetryCallState) -> None:
    assert state.outcome
    is_rate_limited = isinstance(state.outcome.exception(), _RateLimitError)
    reason = "per-minute rate limit" if is_rate_limited else "network or HTTP error"
    log.info("A Tushare request failed (%s). Retrying in %d s.", reason, state.upcoming_sleep)


def _build_retry_policy(error_type: type[MorrowError], delays: Sequence[int]) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(error_type),
        stop=tenacity.stop_after_attempt(len(delays) + 1),
        wait=tenacity.wait_chain(*map(tenacity.wait_fixed, delays)),
        before_sleep=_log_retry,
        sleep=sleep,
        reraise=True,
    )


def _classify_error(endpoint: str, detail: str) -> MorrowError:
    """Return the error for the server's message, `detail`.

    Rate limits are matched first, because their older wording also mentions permission.
    """
    unsupported_error = UnsupportedDataError(
        Message("This Tushare account cannot use `{endpoint}`. ({detail})", endpoint=endpoint, detail=detail)
    )
    if re.search(_MINUTE_LIMIT_PATTERN, detail):
        # A free account gets a minimal quota for paid endpoints, and rejected calls count against it: never retry.
        is_minimal_quota = endpoint == "stock_basic" or re.search(_SINGLE_DIGIT_LIMIT_PATTERN, detail)
        if endpoint != "daily" and is_minimal_quota:
            return unsupported_error
        return _RateLimitError(
            Message(
                "Tushare's per-minute rate limit was exceeded on every retry. Lower tushare_calls_per_minute. "
                "({detail})",
                detail=detail,
            )
        )
    if endpoint != "daily" and re.search(f"{_QUOTA_PATTERN}|权限", detail):
        return unsupported_error
    if re.search(_QUOTA_PATTERN, detail):
        return MorrowError(
            Message(
                "Tushare's daily quota is exhausted. The downloaded data is stored, and the next run resumes. "
                "({detail})",
                detail=detail,
            )
        )
    if "权限" in detail:
        return InvalidInputError(
            Message(
                "This Tushare account has no permission for `{endpoint}`. Use --source baostock. ({detail})",
                endpoint=endpoint,
                detail=detail,
            )
        )
    if "token" in detail.lower():
        return InvalidInputError(Message("Tushare rejected the token. Check TUSHARE_TOKEN. ({detail})", detail=detail))
    return MorrowError(Message("Tushare failed: {detail}", detail=detail))


class TushareClient:
    """A rate-limited client for the server at TUSHARE_URL, or Tushare's own. Errors never contain the token."""

    def __init__(self, timeout_seconds: float, calls_per_minute: int) -> None:
        token = read_token()
        if not token:
            raise InvalidInputError(
                Message("Tushare needs a token. Set TUSHARE_TOKEN, or use --source baostock, which needs no account.")
            )
        self._token = token
        self._timeout_seconds = timeout_seconds
        self.url = (os.environ.get("TUSHARE_URL") or _DEFAULT_URL).rstrip("/")
        self._api = tushare.pro_api(token, timeout_seconds)
        self._api._DataApi__http_url = self.url  # the package has no public setting for it
        self._call_times = _get_call_times(self.url, calls_per_minute)
        self._denied_endpoints: dict[str, UnsupportedDataError] = {}

    def query_endpoint(self, endpoint: str, **parameters: str | int) -> pd.DataFrame:
        """Call `endpoint`, retrying after rate limits and outages. A denied endpoint is requested only once."""
        if endpoint in self._denied_endpoints:
            raise self._denied_endpoints[endpoint]
        retry_on_rate_limit = _build_retry_policy(_RateLimitError, _RATE_LIMIT_DELAYS)
        retry_on_outage = _build_retry_policy(_OutageError, _OUTAGE_DELAYS)
        try:
            return retry_on_rate_limit(retry_on_outage, self._send_request, endpoint, **parameters)
        except UnsupportedDataError as error:
            self._denied_endpoints[endpoint] = error
            raise

    def _wait_for_slot(self) -> None:
        if len(self._call_times) == self._call_times.maxlen:
            sleep(max(0, self._call_times[0] + _RATE_WINDOW_SECONDS - monotonic()))
        self._call_times.append(monotonic())

    def _send_request(self, endpoint: str, **parameters: str | int) -> pd.DataFrame:
        self._wait_for_slot()
        failure: MorrowError
        try:
            response = self._api.query(endpoint, **parameters)
            if len(response.columns):  # the package returns a frame without columns for an HTTP error
                return response
            failure = _OutageError(Message("Tushare returned an HTTP error. Try again later."))
        except requests.Timeout:
            failure = MorrowError(
                Message(
                    "Tushare did not respond within source_timeout={seconds:g} s. Try again later, or increase it.",
                    seconds=self._timeout_seconds,
                )
            )
        except (requests.RequestException, ValueError, KeyError, TypeError) as error:
            failure = _OutageError(
                Message(
                    "Tushare cannot be reached, or returned no table ({error_type}). Try again later.",
                    error_type=type(error).__name__,
                )
            )
        except Exception as error:  # the package raises a bare Exception with the server's message
            failure = _classify_error(endpoint, str(error).replace(self._token, "[token]"))
        raise failure  # outside the handlers, so that no chained exception exposes the token
