"""Drawing a list slot by slot, with the exact probability of each draw.

Each slot is uniform over the unused candidates with a small probability. Otherwise it comes from the ranking,
or from one of two rankings by probabilistic interleaving (Hofmann et al., 2011, as DRN uses it).
"""

from collections.abc import Iterator
from random import Random

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.serving.policy import Slate


def top(scores: Array, k: int) -> list[int]:
    """Ties go to the earliest candidate."""
    return np.argsort(-scores, kind="stable")[:k].tolist()


def _any_unused(count: int, used: set[int], rng: Random) -> int:
    while (pick := rng.randrange(count)) in used:
        pass
    return pick


def draw_greedy(scores: Array, k: int, uniform: float, rng: Random) -> Slate:
    ranking, best = top(scores, k), 0
    picks, propensities, used = [], [], set[int]()
    for left in range(len(scores), len(scores) - k, -1):
        while ranking[best] in used:
            best += 1
        pick = _any_unused(len(scores), used, rng) if rng.random() < uniform else ranking[best]
        used.add(pick)
        picks.append(pick)
        propensities.append(uniform / left + (1 - uniform) * (pick == ranking[best]))
    return Slate(picks, scores.take(picks).tolist(), propensities)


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
    scores: Array, explorer_scores: Array, k: int, uniform: float, rng: Random, *, shared_credit: bool
) -> Slate:
    lists = RankDraws(top(scores, k), rng), RankDraws(top(explorer_scores, k), rng)
    slate, used = Slate([], [], []), set[int]()
    for left in range(len(scores), len(scores) - k, -1):
        side = None if rng.random() < uniform else rng.random() < 0.5
        pick = _any_unused(len(scores), used, rng) if side is None else lists[side].draw()
        used.add(pick)
        main, explorer = lists[0].strike(pick), lists[1].strike(pick)
        slate.picks.append(pick)
        slate.propensities.append(uniform / left + (1 - uniform) * (main + explorer) / 2)
        slate.credits.append(
            None if side is None else explorer / (main + explorer) if shared_credit else float(side)
        )
    slate.scores = scores.take(slate.picks).tolist()
    return slate
