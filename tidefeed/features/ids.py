"""Lists of ids as one string of bytes, which is stored, and looked up, without an object for each id."""

import secrets
from collections.abc import Iterable

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.compiled import BYTES, INT, compiled, reads, writes

ABSENT = -1
END = b"\xff"  # follows each id; UTF-8 has no such byte
_END_BYTE, _END_TEXT = END[0], END.decode(errors="surrogateescape")
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def pack_ids(ids: Iterable[str]) -> bytes:
    return _END_TEXT.join([*ids, ""]).encode(errors="surrogateescape")


def unpack_ids(packed: bytes) -> list[str]:
    return packed.decode(errors="surrogateescape").split(_END_TEXT)[:-1]


@compiled(BYTES, INT)
def _digests(packed: bytes, seed: int) -> Array:
    """64 bits for each id, never 0."""
    digests, count, state = np.empty(len(packed), np.int64), 0, np.uint64(seed)
    for byte in packed:
        state = (state ^ np.uint64(byte)) * _MIXER
        state ^= state >> np.uint64(32)
        if byte == _END_BYTE:
            digests[count], count, state = state or np.uint64(1), count + 1, np.uint64(seed)
    return digests[:count]


@compiled(reads(np.int64, 2), INT)
def _slot(table: Array, digest: int) -> int:
    """The one that has this digest, or else the empty one that it would take."""
    slot = digest & (len(table) - 1)
    while table[slot, 0] != digest and table[slot, 0]:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@compiled(reads(np.int64, 2), BYTES, INT)
def _find(table: Array, packed: bytes, seed: int) -> tuple[Array, bool]:
    rows = _digests(packed, seed)
    for index, digest in enumerate(rows):
        rows[index] = table[_slot(table, digest), 1]
    return rows, ABSENT not in rows


@compiled(writes(np.int64, 2), reads(np.int64), reads(np.int64))
def _set(table: Array, digests: Array, rows: Array) -> None:
    for index, digest in enumerate(digests):
        slot = _slot(table, digest)
        table[slot, 0], table[slot, 1] = digest, rows[index]


class RowMap:
    """From id to row. A dict would follow four pointers for each id, and wait on memory for every one.

    Ids are told apart by a digest under a seed of this process. Among a million, the chance that any two
    share one is 1 in 37 million.
    """

    def __init__(self) -> None:
        self._seed = secrets.randbits(63)
        self._table: Array = np.array([[0, ABSENT]])  # [a power of two, 2] digest and row, at most half full
        self._taken = 0  # slots; a removed id keeps its own until the table is rebuilt

    def find(self, packed: bytes) -> tuple[Array, bool]:
        """The rows, and whether none is `ABSENT`."""
        return _find(self._table, packed, self._seed)

    def add(self, ids: list[str], rows: Array) -> None:
        self._taken += len(ids)
        if 2 * self._taken > len(self._table):
            held = self._table[self._table[:, 1] != ABSENT]
            self._taken = len(held) + len(ids)
            self._table = np.tile(np.array([0, ABSENT]), (1 << (3 * self._taken).bit_length(), 1))
            _set(self._table, *held.T.copy())
        _set(self._table, _digests(pack_ids(ids), self._seed), rows)

    def remove(self, ids: Array) -> None:
        """They must all be held."""
        _set(self._table, _digests(pack_ids(ids), self._seed), np.full(len(ids), ABSENT))
