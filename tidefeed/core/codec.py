"""Everything that tidefeed stores for itself is one byte of format version, then MessagePack."""

from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidefeed.core.errors import DamagedError

T = TypeVar("T")
Array = NDArray[Any]

FORMAT = 1
_HEADER = bytes([FORMAT])
_ARRAY = 1  # MessagePack extension code


def _from_array(value: Any) -> msgspec.msgpack.Ext:
    if not isinstance(value, np.ndarray):
        raise NotImplementedError(type(value))
    return msgspec.msgpack.Ext(
        _ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes()))
    )


_ARRAY_PARTS = msgspec.msgpack.Decoder(tuple[str, list[int], bytes])


def _to_array(_code: int, data: memoryview) -> Array:
    dtype, shape, raw = _ARRAY_PARTS.decode(data)
    return np.frombuffer(raw, dtype).reshape(shape)


_ENCODER = msgspec.msgpack.Encoder(enc_hook=_from_array)


def encode(value: Any) -> bytes:
    return _HEADER + _ENCODER.encode(value)


class Decoder(Generic[T]):
    """Reads what `encode` wrote. Arrays come back read-only."""

    def __init__(self, kind: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kind, ext_hook=_to_array, dec_hook=lambda _, v: v).decode

    def __call__(self, raw: bytes | memoryview) -> T:
        if raw[:1] != _HEADER:
            found = raw[0] if raw else "none"
            raise DamagedError(f"stored data has format {found}, and this tidefeed reads format {FORMAT}")
        try:
            return self._decode(memoryview(raw)[1:])
        except (ValueError, TypeError) as error:
            raise DamagedError(f"stored data cannot be read: {error}") from None
