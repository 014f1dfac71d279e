"""The freshest and the trending items, found by a scan of the catalogue that goes a slice at a time."""

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import CLICKED
from tidefeed.serving.baselines import trending_scores

EMBARGO_S = 300  # an item is held back if its `published_at` is further ahead than a clock may be
_DEPTH = 8192  # more than one request can exclude
_SLICE = 4096
_ROWS_PER_SECOND = 50_000  # a larger catalogue is scanned less often, to bound its share of the time
_STALE_S = 60
_NONE = np.zeros(0, np.intp)


class _Best:
    """The rows with the greatest values so far."""

    def __init__(self) -> None:
        self.rows, self.values, self._floor = _NONE, np.zeros(0), -np.inf

    def offer(self, rows: Array, values: Array) -> None:
        keep = values > self._floor
        self.rows = np.concatenate([self.rows, rows[keep]])
        self.values = np.concatenate([self.values, values[keep]])
        if len(self.rows) > _DEPTH:
            best = np.sort(np.argpartition(-self.values, _DEPTH - 1)[:_DEPTH])
            self.rows, self.values = self.rows[best], self.values[best]
            self._floor = self.values.min()


class Shelves:
    """Rows, the best first, as of the last scan. They must still be filtered."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._shelves = [(_NONE, _NONE)] * 2  # rows, and their categories
        self._began, self._changes, self._unscanned = -np.inf, -1, 0
        self._fresh, self._clicked = _Best(), _Best()

    def of(self, categories: list[int] | None) -> list[Array]:
        """The trending items, and the fresh ones."""
        return [
            rows[np.isin(own, categories, kind="sort")] if categories else rows for rows, own in self._shelves
        ]

    def step(self, now: float, at: float) -> bool:
        """Returns whether there was anything to do. What expired before `now` is retired."""
        catalogue = self._catalogue
        if not self._unscanned:
            pause = catalogue.size / _ROWS_PER_SECOND
            if abs(at - self._began) < (pause if self._changes != catalogue.changes else pause + _STALE_S):
                return False
            self._began, self._changes, self._unscanned = at, catalogue.changes, catalogue.size
            self._fresh, self._clicked = _Best(), _Best()
        end, self._unscanned = self._unscanned, max(0, self._unscanned - _SLICE)
        self._scan(np.arange(end - 1, self._unscanned - 1, -1), now, at)
        if not self._unscanned:
            fresh = self._fresh.rows[np.argsort(-self._fresh.values, kind="stable")]
            scores = trending_scores(catalogue.counters.read(self._clicked.rows, at, np.inf))
            trending = self._clicked.rows[np.argsort(-scores, kind="stable")]
            self._shelves = [(rows, catalogue.categories.take(rows)) for rows in (trending, fresh)]
        return True

    def _scan(self, rows: Array, now: float, at: float) -> None:
        catalogue = self._catalogue
        rows = rows[catalogue.listed[rows] & np.isnan(catalogue.ad_values[rows])]
        live = catalogue.expires[rows] > now
        catalogue.retire(rows[~live])
        rows = rows[live & (catalogue.published[rows] <= at + EMBARGO_S)]
        self._fresh.offer(rows, catalogue.published[rows])
        rows = rows[catalogue.counters.last_counted(rows) > 0]
        clicks = catalogue.counters.read(rows, at, np.inf)[:, CLICKED][:, 1]  # of the last six hours
        self._clicked.offer(rows[clicks > 0], clicks[clicks > 0])
