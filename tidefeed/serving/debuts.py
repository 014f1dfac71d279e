"""A first showing for new items. An item is new until it has been shown, whatever its `published_at`."""

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import SHOWN

SHOWINGS = 5
_LATEST, _WINDOW = 32, 256


class Debuts:
    """The latest arrivals come first, and the others take turns, so that a flood of items buries none.

    The rows that it gives must still be filtered.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._latest = self._turns = np.zeros(0, np.int32)
        self._changes = -1
        self._next = 0  # an entry of the catalogue's arrivals

    def waiting(self, rows: Array, at: float) -> Array:
        catalogue = self._catalogue
        shown = catalogue.counters.read(rows, at, np.inf)[:, SHOWN][:, -1]  # in the longest window
        return rows[np.maximum(shown.round(), catalogue.debuts.take(rows)) < SHOWINGS]

    def latest(self, at: float) -> Array:
        if self._changes != self._catalogue.changes:
            self._changes = self._catalogue.changes
            self._latest = self.waiting(self._catalogue.arrivals.latest(_LATEST), at)
        return self._latest

    def upcoming(self, at: float) -> Array:
        """Those whose turn is next, towards older arrivals, and then from the latest again."""
        arrivals = self._catalogue.arrivals
        if not len(self._turns):
            self._next = (self._next if self._next > arrivals.start else arrivals.end) - _WINDOW
            self._turns = self.waiting(arrivals.read(self._next, _WINDOW)[::-1], at)
        return self._turns

    def pass_by(self, count: int) -> None:
        self._turns = self._turns[count:]
