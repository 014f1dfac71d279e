"""One partition's keyed state: decoded objects over a store, with timers and a record of what changed."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.store import NEVER, Store
from tidefeed.features.join import Join
from tidefeed.features.profile import Profile

PROFILE_PREFIX = "p:"
_DUE = struct.Struct("<d")
_CACHED = 200  # few enough to stay in the processor's cache; more measured slower


class Blob(Struct, array_like=True, tag="blob", gc=False):
    data: bytes = b""


class Chain(Struct, array_like=True, tag="chain", gc=False):
    """A user's latest lists on one surface, in time order."""

    lists: list[tuple[float, str]] = []


Value = Profile | Join | Blob | Chain
_decode = Decoder[Any](Value)


def profile_key(user: str) -> str:
    return PROFILE_PREFIX + user


def user_prefix(user: str) -> str:
    """Starts every other key of this user. The length keeps one user's keys out of another's range."""
    return f"{len(user)}:{user}:"


def encode_value(value: Value | None, due: float = NEVER) -> bytes:
    return b"" if value is None else encode(value) + _DUE.pack(due)


def decode_value(raw: bytes) -> Any:
    return _decode(raw[: -_DUE.size])


class State:
    def __init__(self) -> None:
        self._store = Store()
        self._cache: dict[str, Value | None] = {}
        self._dirty: dict[str, float] = {}  # key → due
        self._changes: dict[str, bytes] = {}

    def restore(self, records: Iterable[tuple[str, bytes]]) -> None:
        self._store.write(
            (key, raw, _DUE.unpack_from(raw, -_DUE.size)[0] if raw else NEVER) for key, raw in records
        )

    def get(self, key: str) -> Any:
        try:
            return self._cache[key]
        except KeyError:
            raw = self._store.get(key)
            value = self._cache[key] = decode_value(raw) if raw else None
            return value

    def put(self, key: str, value: Value | None, due: float = NEVER) -> None:
        """Store, or delete with None. The key comes up in `due` once the clock reaches that time."""
        self._cache[key] = value
        self._dirty[key] = due

    def keys(self, prefix: str) -> list[str]:
        self._flush()
        return self._store.keys(prefix)

    def due(self, now: float) -> Iterator[str]:
        """The keys that are due, earliest first. The caller must put each again, or delete it."""
        while True:
            self._flush()
            page = self._store.due(now)
            if not page:
                return
            # Handling one key can move another's time.
            yield from (key for key, due in page if self._dirty.get(key, due) == due)

    def _flush(self) -> None:
        if self._dirty:
            rows = [(key, encode_value(self._cache[key], due), due) for key, due in self._dirty.items()]
            self._store.write(rows)
            self._changes.update((key, raw) for key, raw, _ in rows)
            self._dirty = {}
        if len(self._cache) > _CACHED:
            self._cache = {}

    def drain(self) -> Iterator[tuple[str, bytes]]:
        """What has changed since the last call. An empty value is a deletion."""
        self._flush()
        changes, self._changes = self._changes, {}
        return iter(changes.items())

    def close(self) -> None:
        self._store.close()
