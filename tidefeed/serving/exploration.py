"""Drawing a list slot by slot, with the exact probability of each draw, given the pins and caps.

Each slot is uniform over the free candidates with a small probability. Otherwise it comes from the ranking,
or from one of two rankings by probabilistic interleaving (Hofmann et al., 2011, as DRN uses it).
"""

from collections import Counter
from collections.abc import Iterator
from random import Random

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.compiled import INT, compiled, reads
from tidefeed.serving.policy import Order, Slate

_FEW = 32


def top(scores: Array, k: int) -> list[int]:
    """Ties go to the earliest candidate."""
    if k <= _FEW and scores.dtype == np.float32:
        return _top_few(np.ascontiguousarray(scores), k).tolist()
    return (-scores).argsort(kind="stable")[:k].tolist()


@compiled(reads(np.float32), INT)
def _top_few(scores: Array, k: int) -> Array:
    """An insertion sort that keeps only the first k."""
    best = np.empty(k + 1, np.int64)
    for pick, score in enumerate(scores):
        place = min(pick, k)
        while place and score > scores[best[place - 1]]:
            best[place] = best[place - 1]
            place -= 1
        best[place] = pick
    return best[: min(k, len(scores))]


class Pool:
    """The candidates that a slot may still get."""

    def __init__(self, count: int, order: Order) -> None:
        self._count, self._order = count, order
        self._filled: Counter[int] | None = Counter() if order.cap else None
        self.barred: set[int] = set()
        self.depth = count if order.cap else order.k  # a ranking this long never runs out
        for pick in order.pins.values():
            self.take(pick)

    def slots(self) -> Iterator[tuple[int, int | None, int]]:
        """Each slot, its pinned candidate if it has one, and how many are free. Pins close up any gap."""
        pins, count, barred = self._order.pins, self._count, self.barred
        for slot in range(self._order.k):
            if (free := count - len(barred)) or slot in pins:
                yield slot, pins.get(slot), free

    def any(self, rng: Random) -> int:
        while (pick := rng.randrange(self._count)) in self.barred:
            pass
        return pick

    def take(self, pick: int) -> list[int]:
        """Returns the others that this bars, by filling their category."""
        self.barred.add(pick)
        if self._filled is None or not (category := self._order.categories[pick]):
            return []
        self._filled[category] += 1
        if self._filled[category] != self._order.cap:
            return []
        same = (index for index, other in enumerate(self._order.categories) if other == category)
        others = [index for index in same if index not in self.barred]
        self.barred.update(others)
        return others


def draw_greedy(scores: Array, order: Order, uniform: float, rng: Random) -> Slate:
    """`scores` is [n], or [k, n] where each slot has its own."""
    count, by_slot = scores.shape[-1], scores.ndim == 2
    coins = [rng.random() for _ in range(order.k)]
    if min(coins, default=1) >= uniform and not (by_slot or order.pins or order.cap):  # as is usual
        picks = top(scores, order.k)
        chances: list[float | None] = [uniform / (count - slot) + 1 - uniform for slot in range(len(picks))]
        return Slate(picks, scores.take(picks).tolist(), chances)
    pool = Pool(count, order)
    barred, ranking, best = pool.barred, [] if by_slot else top(scores, pool.depth), 0
    propensities: list[float | None] = []
    slots, picks = [], []
    for slot, pick, free in pool.slots():
        if pick is None:
            if by_slot:
                ranking, best = top(scores[slot], pool.depth), 0
            while ranking[best] in barred:
                best += 1
            pick = pool.any(rng) if coins[slot] < uniform else ranking[best]
            pool.take(pick)
            propensities.append(uniform / free + (1 - uniform) * (pick == ranking[best]))
        else:
            propensities.append(1.0)
        slots.append(slot)
        picks.append(pick)
    return Slate(picks, (scores[slots, picks] if by_slot else scores.take(picks)).tolist(), propensities)


class RankDraws:
    """Draws from a top-k list with weight 1/rank³, renormalised over the items not yet struck."""

    def __init__(self, ranking: list[int], rng: Random) -> None:
        self._weights = {item: rank**-3.0 for rank, item in enumerate(ranking, 1)}
        self._total = sum(self._weights.values())
        # Exponential clocks have no memory, so one sort gives every later draw, whatever is struck between.
        clocks = sorted((rng.expovariate(weight), item) for item, weight in self._weights.items())
        self._order: Iterator[int] = (item for _, item in clocks if item in self._weights)

    def draw(self) -> int:
        return next(self._order)

    def strike(self, item: int) -> float:
        """Remove the item, and return the probability that a draw would have given it."""
        weight = self._weights.pop(item, 0.0)
        probability = weight and weight / max(self._total, weight)
        self._total -= weight
        return probability


def draw_interleaved(
    scores: Array, explorer_scores: Array, order: Order, uniform: float, rng: Random, *, shared_credit: bool
) -> Slate:
    pool, slate = Pool(len(scores), order), Slate([], [], [])
    lists = [
        RankDraws([item for item in top(each, pool.depth) if item not in pool.barred], rng)
        for each in (scores, explorer_scores)
    ]
    for _, pick, free in pool.slots():
        propensity, credit = 1.0, None
        if pick is None:
            side = None if rng.random() < uniform else rng.random() < 0.5
            pick = pool.any(rng) if side is None else lists[side].draw()
            main, explorer = lists[0].strike(pick), lists[1].strike(pick)
            for other in pool.take(pick):
                lists[0].strike(other)
                lists[1].strike(other)
            propensity = uniform / free + (1 - uniform) * (main + explorer) / 2
            credit = None if side is None else explorer / (main + explorer) if shared_credit else float(side)
        slate.picks.append(pick)
        slate.propensities.append(propensity)
        slate.credits.append(credit)
    slate.scores = scores.take(slate.picks).tolist()
    return slate
