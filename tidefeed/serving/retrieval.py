"""Candidates for a request that names none. Nothing is built or kept for it before the first such request."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.events import Request
from tidefeed.core.times import DAY
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import grown
from tidefeed.features.ids import ABSENT
from tidefeed.features.profile import Profile, Trail
from tidefeed.serving.coclicks import CoClicks, positives
from tidefeed.serving.debuts import Debuts
from tidefeed.serving.gathering import Gathering
from tidefeed.serving.neighbours import UNRELATED, Neighbours, embed
from tidefeed.serving.shelves import Shelves

POOL = 120
_TRENDING, _CO_CLICKED, _NEAR, _LATEST, _IN_TURN, _ANY = 30, 20, 30, 4, 8, 6  # fresh items get the rest
_SEEDS = 6  # of the user's positives, for co-clicks
_SEARCHED, _SEARCHED_AGAIN, _COMPARED = 40, 200, 256
_CHOICE, _NEARLY = 3, 0.85  # beyond the k nearest, up to 3k that are nearly as near as the first
_SAME = 0.99
_SERVED_S, _SERVED_ITEMS, _SERVED_USERS = 1800, 200, 50_000
_NONE = np.zeros(0, np.intp)


class Retriever:
    def __init__(self, catalogue: Catalogue, profiles: Callable[[str], Profile | None], seed: int) -> None:
        self._catalogue, self._profiles = catalogue, profiles
        self._rng = np.random.default_rng(seed)
        self.offline = False  # then a request waits for all upkeep, so that no result depends on timing
        self._users: Callable[[], Iterator[str]] = lambda: iter(())
        self._shelves: Shelves | None = None
        self.neighbours: Neighbours | None = None
        self._co_clicks: CoClicks | None = None
        self._debuts, self._kept = Debuts(catalogue), Debuts(catalogue)  # for the pool, and for a slot
        self._owed, self._latest_next = 0.0, False
        self._barred: Array = np.zeros(0, bool)
        self._now = self._at = 0.0
        self._turn = 0
        # Tuples, since the garbage collector would otherwise walk through millions of ids.
        self._served: OrderedDict[str, tuple[float, tuple[str, ...]]] = OrderedDict()

    def follow(self, users: Callable[[], Iterator[str]]) -> None:
        """Start again from these users. Call it when some are lost, since their `forget` will not come."""
        self._users, self._co_clicks = users, None

    def touch(self, user: str) -> None:
        if self._co_clicks:
            self._co_clicks.touch(user)

    def forget(self, user: str) -> None:
        self._served.pop(user, None)
        if self._co_clicks:
            self._co_clicks.forget(user)

    def remember(self, user: str, items: list[str], ts: float) -> None:
        """Served items are not in the profile until they are shown, and the next request may come first."""
        served = self._served
        served[user] = ts, (*self._recently_served(user, ts), *items)[-max(_SERVED_ITEMS, len(items)) :]
        served.move_to_end(user)
        if len(served) > _SERVED_USERS:
            served.popitem(last=False)

    def _recently_served(self, user: str, ts: float) -> tuple[str, ...]:
        served_at, items = self._served.get(user, (ts, ()))
        return items if ts - served_at < _SERVED_S else ()

    def tend(self) -> bool:
        """About a millisecond of upkeep. Call it between requests, and again soon if it returns true."""
        steps: list[Callable[[], object]] = [
            lambda: self._shelves and self._shelves.step(self._now, self._at),
            lambda: self._co_clicks and self._co_clicks.step(),
            lambda: self.neighbours and self.neighbours.step(self._now),
        ]
        self._turn = (self._turn + 1) % len(steps)
        return any(step() for step in steps[self._turn :] + steps[: self._turn])

    def _catch_up(self) -> None:
        while self.tend():
            if self.neighbours:
                self.neighbours.wait()

    def retrieve(
        self, request: Request, profile: Profile, k: int, at: float, *, cap: int = 0, hurried: bool = False
    ) -> Array:
        """Rows, the most promising first. A hurried request gets nothing personal."""
        catalogue = self._catalogue
        self._now, self._at = min(request.ts, at), at
        liked = [] if hurried else positives(profile)
        shelves = self._shelves = self._shelves or Shelves(catalogue)
        if liked or request.similar_to:
            self.neighbours = self.neighbours or Neighbours(catalogue)
            self._co_clicks = self._co_clicks or CoClicks(catalogue, self._profiles, self._users())
        if self.offline:
            self._catch_up()
        shelves.step(self._now, at)  # all that a small catalogue needs, and all that the gateway's copy gets
        pool = self._open(request, profile)
        try:
            if request.similar_to:
                spare = self._similar(pool, request.similar_to, k, shelves)
            else:
                spare = self._usual(pool, liked, max(POOL, k), shelves)
            if cap:
                pool.spread(k, cap, spare)
        finally:
            rows = pool.close()
        return rows

    def _open(self, request: Request, profile: Profile) -> Gathering:
        ts = request.ts
        ids = {*_since(profile.shown, ts - DAY), *_since(profile.clicks, ts - DAY)}
        ids.update(self._recently_served(request.user_id or "", ts), request.ads or ())
        banned = self._catalogue.find([*ids, *request.exclude, *filter(None, [request.similar_to])])
        self._barred = grown(self._barred, self._catalogue.capacity)
        return Gathering(self._catalogue, request, banned[banned != ABSENT], self._barred, self._rng)

    def _usual(self, pool: Gathering, liked: list[str], size: int, shelves: Shelves) -> Array:
        """Returns the rows to try next."""
        catalogue = self._catalogue
        if pool.categories and catalogue.stock.count(pool.categories) <= size:
            pool.fill(size)
            return _NONE
        trending, fresh = shelves.of(pool.categories)
        seeds = (seeds := catalogue.find(liked))[seeds != ABSENT]
        shares = [
            (trending, _TRENDING),
            *self._personal(pool, seeds),
            (self._debuts.latest(self._at), _LATEST),
        ]
        rest = [
            (self._debuts.upcoming(self._at)[:_IN_TURN], _IN_TURN),
            (self._rng.integers(max(1, catalogue.size), size=min(catalogue.size, 2 * _ANY)), _ANY),
        ]
        self._debuts.pass_by(_IN_TURN)
        spare = size - sum(min(count, len(rows)) for rows, count in shares + rest)
        pool.merge([*shares, (fresh, spare), *rest])
        pool.take(fresh[spare:], size - len(pool.rows))
        pool.fill(size)
        return fresh[:_COMPARED]

    def _personal(self, pool: Gathering, seeds: Array) -> list[tuple[Array, int]]:
        if not (len(seeds) and self.neighbours and self._co_clicks):
            return []
        own = set(seeds.tolist())

        def others(rows: Array) -> list[int]:
            return [row for row in dict.fromkeys(rows.tolist()) if row not in own]

        near = others(self.neighbours.of(seeds, self._rng))
        # The index may be unbuilt, and its graph can lose the way to an item that is unlike all the rest.
        if len(near) < _NEAR // 2 and (category := int(self._catalogue.categories[seeds[-1]])):
            near += others(next(pool.stock([category]), _NONE)[:_NEAR])
        together = others(self._co_clicks.near(seeds[-_SEEDS:]))
        return [(np.array(together, np.intp), _CO_CLICKED), (np.array(near, np.intp), _NEAR)]

    def _similar(self, pool: Gathering, item_id: str, k: int, shelves: Shelves) -> Array:
        """The model may put any of the pool first, so the pool holds only what is near."""
        assert self.neighbours
        assert self._co_clicks
        seed = (seed := self._catalogue.find([item_id]))[seed != ABSENT]
        vector = self.neighbours.vector(int(seed[0])) if len(seed) else _NONE
        if not vector.any():
            pool.take(self._co_clicks.near(seed), _CHOICE * k)
            if not pool.rows:
                return self._usual(pool, [], max(POOL, k), shelves)
            for shelf in shelves.of(pool.categories):
                pool.take(shelf, k - len(pool.rows))
            rows = _NONE
        else:
            rows, cosines = self._around(pool, seed, vector, k)
            nearly = np.count_nonzero(cosines >= _NEARLY * cosines.max(initial=0))
            pool.add(rows[: max(k, min(nearly, _CHOICE * k))].tolist())
        pool.fill(k)
        return rows

    def _around(self, pool: Gathering, seed: Array, vector: Array, k: int) -> tuple[Array, Array]:
        """Rows that the pool may have, the nearest first, and their cosines."""
        assert self.neighbours
        catalogue, compared = self._catalogue, max(_COMPARED, k)
        few = bool(pool.categories and catalogue.stock.count(pool.categories) <= compared)
        rows = _NONE
        for count in () if few else (max(_SEARCHED, 2 * k), _SEARCHED_AGAIN + 2 * k):
            rows, cosines = self.neighbours.near(vector, count)
            keep = pool.may_have(rows)
            if len(rows := rows[keep]) >= max(1, k):
                # A search that misses the item itself has lost its way.
                if self.neighbours.whole and cosines[0] > _SAME and cosines[keep][k - 1] > UNRELATED:
                    return rows, cosines[keep]
                break
        # The index is behind, or the filters leave too little of what it found. Compare a sample directly.
        latest = catalogue.edits.latest(_LATEST)
        parts = [rows, latest[pool.may_have(latest)]]
        own = pool.categories or catalogue.categories[seed].tolist()
        for batch in chain(pool.stock(own), () if pool.categories else pool.stock(None)):
            parts.append(batch[:compared])
            if (compared := compared - len(batch)) <= 0:
                break
        rows = np.unique(np.concatenate(parts))
        cosines = embed(catalogue, rows) @ (vector / np.linalg.norm(vector))
        order = np.argsort(-cosines, kind="stable")
        return rows[order], cosines[order]

    def debut(self, request: Request, profile: Profile, slots: float, at: float) -> int | None:
        """A new item that is to have a slot of this list. New items are owed `slots` more by it."""
        self._owed = min(self._owed + slots, 1)
        if self._owed < 1 - 1e-9:
            return None
        self._owed, self._latest_next = 0, not self._latest_next
        kept, pool = self._kept, self._open(request, profile)
        latest = kept.waiting(kept.latest(at), at) if self._latest_next else _NONE
        rows = np.concatenate([latest, kept.upcoming(at)])
        found = np.flatnonzero(pool.may_have(rows))
        pool.close()
        kept.pass_by(max(0, found[0] + 1 - len(latest)) if len(found) else len(rows))
        if not len(found):
            return None
        self._catalogue.debuts[rows[found[0]]] += 1
        return int(rows[found[0]])


def _since(trail: Trail, ts: float) -> list[str]:
    return [item for at, item in trail.entries() if at > ts]
