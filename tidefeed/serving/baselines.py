"""Policies that need no training. `Trending` also stands in while a surface has no model."""

import random

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.exploration import draw_greedy
from tidefeed.serving.policy import ListOptions, Slate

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

    def choose(self, snapshot: Snapshot, k: int, reader: str, rng: random.Random) -> Slate:
        return draw_greedy(trending_scores(snapshot.counts), k, self._uniform, rng)


class Random:
    def __init__(self, options: ListOptions) -> None:
        pass

    def choose(self, snapshot: Snapshot, k: int, reader: str, rng: random.Random) -> Slate:
        return draw_greedy(np.zeros(len(snapshot.ages)), k, 1.0, rng)
