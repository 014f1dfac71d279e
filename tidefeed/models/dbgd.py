"""Dueling bandit gradient descent: DRN's minor update.

    explore   W̃ = W ⊙ (1 + αu),  u ~ U(−1, 1), drawn once for a duel
    on a win  W ← W ⊙ (1 + ηαu)

The printed step, W ← W + ηW̃, inflates every weight on each win, so this is W ← W + η(W̃ − W). It is applied to
the current weights, or late feedback would pull training backwards.
"""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from tidefeed.core.records import Transition


def noise(network: nn.Module, seed: int) -> Iterator[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return (torch.rand(weight.shape, generator=generator) * 2 - 1 for weight in network.parameters())


@torch.no_grad()
def perturb(weights: Iterable[Tensor], draws: Iterable[Tensor], size: float) -> None:
    for weight, draw in zip(weights, draws, strict=True):
        weight *= 1 + size * draw.to(weight.device)


class Duels:
    """Totals the credit of the current duel, and decides it once its period has passed."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self.current = 1  # also the seed of its noise
        self._began = -1.0  # with its first feedback, since a new explorer takes a moment to reach readers
        self._lead = 0.0

    def observe(self, transition: Transition) -> int | None:
        """Returns a duel if its explorer has just won."""
        duel = transition.duel
        if not duel or (self._period_s and duel != self.current):
            return None
        if self._began < 0:
            self._began = transition.ts
        self._lead += sum(
            reward * (2 * credit - 1)
            for reward, credit in zip(transition.rewards, transition.credits, strict=True)
            if credit is not None
        )
        if transition.ts - self._began < self._period_s:
            return None
        won = self._lead > 0
        self.current, self._began, self._lead = self.current + 1, -1.0, 0.0
        return duel if won else None

    def state(self) -> Tensor:
        return torch.tensor([self.current, self._began, self._lead], dtype=torch.float64)

    def load(self, state: Tensor) -> None:
        current, self._began, self._lead = state.tolist()
        self.current = int(current)
