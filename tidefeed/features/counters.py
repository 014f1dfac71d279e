"""How often each item was shown and clicked, over DRN's five windows.

A window is an exponential decay with that time constant. Unlike a hard window it needs no event list, and
sums in any order.
"""

import math
from collections.abc import Iterator
from itertools import filterfalse

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array, Decoder
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.compiled import FLOAT, INT, compiled, reads, writes

WINDOWS = np.array([HOUR, 6 * HOUR, DAY, 7 * DAY, 365 * DAY], np.float32)
CLICKED, SHOWN = slice(0, 5), slice(5, 10)
KEPT_S = 30 * DAY
_SPANS, _RATES = len(WINDOWS), -1 / WINDOWS
_COUNTED = np.dtype([("counts", np.float32, 10), ("last", np.float64), ("as_of", np.float64)])
_SKEW_S = 5  # between producers' clocks
_BLOCK_ITEMS = 2000
_LOG_SLACK = 50_000


@compiled(FLOAT, INT)
def _left(elapsed: float, window: int) -> float:
    """The share of a count that is left. Time never runs backwards."""
    return math.exp(elapsed * _RATES[window]) if elapsed > 0 else 1.0


@compiled(writes(np.float64, 2), writes(np.float64), reads(np.int64), reads(np.float64, 2))
def _add(counts: Array, last: Array, rows: Array, batches: Array) -> None:
    """A batch is how many of the `rows` it has, its time, and the clicks and showings of each."""
    end = 0
    for size, ts, clicked, shown in batches:
        first, end = end, end + int(size)
        for row in rows[first:end]:
            for window in range(_SPANS):
                old, new = _left(ts - last[row], window), _left(last[row] - ts, window)
                counts[row, window] = counts[row, window] * old + clicked * new
                counts[row, _SPANS + window] = counts[row, _SPANS + window] * old + shown * new
            last[row] = max(last[row], ts)


def grown(array: Array, rows: int) -> Array:
    """The array itself, or a copy with zeros added, with room for `rows`."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Block(Struct, array_like=True):
    """One partition's whole counts for some items. They are not increments, so a repeat does no harm."""

    as_of: float  # when the latest feedback in it arrived
    items: list[str]
    last: Array  # [n] the time that the counts are decayed to
    counts: Array  # [n, 10]

    def select(self, rows: list[int]) -> "Block":
        return Block(self.as_of, [self.items[row] for row in rows], self.last[rows], self.counts[rows])


decode_block = Decoder[Block](Block)


class Tally:
    """Counts the feedback of one partition's users, and writes it as a log of numbered blocks.

    Changed items are appended. Once the log is much longer than the items, all of them are written again from
    number 0, and topic compaction by number does the rest. That takes one record for a whole checkpoint.
    """

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._last: Array = np.zeros(0)
        self._counts: Array = np.zeros((0, 10))
        self._pending_rows: list[int] = []
        self._pending: list[tuple[int, float, float, float]] = []  # how many rows, ts, clicked, shown
        self._items: list[str] = []
        self._as_of = 0.0
        self._number = self._logged = 0

    def add(self, items: list[str], ts: float, at: float, *, clicked: float = 0, shown: float = 0) -> None:
        self._pending_rows += self._locate(items)
        self._pending.append((len(items), ts, clicked, shown))
        self._as_of = max(self._as_of, at)

    def restore(self, number: int, block: Block) -> None:
        rows = self._locate(block.items)
        self._reserve()
        self._last[rows], self._counts[rows] = block.last, block.counts
        self._as_of = max(self._as_of, block.as_of)
        self._logged = (self._logged if number else 0) + self._cost(block.items)
        self._number = number + 1

    def adopt(self, block: Block) -> None:
        """Take the counts of the items that have none here, so that a repeat adds nothing."""
        block = block.select([row for row, item in enumerate(block.items) if item not in self._rows])
        if block.items:
            self.add(block.items, 0, block.as_of)  # counts nothing, and has them written
            self._reserve()
            rows = self._locate(block.items)
            self._last[rows], self._counts[rows] = block.last, block.counts

    def whole(self) -> Iterator[Block]:
        """Every item's counts, as of the last `drain`."""
        return self._blocks(np.arange(len(self._items)))

    def drain(self) -> Iterator[tuple[int, Block]]:
        if not self._pending:
            return
        changed = self._apply_pending()
        if self._logged > 2 * len(self._rows) + _LOG_SLACK:
            changed = self._drop_idle()
            self._number = self._logged = 0
        for block in self._blocks(changed):
            yield self._number, block
            self._number += 1
            self._logged += self._cost(block.items)

    def _blocks(self, chosen: Array) -> Iterator[Block]:
        for start in range(0, len(chosen), _BLOCK_ITEMS):
            rows = chosen[start : start + _BLOCK_ITEMS]
            items = [self._items[row] for row in rows.tolist()]
            yield Block(self._as_of, items, self._last[rows], self._counts[rows].astype(np.float32))

    @staticmethod
    def _cost(items: list[str]) -> int:
        return len(items) + 10

    def _locate(self, items: list[str]) -> list[int]:
        rows = self._rows
        for item in filterfalse(rows.__contains__, items):
            rows[item] = len(rows)
            self._items.append(item)
        return list(map(rows.__getitem__, items))

    def _reserve(self) -> None:
        self._last, self._counts = grown(self._last, len(self._items)), grown(self._counts, len(self._items))

    def _apply_pending(self) -> Array:
        """Returns the rows that changed."""
        self._reserve()
        rows = np.array(self._pending_rows, np.int64)
        _add(self._counts, self._last, rows, np.array(self._pending, float))
        self._pending, self._pending_rows = [], []
        return np.unique(rows)

    def _drop_idle(self) -> Array:
        live = np.flatnonzero(self._last[: len(self._items)] > self._last.max() - KEPT_S)
        self._items = [self._items[row] for row in live.tolist()]
        self._rows = {item: row for row, item in enumerate(self._items)}
        self._last, self._counts = self._last[live], self._counts[live]
        return np.arange(len(live))


