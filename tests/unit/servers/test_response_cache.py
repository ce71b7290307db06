"""The cache of scoring responses."""

import asyncio
from unittest.mock import Mock

import pytest

from morrow.servers.response_cache import ResponseCache


def test_concurrent_requests_with_one_key_share_one_computation():
    compute_response = Mock(return_value="response")

    async def send_requests():
        cache = ResponseCache()
        return await asyncio.gather(*(cache.get_or_compute("key", compute_response) for _ in range(50)))

    assert asyncio.run(send_requests()) == ["response"] * 50
    assert compute_response.call_count == 1


def test_responses_are_cached_by_key():
    compute_response = Mock(side_effect=["first", "second"])

    async def send_requests():
        cache = ResponseCache()
        return [await cache.get_or_compute(key, compute_response) for key in ("a", "b", "a")]

    assert asyncio.run(send_requests()) == ["first", "second", "first"]


def test_error_is_not_cached():
    compute_response = Mock(side_effect=[ValueError("computation failed"), "response"])

    async def send_requests():
        cache = ResponseCache()
        with pytest.raises(ValueError, match="computation failed"):
            await cache.get_or_compute("key", compute_response)
        return await cache.get_or_compute("key", compute_response)

    assert asyncio.run(send_requests()) == "response"
