"""Candidates for a request that names none: fresh items, trending ones, and the user's own categories."""

from collections import Counter, OrderedDict

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.events import Request
from tidefeed.core.times import DAY
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.profile import Profile, Trail
from tidefeed.serving.baselines import trending_scores
from tidefeed.serving.filters import allowed

POOL = 120
_CATEGORIES = 3
_CATEGORY = 1  # column of the catalogue's properties
_SERVED_S, _SERVED_ITEMS, _SERVED_USERS = 1800, 200, 50_000
_ITEMS_PER_SECOND = 50_000  # a larger catalogue is sorted less often, to bound its share of the scorer's time


class Retriever:
    def __init__(self, catalogue: Catalogue, seed: int) -> None:
        self._catalogue = catalogue
        self._rng = np.random.default_rng(seed)
        self._sorted_at, self._changes = -np.inf, -1
        self._fresh = self._trending = np.zeros(0, np.intp)
        self._by_category: dict[int, Array] = {}
        self._served: OrderedDict[str, tuple[float, list[str]]] = OrderedDict()

    def remember(self, user: str, items: list[str], ts: float) -> None:
        """Served items are not in the profile until they are shown, and the next request may come first."""
        self._served[user] = ts, (self._recently_served(user, ts) + items)[-max(_SERVED_ITEMS, len(items)) :]
        self._served.move_to_end(user)
        if len(self._served) > _SERVED_USERS:
            self._served.popitem(last=False)

    def forget(self, user: str) -> None:
        self._served.pop(user, None)

    def _recently_served(self, user: str, ts: float) -> list[str]:
        served_at, items = self._served.get(user, (ts, []))
        return items if ts - served_at < _SERVED_S else []

    def retrieve(self, request: Request, profile: Profile, k: int, at: float) -> Array:
        rows = self._pool(request.user_id or "", profile, request.exclude, k, request.ts, at)
        return rows[allowed(self._catalogue, rows, request)]

    def _pool(self, user: str, profile: Profile, exclude: list[str], k: int, ts: float, at: float) -> Array:
        catalogue = self._catalogue
        seen = _since(profile.shown, ts - DAY) + _since(profile.clicks, ts - DAY)
        banned = catalogue.rows(exclude + seen + self._recently_served(user, ts))
        self._sort(ts, at)
        wanted = max(POOL, k)
        trail = catalogue.rows(profile.history + profile.clicks.items)  # first, since it may grow the arrays
        clicked = catalogue.properties[trail, _CATEGORY]
        liked = [name for name, _ in Counter(clicked[clicked > 0].tolist()).most_common(_CATEGORIES)]
        shares = [(self._fresh, wanted // 3), (self._trending, wanted // 3)]
        shares += [(self._by_category.get(name, self._fresh), wanted // 3 // len(liked)) for name in liked]
        parts = [self._allowed(rows[: share + len(banned)], banned, ts)[:share] for rows, share in shares]
        if len(self._fresh):  # a few at random, so that no item is out of reach
            parts.append(self._allowed(self._rng.choice(self._fresh, 8), banned, ts))
        pool = np.unique(np.concatenate(parts))
        for depth in (2 * wanted + len(banned), len(self._fresh)):
            if len(pool) < wanted:
                more = self._allowed(self._fresh[:depth], np.concatenate([banned, pool]), ts)
                pool = np.concatenate([pool, more[: wanted - len(pool)]])
        return pool

    def _allowed(self, rows: Array, banned: Array, ts: float) -> Array:
        catalogue = self._catalogue
        live = (
            catalogue.listed[rows] & (catalogue.expires[rows] > ts) & (catalogue.published[rows] <= ts + 300)
        )
        return rows[live & ~np.isin(rows, banned, kind="table" if len(catalogue.ids) < 1 << 16 else "sort")]

    def _sort(self, ts: float, at: float) -> None:
        catalogue = self._catalogue
        waited = abs(at - self._sorted_at)
        if (self._changes == catalogue.changes and waited < 60) or waited < len(
            self._fresh
        ) / _ITEMS_PER_SECOND:
            return
        self._sorted_at, self._changes = at, catalogue.changes
        (rows,) = (catalogue.listed & (catalogue.expires > min(ts, at))).nonzero()
        self._fresh = rows[np.argsort(-catalogue.published[rows], kind="stable")]
        scores = trending_scores(catalogue.counters.read(self._fresh, ts, at))
        self._trending = self._fresh[np.argsort(-scores, kind="stable")]
        categories = catalogue.properties[self._trending, _CATEGORY]
        order = np.argsort(categories, kind="stable")
        names, starts = np.unique(categories[order], return_index=True)
        self._by_category = dict(
            zip(names.tolist(), np.split(self._trending[order], starts[1:]), strict=False)
        )


def _since(trail: Trail, ts: float) -> list[str]:
    return [item for at, item in zip(trail.times, trail.items, strict=True) if at > ts]
