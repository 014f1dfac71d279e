"""One request's pool of candidates, while it is being gathered from several sources."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
from msgspec.structs import replace

from tidefeed.core.codec import Array
from tidefeed.core.events import Request
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.ids import ABSENT
from tidefeed.serving.filters import allowed
from tidefeed.serving.shelves import EMBARGO_S

_HEAD = 96
_MOST_WALKED = 1 << 15  # several times what a request can exclude


class Gathering:
    """`barred` is [rows] bool, and is this pool's until `close`. It is true for what is banned or taken."""

    def __init__(
        self, catalogue: Catalogue, request: Request, banned: Array, barred: Array, rng: np.random.Generator
    ) -> None:
        self._catalogue, self._rng = catalogue, rng
        # The caller has put these in `banned`, so that thousands of ids are not looked up for each source.
        self._request = replace(request, exclude=[], ads=None)
        self._banned, self._barred = banned, barred
        barred[banned] = True
        self.rows: list[int] = []
        self.categories: list[int] | None = None
        if request.categories:
            numbers = (catalogue.category_numbers.get(str(name), -1) for name in request.categories)
            self.categories = list(dict.fromkeys(numbers))

    def close(self) -> Array:
        rows = np.array(self.rows, np.intp)
        self._barred[rows] = self._barred[self._banned] = False
        return rows

    def may_have(self, rows: Array) -> Array:
        """[n] bool."""
        catalogue = self._catalogue
        # An unlisted row has no time of publication, and NaN compares false.
        keep = catalogue.published.take(rows) <= self._request.ts + EMBARGO_S
        return keep & ~self._barred.take(rows) & allowed(catalogue, rows, self._request)

    def add(self, rows: list[int]) -> None:
        self.rows += rows
        self._barred[rows] = True

    def take(self, rows: Array, count: int) -> None:
        """The first `count` of these that it may have. It looks no deeper than it must."""
        goal, start, end = len(self.rows) + count, 0, 4 * count + 32
        while start < len(rows) and (room := goal - len(self.rows)) > 0:
            part = rows[start:end]
            self.add(list(dict.fromkeys(part[self.may_have(part)][:room].tolist())))
            start, end = end, 8 * end

    def merge(self, shares: list[tuple[Array, int]]) -> None:
        """As `take` for each, but with one look at the head of all of them, which usually is enough."""
        heads = [rows[: max(_HEAD, 2 * count)] for rows, count in shares]
        rows = np.concatenate(heads)
        passed = np.where(self.may_have(rows), rows, ABSENT).tolist()
        taken, start, short = dict.fromkeys([ABSENT]), 0, []
        for head, (source, count) in zip(heads, shares, strict=True):
            new = [row for row in dict.fromkeys(passed[start : start + len(head)]) if row not in taken]
            taken.update(dict.fromkeys(new[:count]))
            start += len(head)
            short.append((source[len(head) :], count - len(new)))
        self.add(list(taken)[1:])
        for source, count in short:
            self.take(source, count)

    def stock(
        self, categories: list[int] | None, wanted: Callable[[int], bool] = lambda _: True
    ) -> Iterator[Array]:
        """What it may have of these categories, or of all, in batches and in no order."""
        walked = 0
        for rows in self._catalogue.stock.walk(categories, self._rng.random(), wanted):
            yield self._rng.permutation(rows[self.may_have(rows)])
            if (walked := walked + len(rows)) > _MOST_WALKED:
                return

    def fill(self, size: int) -> None:
        batches = self.stock(self.categories)
        while len(self.rows) < size and (rows := next(batches, None)) is not None:
            self.add(rows[: size - len(self.rows)].tolist())

    def spread(self, k: int, cap: int, preferred: Array) -> None:
        """Add what it takes to fill k slots with at most `cap` of a category. The unknown one has no cap."""
        categories = self._catalogue.categories
        held = Counter(categories.take(self.rows).tolist())
        missing = k - sum(min(count, cap) if category else count for category, count in held.items())
        if missing <= 0:
            return

        def has_room(category: int) -> bool:
            return not category or held[category] < cap

        for rows in chain([preferred[self.may_have(preferred)]], self.stock(self.categories, has_room)):
            for row, category in zip(rows.tolist(), categories.take(rows).tolist(), strict=True):
                if has_room(category):
                    self.add([row])
                    held[category] += 1
                    if not (missing := missing - 1):
                        return
