"""Proportional prioritised replay (Schaul et al., ICLR 2016), over whole lists."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.models.learner import Example, Learner, Network

UNSEEN = 0.0  # the priority of a list not yet sampled, which counts as the highest there is
_FLOOR, _POWER = 0.01, 0.6


def priority(errors: Array) -> Array:
    """An error that is not finite must not stop all sampling, or the gate could never go back."""
    return np.where(np.isfinite(errors), (np.abs(errors) + _FLOOR) ** _POWER, UNSEEN)


def draw(priorities: Array, count: int, correction: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Places, and their weights in the loss. A pass over 16,000 priorities costs less than a tree would."""
    filled = np.where(priorities == UNSEEN, priorities.max() or 1, priorities)
    totals = filled.cumsum(dtype=np.float64)
    places = totals.searchsorted(rng.random(count) * totals[-1])
    weights = filled[places] ** -correction
    return places, weights / weights.max()


class PrioritisedLearner(Learner[Network, Example]):
    """Is given the lists that it explains worst more often."""

    @property
    @abstractmethod
    def correction(self) -> float | None:
        """How much of the sampling's bias the weights undo, from 0 to 1. None asks for uniform sampling."""

    @abstractmethod
    def weighted_step(self, examples: Sequence[Example], weights: Array) -> tuple[float, Array]:
        """One update. Returns the loss, and the size of each example's error."""

    def step(self, examples: Sequence[Example]) -> float:
        return self.weighted_step(examples, np.ones(len(examples), np.float32))[0]
