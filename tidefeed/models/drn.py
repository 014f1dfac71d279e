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
from tidefeed.core.records import Step, Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.drn import encode_request, pad_tokens
from tidefeed.features.snapshot import Snapshot, unpack_snapshot
from tidefeed.models.dbgd import Duels, noise, perturb
from tidefeed.models.drn_network import DrnNetwork, Inputs, ItemGraph, RequestGraph, collate
from tidefeed.models.learner import Traceable, Weights
from tidefeed.models.states import load_optimiser, optimiser_state, prefixed, unprefixed
from tidefeed.serving.drn import DrnOptions

_TARGET_EVERY = 100
_AVERAGE_OVER = 100  # steps
# Adam gives a token that was seen once as large a step as any other, and the network then learns lists by
# heart. With a floor under its denominator and a strong decay, a token keeps only what its evidence supports.
_EMBEDDING_EPSILON, _EMBEDDING_DECAY = 1e-2, 20.0
_REQUEST_AXES = {"tokens": [1], "bags": [2], "action": [0], "items": [0]}


@dataclass(slots=True)
class Example:
    now: Inputs
    after: Inputs
    guessed: bool  # `after` has the same items as `now`
    labels: Array  # [n, 3] slot, r_click, r_active (NaN until it has matured)


def _inputs(snapshot: Snapshot) -> Inputs:
    return encode_request(snapshot), snapshot.item_tokens


def _shown(step: Step) -> Snapshot:
    return unpack_snapshot(step.snapshot).select(step.picks)


def best_next(online: Tensor, batch: Sequence[Example]) -> Tensor:
    """For each shown item, the row of the next action that the online network values most.

    The next action ranges over what was really shown next. In a guessed state that is the same list, less the
    item itself.
    """
    sizes, next_sizes = (np.array([len(getattr(e, part)[1]) for e in batch]) for part in ("now", "after"))
    starts = next_sizes.cumsum() - next_sizes
    order = np.lexsort((-online.numpy(), np.repeat(np.arange(len(batch)), next_sizes)))
    first, second = (np.repeat(order[starts + rank], sizes) for rank in (0, next_sizes > 1))
    itself = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    guessed = np.repeat([example.guessed for example in batch], sizes)
    return torch.from_numpy(np.where(guessed & (first == itself), second, first))


class DrnLearner:
    def __init__(self, options: DrnOptions, learning: LearningSettings) -> None:
        self._options = options
        self.major_period_s, self.major_steps = options.major_period_s, options.major_steps
        with torch.random.fork_rng([]):
            torch.manual_seed(learning.seed)
            self.online = DrnNetwork(options.widths)
        # The average of recent weights is what serves: it ranks better than any one step's.
        self.target, self.average, self._spare = (
            copy.deepcopy(self.online).requires_grad_(False) for _ in "123"
        )
        embedding, *rest = sorted(self.online.parameters(), key=lambda w: w is not self.online.embed.weight)
        groups = [
            {"params": [embedding], "weight_decay": _EMBEDDING_DECAY, "eps": _EMBEDDING_EPSILON},
            {"params": rest, "weight_decay": 0},
        ]
        self._optimiser = torch.optim.AdamW(groups, options.learning_rate, fused=True)
        self._duels = Duels(options.minor_period_s)
        self._steps = 0
        self._mix = torch.tensor([1.0, options.beta])
        rewards = [0.0, *learning.rewards.values()]
        self._bounds = torch.tensor([[min(rewards), 0.0], [max(rewards), 1.0]]) / (1 - options.gamma)

    def example(self, transition: Transition) -> Example:
        now, rewards = _shown(transition.step), np.array(transition.rewards)
        real = transition.next if self._options.real_next else None
        after = _shown(real) if real else now.after_feedback(rewards > 0)
        activeness = math.nan if transition.activeness is None else transition.activeness
        labels = np.array([transition.slots, rewards, [activeness] * len(rewards)], np.float32).T
        return Example(_inputs(now), _inputs(after), real is None, labels)

    @torch.no_grad()
    def future(self, chooser: DrnNetwork, valuer: DrnNetwork, batch: Sequence[Example]) -> Tensor:
        """γ · Q(s', a'; W') for each shown item: [n, 2]."""
        if not self._options.gamma:
            return torch.zeros(1, 2)
        after = collate([example.after for example in batch])
        choices = chooser(after)
        values = choices if valuer is chooser else valuer(after)
        return self._options.gamma * values[best_next(choices @ self._mix, batch)].clamp(*self._bounds)

    def errors(self, network: DrnNetwork, valuer: DrnNetwork, batch: Sequence[Example]) -> Tensor:
        """y − Q for each shown item and head: [n, 2], NaN where activeness is not yet known.

        Q is the value in slot 0. The slot scales only the immediate click reward, so an item that was logged
        low on the page is not blamed for it.
        """
        labels = torch.from_numpy(np.concatenate([example.labels for example in batch]))
        immediate = network(collate([example.now for example in batch])) - self.future(network, valuer, batch)
        attention = network.attention(labels[:, 0].long())
        return labels[:, 1:] - torch.stack([attention * immediate[:, 0], immediate[:, 1]], 1)

    def step(self, examples: Sequence[Example]) -> float:
        errors = self.errors(self.online, self.target, examples)
        loss = errors[:, 0].square().mean()
        matured = errors[:, 1][
            ~torch.from_numpy(np.isnan(np.concatenate([e.labels[:, 2] for e in examples])))
        ]
        if self._options.beta and len(matured):
            loss = loss + matured.square().sum() / len(errors)
        self._optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.online.parameters(), 10, foreach=True)
        self._optimiser.step()
        self._steps += 1
        with torch.no_grad():
            share = max(1 / _AVERAGE_OVER, 10 / (self._steps + 9))
            for average, weight in zip(self.average.parameters(), self.online.parameters(), strict=True):
                average.lerp_(weight, share)
        if self._steps % _TARGET_EVERY == 0:
            self.target.load_state_dict(self.online.state_dict())
        return loss.item()

    def observe(self, transition: Transition) -> None:
        if won := self._duels.observe(transition):
            for network in (self.online, self.average):
                perturb(network.parameters(), noise(network, won), self._options.eta * self._options.alpha)

    def weights(self) -> Weights:
        return copy.deepcopy(self.average.state_dict())

    @torch.no_grad()
    def losses(self, weights: Weights, examples: Sequence[Example]) -> Array:
        self._spare.load_state_dict(weights)
        squares = self.errors(self._spare, self._spare, examples)[:, 0].square()
        return np.array([part.mean() for part in squares.split([len(e.labels) for e in examples])])

    def graphs(self, example: Example) -> tuple[dict[str, Traceable], dict[str, int]]:
        networks = {"main": self.average}
        if self._options.duel_share:
            networks["explorer"] = explorer = self._spare
            explorer.load_state_dict(self.average.state_dict())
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
        state = {"steps": torch.tensor(self._steps), "duels": self._duels.state()}
        for name in ("online", "target", "average"):
            state |= prefixed(name, getattr(self, name).state_dict())
        return state | prefixed("optimiser", optimiser_state(self._optimiser))

    def load(self, state: Weights) -> None:
        for name in ("online", "target", "average"):
            getattr(self, name).load_state_dict(unprefixed(name, state))
        load_optimiser(self._optimiser, unprefixed("optimiser", state))
        self._steps = int(state["steps"])
        self._duels.load(state["duels"])
