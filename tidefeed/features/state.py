"""One partition's keyed state: decoded objects over a store, with timers and a record of what changed."""

import struct
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from msgspec import Struct

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.records import NO_OUTCOME, Outcome
from tidefeed.core.store import NEVER, Row, Store
from tidefeed.features.join import Join
from tidefeed.features.profile import Profile

PROFILE_PREFIX = "p:"
_DUE = struct.Struct("<d")


class Blob(Struct, array_like=True, tag="blob", gc=False):
    data: bytes = b""


class Chain(Struct, array_like=True, tag="chain", gc=False):
    """A user's latest lists on one surface, in time order, and what all of them have added up to."""

    lists: list[tuple[float, str]] = []
    since: float = -1.0  # the start of the experiment that `outcome` counts in
    outcome: Outcome = NO_OUTCOME


Value = Profile | Join | Blob | Chain
_decode = Decoder[Any](Value)


def profile_key(user: str) -> str:
    return PROFILE_PREFIX + user


def join_key(user: str, request_id: str, part: str = "join") -> str:
    return f"{len(user)}:{user}:{part}:{request_id}"  # the length keeps users out of each other's range


def user_prefix(user: str) -> str:
    """Starts every key of this user but their profile's."""
    return join_key(user, "", "")[:-1]


def encode_value(value: Value | None, due: float = NEVER) -> bytes:
    return b"" if value is None else encode(value) + _DUE.pack(due)


def decode_value(raw: bytes) -> Any:
    return _decode(raw[: -_DUE.size])


class State:
    """Values are decoded for one event, and encoded again while they are still in the processor's cache."""

    def __init__(self) -> None:
        self._store = Store()
        self._decoded: dict[str, Value | None] = {}
        self._dirty: dict[str, float] = {}  # key → due
        self._unstored: dict[str, Row] = {}
        self._changes: dict[str, Row] = {}

    def restore(self, records: Iterable[tuple[str, bytes]]) -> None:
        self._store.write(
            (key, raw, _DUE.unpack_from(raw, -_DUE.size)[0] if raw else NEVER) for key, raw in records
        )

    def get(self, key: str) -> Any:
        if key in self._decoded:
            return self._decoded[key]
        row = self._changes.get(key)
        raw = row[1] if row else self._store.get(key)
        value = self._decoded[key] = decode_value(raw) if raw else None
        return value

    def put(self, key: str, value: Value | None, due: float = NEVER) -> None:
        """Store, or delete with None. The key comes up in `due` once the clock reaches that time."""
        self._decoded[key] = value
        self._dirty[key] = due

    def settle(self) -> None:
        """Call between events. A value from `get` is no longer the stored one after it."""
        for key, due in self._dirty.items():
            self._unstored[key] = self._changes[key] = key, encode_value(self._decoded[key], due), due
        self._decoded, self._dirty = {}, {}

    def keys(self, prefix: str) -> list[str]:
        self._flush()
        return self._store.keys(prefix)

    def due(self, now: float) -> Iterator[tuple[str, Any]]:
        """The keys that are due, earliest first, with their values. The caller must put or delete each."""
        self._flush()
        while page := self._store.due(now):
            for row in page:
                key, raw, due = self._unstored.get(row[0], row)
                if due == row[2]:  # an earlier key may have moved it
                    value = self._decoded[key] = decode_value(raw)
                    yield key, value
                    self.settle()
            self._flush()

    def _flush(self) -> None:
        self.settle()
        self._store.write(self._unstored.values())
        self._unstored = {}

    def drain(self) -> Iterator[tuple[str, bytes]]:
        """What has changed since the last call. An empty value is a deletion."""
        self._flush()
        changes, self._changes = self._changes, {}
        return map(itemgetter(0, 1), changes.values())

    def close(self) -> None:
        self._store.close()
