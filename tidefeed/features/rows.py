"""The catalogue's bookkeeping. No step of it takes time in proportion to the number of items."""

from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.ids import ABSENT

_BATCH, _WIDEST = 256, 1024


class Log:
    """The latest rows to which something happened. Entries are numbered from 0, and the old ones are lost."""

    def __init__(self, length: int = 1 << 16) -> None:
        self._ring = np.zeros(length, np.int32)
        self.end = 0

    @property
    def start(self) -> int:
        return max(0, self.end - len(self._ring))

    def extend(self, rows: Array) -> None:
        self._ring.put(np.arange(self.end, self.end + len(rows)), rows, mode="wrap")
        self.end += len(rows)

    def read(self, first: int, count: int) -> Array:
        numbers = np.arange(max(first, self.start), min(first + count, self.end))
        return self._ring.take(numbers % len(self._ring))

    def latest(self, count: int) -> Array:
        """The newest first."""
        return self.read(self.end - count, count)[::-1]


class Groups:
    """The rows of each group, in no order. A row is in at most one."""

    def __init__(self) -> None:
        self._members: dict[int, array[int]] = {}
        self._group, self._place = array("i"), array("i")

    def __iter__(self) -> Iterator[int]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def count(self, groups: list[int]) -> int:
        return sum(len(self._members.get(group, ())) for group in groups)

    def reserve(self, rows: int) -> None:
        more = array("i", [ABSENT]) * (rows - len(self._group))
        self._group += more
        self._place += more

    def move(self, rows: list[int], groups: list[int]) -> list[int]:
        """`ABSENT` takes a row out. Returns the rows that were in no group and now are."""
        joined, group_of, place = [], self._group, self._place
        for row, group in zip(rows, groups, strict=True):
            if (old := group_of[row]) == group:
                continue
            if old == ABSENT:
                joined.append(row)
            else:
                members = self._members[old]
                members[place[row]], place[members[-1]] = members[-1], place[row]
                members.pop()
                if not members:
                    del self._members[old]
            if group != ABSENT:
                if group not in self._members:
                    self._members[group] = array("i")
                place[row] = len(self._members[group])
                self._members[group].append(row)
            group_of[row] = group
        return joined

    def walk(
        self, groups: list[int] | None, start: float, wanted: Callable[[int], bool] = lambda _: True
    ) -> Iterator[Array]:
        """Every row of these groups, or of all, in batches that take from each group in turn.

        A group is entered at the share `start` of its length, and is left once it is no longer `wanted`.
        """
        todo: Iterable[int] = self if groups is None else [each for each in groups if each in self._members]
        done, width = 0, max(1, _BATCH // max(1, len(self if groups is None else groups)))
        while todo:
            batch, unfinished = array("i"), []
            for group in filter(wanted, todo):
                members = self._members[group]
                first = (int(start * len(members)) + done) % len(members)
                end = first + min(width, len(members) - done)
                batch += members[first:end] + members[: max(0, end - len(members))]
                if len(members) > done + width:
                    unfinished.append(group)
                if len(batch) >= _BATCH:
                    yield np.frombuffer(batch, np.int32)
                    batch = array("i")
            if batch:
                yield np.frombuffer(batch, np.int32)
            todo, done, width = unfinished, done + width, min(4 * width, _WIDEST)
