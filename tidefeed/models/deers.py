"""DEERS (Zhao et al., KDD 2018): a DQN that reads skips as well as clicks, with a pairwise term.

    y = r + γ · max_a' Q(s₊', s₋', a'; θ')                                 y = r where the visit ends
    L = (y − Q(s, a))² + α · max(0, m − sign(r − r^C) · (Q(s, a) − Q(s, a^C)))²

Q is kept as two heads, the reward and the future. A list can then teach the first at once and the second when
its visit's fate is known, and the second's noise does not drown the gaps between items.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.sequences import CARD_AXES, Pair, card_arrays, click_pairs
from tidefeed.features.snapshot import shown
from tidefeed.models.deers_moves import Move, item_by_item, whole_list
from tidefeed.models.deers_network import DeersNetwork, ItemGraph, RequestGraph, collate
from tidefeed.models.learner import Graphs, Traceable
from tidefeed.models.priorities import PrioritisedLearner
from tidefeed.serving.deers import DeersOptions, request_feed

_REQUEST_AXES = {"items": [0], "tokens": [0], "standing": [1], "matches": [2]}
_FIRST_CORRECTION = 0.4


@dataclass(slots=True)
class Example:
    moves: list[Move]
    pairs: list[Pair]  # for the item vectors


@dataclass(slots=True)
class Fit:
    """How a network explains n shown items."""

    errors: Tensor  # [n] of the reward, or item by item of the whole target
    late_errors: Tensor  # [n] of the future; 0 until it is known
    penalties: Tensor  # [n] the pairwise term before α; 0 without a competitor
    owner: Tensor  # [n] each one's example

    def means(self, values: Tensor) -> Tensor:
        """[n] → [examples]"""
        counts = self.owner.bincount()
        return values.new_zeros(len(counts)).index_add_(0, self.owner, values) / counts


def pairwise(gaps: Tensor, signs: Tensor, options: DeersOptions) -> Tensor:
    """The printed term has no lower bound, and rewards a gap as much when the skipped item is on top."""
    if options.pairwise == "printed":
        return -gaps.square()
    return (options.margin - signs * gaps).relu().square()


def _labels(examples: Sequence[Example]) -> dict[str, Array]:
    """Shown items are numbered through the batch. `own` and `rivals` are rows among all its candidates."""
    moves = [move for example in examples for move in example.moves]
    sizes, rivalled = np.array([(len(move.rewards), len(move.rivalled)) for move in moves]).T
    is_own = np.repeat([True, False] * len(moves), np.stack([sizes, rivalled], 1).ravel())
    firsts = np.repeat(sizes.cumsum() - sizes, rivalled)
    return {
        "own": np.flatnonzero(is_own),
        "rivals": np.flatnonzero(~is_own),
        "rivalled": firsts + np.concatenate([move.rivalled for move in moves]),
        "signs": np.concatenate([move.signs for move in moves]),
        "slots": np.concatenate([move.slots for move in moves]),
        "rewards": np.concatenate([move.rewards for move in moves]),
        "known": np.repeat([move.terminal or move.after is not None for move in moves], sizes),
        "move": np.repeat(np.arange(len(moves)), sizes),
        "owner": np.repeat([n for n, example in enumerate(examples) for _ in example.moves], sizes),
    }


class DeersLearner(PrioritisedLearner[DeersNetwork, Example]):
    least_batch = 32

    def __init__(self, options: DeersOptions, learning: LearningSettings) -> None:
        self._options = options
        super().__init__(lambda: DeersNetwork(options), learning, options.learning_rate)
        rewards = [0.0, *learning.rewards.values()]
        self._bounds = min(rewards) / (1 - options.gamma), max(rewards) / (1 - options.gamma)

    def parameter_groups(self) -> list[dict[str, Any]]:
        tables, dense = super().parameter_groups()
        matrices, rest = ([each for each in dense["params"] if each.dim() == rank] for rank in (2, 1))
        return [tables, {"params": matrices, "weight_decay": self._options.weight_decay}, {"params": rest}]

    @property
    def correction(self) -> float | None:
        progress = min(1, self.steps / self._options.correction_steps)
        return _FIRST_CORRECTION + (1 - _FIRST_CORRECTION) * progress if self._options.prioritised else None

    def example(self, transition: Transition) -> Example:
        read = item_by_item if self._options.stepwise else whole_list
        pairs = click_pairs(shown(transition.step), transition.rewards)
        return Example(read(transition, self._options.length), pairs)

    @torch.no_grad()
    def future(self, valuer: DeersNetwork, moves: Sequence[Move]) -> Tensor:
        """[moves] γ · max Q(s', a'; θ'), or 0 with no next state."""
        values = torch.zeros(len(moves), device=self.device)
        if self._options.gamma and (going := {n: move.after for n, move in enumerate(moves) if move.after}):
            after = self.tensors(collate(list(going.values())))
            owner = torch.tensor(list(going), device=self.device)[after["owner"]]
            values.scatter_reduce_(0, owner, torch.add(*valuer(after)), "amax", include_self=False)
        return self._options.gamma * values.clamp(*self._bounds)

    def fit(self, network: DeersNetwork, valuer: DeersNetwork, examples: Sequence[Example]) -> Fit:
        moves, labels = [move for each in examples for move in each.moves], self.tensors(_labels(examples))
        rewards, futures = network(self.tensors(collate([move.now for move in moves])))
        own, rivalled = rewards[labels["own"]], labels["rivalled"]
        terms = pairwise(own[rivalled] - rewards[labels["rivals"]], labels["signs"], self._options)
        penalties = torch.zeros_like(own).index_add(0, rivalled, terms)
        future = self.future(valuer, moves)[labels["move"]]
        if self._options.stepwise:
            return Fit(labels["rewards"] + future - own, torch.zeros_like(own), penalties, labels["owner"])
        # Q is the value in slot 0, so an item that was logged low on the page is not blamed for it.
        errors = labels["rewards"] - network.attention(labels["slots"]) * own
        return Fit(errors, (future - futures[labels["own"]]) * labels["known"], penalties, labels["owner"])

    def weighted_step(self, examples: Sequence[Example], weights: Array) -> tuple[float, Array]:
        self.online.vectors.learn([pair for example in examples for pair in example.pairs])
        fit = self.fit(self.online, self.target, examples)
        losses = fit.errors.square() + fit.late_errors.square() + self._options.alpha * fit.penalties
        loss = self.descend((losses * torch.from_numpy(weights).to(losses)[fit.owner]).mean())
        return loss, fit.means(fit.errors.detach().abs()).cpu().numpy()

    def misfit(self, network: DeersNetwork, examples: Sequence[Example]) -> Tensor:
        fit = self.fit(network, network, examples)
        return fit.means(fit.errors.square())

    def graphs(self, example: Example) -> Graphs:
        network, inputs = self.served(), example.moves[0].now
        cards, request = card_arrays(inputs.cards), RequestGraph(network)
        feed = request_feed(inputs, network.items(*map(torch.from_numpy, cards.values())).numpy())
        axes = {name: each for name, each in _REQUEST_AXES.items() if name in request.names}
        return {
            "item": Traceable(ItemGraph(network), cards, CARD_AXES),
            "request": Traceable(request, {name: feed[name] for name in request.names}, axes),
        }, {"length": self._options.length}
