"""Short content hashes, used as cache keys and idempotency keys."""

import hashlib
import json
from functools import cache
from pathlib import Path

_DIGEST_LENGTH = 16  # hexadecimal digits of SHA-256


def compute_digest(*values: object) -> str:
    """Hash the JSON form of `values`. An object that JSON cannot represent is converted with `str`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:_DIGEST_LENGTH]


@cache
def compute_code_digest() -> str:
    """Hash the source files of `morrow.components`, so that results cached by different code are not reused."""
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, source_paths))).hexdigest()[:_DIGEST_LENGTH]
