"""A first showing for new items. An item is new until it has been shown, whatever its `published_at`."""

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import SHOWN
from tidefeed.serving.gathering import Gathering

SHOWINGS = 5
_LOOKS = 96


class Debuts:
    """The latest arrivals come first, and the others take turns, so that a flood of items buries none."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._next = 0  # an entry of the catalogue's arrivals

    def _waiting(self, pool: Gathering, rows: Array, at: float) -> Array:
        """Indices into `rows`."""
        catalogue = self._catalogue
        shown = catalogue.counters.read(rows, at, np.inf)[:, SHOWN][:, -1]  # in the longest window
        return np.flatnonzero(
            pool.may_have(rows) & (np.maximum(shown.round(), catalogue.debuts[rows]) < SHOWINGS)
        )

    def latest(self, pool: Gathering, count: int, at: float) -> Array:
        rows = self._catalogue.arrivals.latest(_LOOKS // 3)
        return rows[self._waiting(pool, rows, at)[:count]]

    def in_turn(self, pool: Gathering, count: int, at: float) -> Array:
        """Each call goes on, towards older arrivals, from where the last one stopped."""
        arrivals = self._catalogue.arrivals
        if self._next <= arrivals.start:
            self._next = arrivals.end
        rows = arrivals.read(self._next - _LOOKS, _LOOKS)[::-1]
        found = self._waiting(pool, rows, at)[:count]
        self._next -= int(found[-1]) + 1 if len(found) == count else len(rows)
        return rows[found]
