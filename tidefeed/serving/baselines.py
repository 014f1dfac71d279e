"""Policies that need no training. `Trending` also stands in while a surface has no model."""

import random

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.exploration import draw_greedy
from tidefeed.serving.policy import ListOptions, Order, Slate

_CLICKED_6H, _SHOWN_6H = 1, 6
_PRIOR_SHOWN = 10


def trending_scores(counts: Array) -> Array:
    """The click rate of the last six hours, drawn towards that of all the candidates."""
    clicked, shown = counts[:, _CLICKED_6H], counts[:, _SHOWN_6H]
    prior = (clicked.sum() + 1) / (shown.sum() + _PRIOR_SHOWN)
    return (clicked + prior * _PRIOR_SHOWN) / (shown + _PRIOR_SHOWN)


class Trending:
    def __init__(self, options: ListOptions) -> None:
        self._uniform = options.uniform_share

    def score(self, snapshot: Snapshot) -> Array:
        return trending_scores(snapshot.counts)

    def choose(self, snapshot: Snapshot, order: Order, rng: random.Random) -> Slate:
        return draw_greedy(self.score(snapshot), order, self._uniform, rng)


class Random:
    def __init__(self, options: ListOptions) -> None:
        pass

    def score(self, snapshot: Snapshot) -> Array:
        return np.zeros(len(snapshot.ages))

    def choose(self, snapshot: Snapshot, order: Order, rng: random.Random) -> Slate:
        return draw_greedy(self.score(snapshot), order, 1.0, rng)
