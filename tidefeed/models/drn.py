"""DRN (Zheng et al., WWW 2018): dueling double DQN with a reward for clicks and for activeness.

    r = r_click + β · r_active
    y = r + γ · Q(s', argmax_a' Q(s', a'; W); W')

Q is linear in the reward, so it is kept as three heads under one argmax:

    Q = r_click · P(click) + Q_rest + β · Q_active

A list can then teach clicks at once and activeness a day later, without the two targets contradicting each
other. P(click) is fitted by log loss, which learns a rare event far better than a squared error does.

The first term is also scaled by what a click on this item does to later visits, which `aftermath` estimates.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.drn import encode_request, pad_tokens
from tidefeed.features.snapshot import Snapshot, shown
from tidefeed.models.aftermath import Aftermath
from tidefeed.models.dbgd import Duels, noise, perturb
from tidefeed.models.drn_network import HEADS, DrnNetwork, Inputs, ItemGraph, RequestGraph, collate
from tidefeed.models.learner import Graphs, Learner, Traceable
from tidefeed.models.states import Weights, prefixed, unprefixed
from tidefeed.models.vocabulary import Census
from tidefeed.serving.drn import DrnOptions

_REQUEST_AXES = {"tokens": [1], "bags": [2], "action": [0], "items": [0]}
_REST_WEIGHT = 0.1  # of its squared error, beside the log loss
_DECAY = {"weight_decay": 0.2}
_REVIEWED_AT_ONCE = 100  # lists; each item is padded to the widest
_USUAL_OVER = 500  # steps
# Embeddings start at zero, where a user's and an item's give each other no gradient, so they start fast.
_HEAD_START, _HEAD_START_STEPS = 10, 200


@dataclass(slots=True)
class Example:
    now: Inputs
    after: Inputs
    guessed: bool  # `after` has the same items as `now`
    labels: Array  # [n, 4] slot, then for each head: clicked, the rest of the reward, r_active or NaN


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
    matured_share = 0.125  # about their share of all lists, or their clicks would count several times over
    matured_credit = 0.25
    average_over = 500

    def __init__(self, options: DrnOptions, learning: LearningSettings) -> None:
        super().__init__(lambda: DrnNetwork(options.widths), learning, options.learning_rate)
        self._options = options
        self.major_period_s, self.major_steps = options.major_period_s, options.major_steps
        self._duels = Duels(options.minor_period_s)
        self._census, self._aftermath = Census(), Aftermath()
        self._click = max(0.0, learning.rewards["click"]) if options.click_head else 0.0
        self._return_reward = options.return_reward if options.beta and self._click else 0.0
        self.mix = torch.tensor([self._click, 1.0, options.beta], device=self.device)
        # A later click is part of this step's rest.
        self._carried = torch.tensor([[0, self._click, 0], [0, 1, 0], [0, 0, 1]], device=self.device)
        rewards = [0.0, *learning.rewards.values()]
        bounds = torch.tensor([[0, min(rewards), 0], [0, max(rewards), 1]], device=self.device)
        self._bounds = bounds / (1 - options.gamma)

    def parameter_groups(self) -> list[dict[str, Any]]:
        tables, rest = super().parameter_groups()
        layers, biases = ([each for each in rest["params"] if each.ndim == ndim] for ndim in (2, 1))
        return [tables | _DECAY, {"params": layers} | _DECAY, {"params": biases}]

    def example(self, transition: Transition) -> Example:
        now, rewards = shown(transition.step), np.array(transition.rewards)
        real = transition.next if self._options.real_next else None
        after = shown(real) if real else now.after_feedback(rewards > 0)
        activeness = math.nan if transition.activeness is None else transition.activeness
        clicked = rewards > 0
        labels = [transition.slots, clicked, rewards - self._click * clicked, [activeness] * len(rewards)]
        return Example(_inputs(now), _inputs(after), real is None, np.array(labels, np.float32).T)

    @torch.no_grad()
    def future(self, chooser: DrnNetwork, valuer: DrnNetwork, batch: Sequence[Example]) -> Tensor:
        """γ · Q(s', a'; W') for each shown item: [n, HEADS]."""
        if not self._options.gamma:
            return torch.zeros(1, HEADS, device=self.device)
        after = self.tensors(collate([example.after for example in batch]))
        choices = chooser(after)
        values = choices if valuer is chooser else valuer(after)
        best = values[best_next(choices @ self.mix, batch)] @ self._carried
        return self._options.gamma * best.clamp(*self._bounds)

    def errors(
        self, network: DrnNetwork, valuer: DrnNetwork, batch: Sequence[Example], *, training: bool = False
    ) -> Tensor:
        """y − Q for each shown item and head: [n, HEADS], NaN where activeness is not yet known.

        Q is the value in slot 0. The slot scales only the immediate click reward, so an item that was logged
        low on the page is not blamed for it.
        """
        labels = torch.from_numpy(np.concatenate([example.labels for example in batch])).to(self.device)
        inputs = self.tensors(collate([example.now for example in batch]))
        if training:
            share = 1 / min(self.steps + 1, _USUAL_OVER)
            network.usual.follow(inputs["state"], inputs["action"], labels[:, 1], share)
        now, attention = network(inputs), network.attention(labels[:, 0].long())
        # Where there is a click head, it alone tells the slots' effect, which it sees far more clearly.
        scales = [attention, attention.detach() if self._click else attention, torch.ones_like(attention)]
        return labels[:, 1:] - (now - self.future(network, valuer, batch)) * torch.stack(scales, 1)

    def step(self, examples: Sequence[Example]) -> float:
        pace = 1 + _HEAD_START / (1 + (self.steps / _HEAD_START_STEPS) ** 2)
        self.optimiser.param_groups[0]["lr"] = pace * self._options.learning_rate
        click, rest, active = self.errors(self.online, self.target, examples, training=True).unbind(1)
        loss = rest.square().mean()
        if self._click:  # 1 − |error| is the chance that was given to what happened
            loss = _REST_WEIGHT * loss - (1 - click.abs()).clamp(min=1e-6).log().mean()
        if self._options.beta:
            loss = loss + active.nan_to_num(0).square().mean()
        return self.descend(loss)

    def observe(self, transition: Transition) -> None:
        tables = [network.embed for network in (self.online, self.average, self.target)]
        self._census.count(shown(transition.step), sum(reward > 0 for reward in transition.rewards), tables)
        if won := self._duels.observe(transition):
            for network in (self.online, self.average):
                perturb(network.parameters(), noise(network, won), self._options.eta * self._options.alpha)

    def review(self, lessons: Sequence[Transition]) -> None:
        if not self._return_reward:
            return
        lessons = [lesson for lesson in lessons if lesson.activeness is not None]
        common = self.average.embed.rows.cpu().numpy() > 0
        for first in range(0, len(lessons), _REVIEWED_AT_ONCE):
            self._review(lessons[first : first + _REVIEWED_AT_ONCE], common)
        self._set_worth(common)

    @torch.no_grad()
    def _review(self, lessons: Sequence[Transition], common: Array) -> None:
        network, batch = self.average, collate([_inputs(shown(lesson.step)) for lesson in lessons])
        slots = torch.tensor([slot for lesson in lessons for slot in lesson.slots], device=self.device)
        expected = (network(self.tensors(batch))[:, 0] * network.attention(slots)).clamp(max=1).cpu().numpy()
        surprises = (np.concatenate([lesson.rewards for lesson in lessons]) > 0) - expected
        if np.isfinite(surprises).all():  # the sums would keep a NaN for good
            returns, tokens = np.array([lesson.returns for lesson in lessons]), batch["item_tokens"]
            self._aftermath.learn(batch["state"], returns, batch["owner"], surprises, tokens * common[tokens])

    def _set_worth(self, common: Array) -> None:
        worth = torch.from_numpy(self._return_reward * self._aftermath.effects() * common)
        for network in (self.online, self.average):
            network.worth.copy_(worth)

    def misfit(self, network: DrnNetwork, examples: Sequence[Example]) -> Tensor:
        squares = (self.errors(network, network, examples)[:, :2] @ self.mix[:2]).square()
        return torch.stack([part.mean() for part in squares.split([len(e.labels) for e in examples])])

    def graphs(self, example: Example) -> Graphs:
        networks = {"main": self.served()}
        if self._options.duel_share:
            networks["explorer"] = explorer = copy.deepcopy(networks["main"])
            perturb(explorer.parameters(), noise(explorer, self._duels.current), self._options.alpha)
        feed, tokens = example.after[0], pad_tokens(example.after[1])
        graphs = {}
        for name, network in networks.items():
            inputs = feed | {"items": ItemGraph(network)(torch.from_numpy(tokens)).numpy()}
            graphs[f"{name}.item"] = Traceable(
                ItemGraph(network), {"item_tokens": tokens}, {"item_tokens": [0, 1]}
            )
            graphs[f"{name}.request"] = Traceable(RequestGraph(network, self.mix), inputs, _REQUEST_AXES)
        return graphs, {"duel": self._duels.current}

    def state(self) -> Weights:
        parts = prefixed("census", self._census.state()) | prefixed("aftermath", self._aftermath.state())
        return super().state() | {"duels": self._duels.state()} | parts

    def load(self, state: Weights) -> None:
        super().load(state)
        self._duels.load(state["duels"])
        self._census.load(unprefixed("census", state))
        self._aftermath.load(unprefixed("aftermath", state))
        if not self._return_reward:  # it may have been switched off since
            self._set_worth(np.zeros(1))
