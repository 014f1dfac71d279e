"""How often each item was shown and clicked, over DRN's five windows.

A window is an exponential decay with that time constant. Unlike a hard window it needs no event list, and
sums in any order.
"""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array, Decoder
from tidefeed.core.times import DAY, HOUR

WINDOWS = np.array([HOUR, 6 * HOUR, DAY, 7 * DAY, 365 * DAY], np.float32)
CLICKED, SHOWN = slice(0, 5), slice(5, 10)
KEPT_S = 30 * DAY
_RATES = np.tile(-1 / WINDOWS, (1, 2))
_COUNTED = np.dtype([("counts", np.float32, 10), ("last", np.float64), ("as_of", np.float64)])
_SKEW_S = 5  # between producers' clocks
_BLOCK_ITEMS = 2000
_LOG_SLACK = 50_000


def decayed(counts: Array, elapsed: Array) -> Array:
    """counts [..., 10] after elapsed [...] seconds. Time never runs backwards."""
    factors = np.exp(
        np.maximum(elapsed, 0).astype(counts.dtype).reshape(-1, 1).dot(_RATES)
    )  # an outer product
    return counts * factors.reshape(*elapsed.shape, _RATES.size)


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
        for item in items:
            if item not in self._rows:
                self._rows[item] = len(self._items)
                self._items.append(item)
        return [self._rows[item] for item in items]

    def _reserve(self) -> None:
        self._last, self._counts = grown(self._last, len(self._items)), grown(self._counts, len(self._items))

    def _apply_pending(self) -> Array:
        """Returns the rows that changed."""
        self._reserve()
        batches = np.array(self._pending)
        facts = np.repeat(batches[:, 1:], batches[:, 0].astype(int), axis=0)  # [n, 3] ts, clicked, shown
        rows, each = np.unique(self._pending_rows, return_inverse=True)
        self._pending, self._pending_rows = [], []
        before = self._last[rows]
        last = before.copy()
        np.maximum.at(last, each, facts[:, 0])
        added = decayed(np.repeat(facts[:, 1:], 5, axis=1), last[each] - facts[:, 0])
        sums = np.stack([np.bincount(each, column) for column in added.T], axis=1)
        self._counts[rows], self._last[rows] = decayed(self._counts.take(rows, 0), last - before) + sums, last
        return rows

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
        self._as_of = self._last = 0.0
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
        self._parts["counts"][rows, partition], self._parts["last"][rows, partition] = (
            block.counts,
            block.last,
        )
        parts, now = self._parts.take(rows, 0), self._now.take(rows)
        aged = rows[now["as_of"] // self._generation_s < block.as_of // self._generation_s]
        if len(aged):
            self._before[aged, 1], self._before[aged, 0] = self._before[aged, 0], self._now[aged]
        now["last"], now["as_of"] = parts["last"].max(axis=1), np.maximum(now["as_of"], block.as_of)
        now["counts"] = decayed(parts["counts"], now["last"][:, None] - parts["last"]).sum(axis=1).clip(0)
        self._now.put(rows, now)
        self._last = max(self._last, float(block.last.max()))
        self._as_of = max(self._as_of, block.as_of)

    def last_counted(self, rows: Array) -> Array:
        return self._now["last"][rows]

    def read(self, rows: Array, ts: float, at: float) -> Array:
        """[n, 10] counts at `ts`, free of feedback that is later or that arrived from `at` on."""
        found = self._now.take(rows)
        if at <= self._as_of or ts + _SKEW_S < self._last:
            for older in (*self._before.take(rows, 0).T, np.zeros_like(found)):
                found = np.where((found["as_of"] < at) & (found["last"] <= ts + _SKEW_S), found, older)
        return decayed(found["counts"], ts - found["last"])
