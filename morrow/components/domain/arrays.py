"""A pydantic field type that stores a one-dimensional float array in JSON."""

import base64
import zlib
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

_STORED_DTYPE = "<f8"


def _encode_array(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.astype(_STORED_DTYPE).tobytes())).decode()


def _decode_array(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), _STORED_DTYPE)


# Stored as little-endian float64, compressed with zlib and encoded as base64.
StoredFloatArray = Annotated[np.ndarray, PlainValidator(_decode_array), PlainSerializer(_encode_array)]
