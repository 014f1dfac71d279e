"""DRN (Zheng et al., WWW 2018): dueling double DQN with a reward for clicks and for activeness.

    r = r_click + β · r_active
    y = r + γ · Q(s', argmax_a' Q(s', a'; W); W')

Q is linear in the reward, so it is kept as two heads, Q = Q_click + β · Q_active, under one argmax. A list
can then teach clicks at once and activeness a day later, without the two targets contradicting each other.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.drn import encode_request, pad_tokens
from tidefeed.features.snapshot import Snapshot, shown
from tidefeed.models.dbgd import Duels, noise, perturb
from tidefeed.models.drn_network import DrnNetwork, Inputs, ItemGraph, RequestGraph, collate
from tidefeed.models.learner import Graphs, Learner, Traceable
from tidefeed.models.states import Weights
from tidefeed.serving.drn import DrnOptions

_REQUEST_AXES = {"tokens": [1], "bags": [2], "action": [0], "items": [0]}


@dataclass(slots=True)
class Example:
    now: Inputs
    after: Inputs
    guessed: bool  # `after` has the same items as `now`
    labels: Array  # [n, 3] slot, r_click, r_active (NaN until it has matured)


def _inputs(snapshot: Snapshot) -> Inputs:
    return encode_request(snapshot), snapshot.item_tokens


def best_next(online: Tensor, batch: Sequence[Example]) -> Tensor:
    """For each shown item, the row of the next action that the online network values most.

    The next action ranges over what was really shown next. In a guessed state that is the same list, less the
    item itself.
    """
    sizes, next_sizes = (np.array([len(getattr(e, part)[1]) for e in batch]) for part in ("now", "after"))
    starts = next_sizes.cumsum() - next_sizes
    order = np.lexsort((-online.cpu().numpy(), np.repeat(np.arange(len(batch)), next_sizes)))
    first, second = (np.repeat(order[starts + rank], sizes) for rank in (0, next_sizes > 1))
    itself = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    guessed = np.repeat([example.guessed for example in batch], sizes)
    return torch.from_numpy(np.where(guessed & (first == itself), second, first))


class DrnLearner(Learner[DrnNetwork, Example]):
    def __init__(self, options: DrnOptions, learning: LearningSettings) -> None:
        super().__init__(lambda: DrnNetwork(options.widths), learning, options.learning_rate)
        self._options = options
        self.major_period_s, self.major_steps = options.major_period_s, options.major_steps
        self._duels = Duels(options.minor_period_s)
        self._mix = torch.tensor([1.0, options.beta], device=self.device)
        rewards = [0.0, *learning.rewards.values()]
        self._bounds = torch.tensor([[min(rewards), 0.0], [max(rewards), 1.0]], device=self.device) / (
            1 - options.gamma
        )

    def example(self, transition: Transition) -> Example:
        now, rewards = shown(transition.step), np.array(transition.rewards)
        real = transition.next if self._options.real_next else None
        after = shown(real) if real else now.after_feedback(rewards > 0)
        activeness = math.nan if transition.activeness is None else transition.activeness
        labels = np.array([transition.slots, rewards, [activeness] * len(rewards)], np.float32).T
        return Example(_inputs(now), _inputs(after), real is None, labels)

    @torch.no_grad()
    def future(self, chooser: DrnNetwork, valuer: DrnNetwork, batch: Sequence[Example]) -> Tensor:
        """γ · Q(s', a'; W') for each shown item: [n, 2]."""
        if not self._options.gamma:
            return torch.zeros(1, 2, device=self.device)
        after = self.tensors(collate([example.after for example in batch]))
        choices = chooser(after)
        values = choices if valuer is chooser else valuer(after)
        return self._options.gamma * values[best_next(choices @ self._mix, batch)].clamp(*self._bounds)

    def errors(self, network: DrnNetwork, valuer: DrnNetwork, batch: Sequence[Example]) -> Tensor:
        """y − Q for each shown item and head: [n, 2], NaN where activeness is not yet known.

        Q is the value in slot 0. The slot scales only the immediate click reward, so an item that was logged
        low on the page is not blamed for it.
        """
        labels = torch.from_numpy(np.concatenate([example.labels for example in batch])).to(self.device)
        immediate = network(self.tensors(collate([example.now for example in batch]))) - self.future(
            network, valuer, batch
        )
        attention = network.attention(labels[:, 0].long())
        return labels[:, 1:] - torch.stack([attention * immediate[:, 0], immediate[:, 1]], 1)

    def step(self, examples: Sequence[Example]) -> float:
        errors = self.errors(self.online, self.target, examples)
        loss = errors[:, 0].square().mean()
        if self._options.beta:
            loss = loss + errors[:, 1].nan_to_num(0).square().mean()
        return self.descend(loss)

    def observe(self, transition: Transition) -> None:
        if won := self._duels.observe(transition):
            for network in (self.online, self.average):
                perturb(network.parameters(), noise(network, won), self._options.eta * self._options.alpha)

    def misfit(self, network: DrnNetwork, examples: Sequence[Example]) -> Tensor:
        squares = self.errors(network, network, examples)[:, 0].square()
        return torch.stack([part.mean() for part in squares.split([len(e.labels) for e in examples])])

    def graphs(self, example: Example) -> Graphs:
        networks = {"main": self.served()}
        if self._options.duel_share:
            networks["explorer"] = explorer = copy.deepcopy(networks["main"])
            perturb(explorer.parameters(), noise(explorer, self._duels.current), self._options.alpha)
        feed, tokens = example.after[0], pad_tokens(example.after[1])
        graphs = {}
        for name, network in networks.items():
            inputs = feed | {"items": network.items(torch.from_numpy(tokens)).numpy()}
            graphs[f"{name}.item"] = Traceable(
                ItemGraph(network), {"item_tokens": tokens}, {"item_tokens": [0, 1]}
            )
            graphs[f"{name}.request"] = Traceable(
                RequestGraph(network, self._options.beta), inputs, _REQUEST_AXES
            )
        return graphs, {"duel": self._duels.current}

    def state(self) -> Weights:
        return super().state() | {"duels": self._duels.state()}

    def load(self, state: Weights) -> None:
        super().load(state)
        self._duels.load(state["duels"])