class Counters:
    """The sum over partitions, by catalogue row.

    Two older generations are kept, so that a request which is scored or joined late still sees counts from
    before it arrived.
    """

    def __init__(self, partitions: int, generation_s: float) -> None:
        self._generation_s = generation_s
        self._parts: Array = np.zeros((0, partitions), _COUNTED)
        self._now: Array = np.zeros(0, _COUNTED)
        self._before: Array = np.zeros((0, 2), _COUNTED)  # the newer generation first

    def reserve(self, rows: int) -> None:
        self._parts, self._now, self._before = (
            grown(a, rows) for a in (self._parts, self._now, self._before)
        )

    def clear(self, rows: Array) -> None:
        self._parts[rows] = self._now[rows] = self._before[rows] = 0

    def apply(self, partition: int, rows: Array, block: Block) -> None:
        parts, generation_s = self._parts, self._generation_s
        parts["counts"][rows, partition], parts["last"][rows, partition] = block.counts, block.last
        _sum(parts, self._now, self._before, rows, block.as_of, generation_s)

    def last_counted(self, rows: Array) -> Array:
        return self._now["last"][rows]

    def read(self, rows: Array, ts: float, at: float) -> Array:
        """[n, 10] counts at `ts`, free of feedback that is later or that arrived from `at` on."""
        return _read(self._now.take(rows), self._before, rows.astype(np.intp, copy=False), ts, at)


@compiled(reads(_COUNTED, 2), writes(_COUNTED), writes(_COUNTED, 2), reads(np.intp), FLOAT, FLOAT)
def _sum(parts: Array, now: Array, before: Array, rows: Array, as_of: float, generation_s: float) -> None:
    for row in rows:
        total = now[row]
        if total.as_of // generation_s < as_of // generation_s:
            before[row, 1] = before[row, 0]
            before[row, 0] = total
        total.last, total.as_of = max([part.last for part in parts[row]]), max(total.as_of, as_of)
        for column in range(2 * _SPANS):
            count = 0.0
            for part in parts[row]:
                count += part.counts[column] * _left(total.last - part.last, column % _SPANS)
            total.counts[column] = max(count, 0)


@compiled(reads(_COUNTED), reads(_COUNTED, 2), reads(np.intp), FLOAT, FLOAT)
def _read(latest: Array, before: Array, rows: Array, ts: float, at: float) -> Array:
    counts = np.zeros((len(rows), 2 * _SPANS), np.float32)
    for index, row in enumerate(rows):
        for generation in range(3):
            found = before[row, generation - 1] if generation else latest[index]
            if found.as_of < at and found.last <= ts + _SKEW_S:
                for window in range(_SPANS):
                    left = _left(ts - found.last, window)
                    for column in (window, _SPANS + window):
                        counts[index, column] = found.counts[column] * left
                break
    return counts
