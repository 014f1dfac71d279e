"""DEAR (Zhao et al., AAAI 2021): one Q-network for whether to show an ad, which, and where.

    y = r + γ · max over the next ads and locations of Q(s', ad'; θ_target)        y = r if the user leaves

The paper regresses Q on y. That needs the end of the visit, which is known half an hour late, and it buries
a rare click in the noise of leaving. By default each part of y has a head, with a label of its own as soon as
that is known: whether the ad paid, how much, whether the user stayed, and if so the next state's value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss, softplus

from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.cards import read_card
from tidefeed.features.dear import ITEM_AXES, item_arrays, location
from tidefeed.features.snapshot import Snapshot, unpack_snapshot
from tidefeed.models.dear_batches import Situation, collate, situation
from tidefeed.models.dear_ledger import reward
from tidefeed.models.dear_network import DearNetwork, ItemGraph, Output, RequestGraph
from tidefeed.models.learner import Graphs, Learner, Traceable, blend
from tidefeed.models.states import Weights
from tidefeed.serving.dear import DearOptions

_REQUEST_AXES = {
    name: [0] for name in ("tokens", "crosses", "counts", "beside", "items", "browsed", "ads_browsed", "ads")
}
_TARGET_EVERY = 20  # steps
_MOST_RETURN = 100  # lists' worth of `scale`, which bounds the next state's value
# Weight decay is a prior, so it fades as lists come in: it is this over their number, down to a floor.
_PRIOR = 500.0
_PRIOR_LISTS = 500, 16_000


@dataclass(slots=True)
class Example:
    now: Situation  # with only the ad that was placed, if any
    after: Situation | None  # with all of its ads
    location: int
    income: float
    stayed: float  # NaN until the visit is known to have gone on or ended
    stated: float  # the mean stated value of the ads on offer; 0 if there is none


def best_values(q: Tensor, owner: Tensor, last: Tensor) -> Tensor:
    """[b] the greatest Q of each state, from `q` [b + n, L + 2] and each state's `last` location.

    Location 0 is trained only with the zero ad, and the others only with real ads, so the rest is masked.
    """
    count, locations = len(last), torch.arange(q.shape[1], device=q.device)
    theirs = owner[count:]
    masked = q[count:].masked_fill((locations == 0) | (locations > last[theirs, None]), -math.inf)
    return q[:count, 0].scatter_reduce(0, theirs, masked.amax(1), "amax")


def td_target(
    income: Tensor, stayed: Tensor, future: Tensor, alpha: Tensor | float, options: DearOptions
) -> Tensor:
    return reward(income, stayed, alpha, options.leave_reward) + options.gamma * stayed * future


class DearLearner(Learner[DearNetwork, Example]):
    least_batch = 48  # a step of 8 lists costs nearly as much
    matured_share = 0.5  # at high traffic only these say who left

    def __init__(self, options: DearOptions, learning: LearningSettings) -> None:
        super().__init__(lambda: DearNetwork(options), learning, options.learning_rate)
        self._options, self._lists = options, 0

    def parameter_groups(self) -> list[dict[str, Any]]:
        """Tokens, last layers, and the rest. The floor under Adam's denominator makes weak evidence slow."""
        tokens = self.online.embed.weight
        last = [each.weight for each in self.online.modules() if isinstance(each, Output)]
        rest = [weight for weight in self.online.parameters() if weight not in {tokens, *last}]
        floor = 1e-2 if self.online.shortcuts else 1e-8
        return [{"params": weights, "eps": floor} for weights in ([tokens], last, rest)]

    def follow(self) -> None:
        if self.steps % _TARGET_EVERY == 1:
            blend(self.target, self.online, 1)

    def observe(self, transition: Transition) -> None:
        self._lists += 1

    def example(self, transition: Transition) -> Example:
        length, snapshot = self._options.length, unpack_snapshot(transition.step.snapshot)
        after = situation(unpack_snapshot(transition.next.snapshot), length) if transition.next else None
        stated = [
            value for card in snapshot.cards()[snapshot.listed :] if (value := read_card(card).ad_value)
        ]
        return Example(
            situation(_with_ads(snapshot, transition.step.picks), length),
            after,
            location(transition.slots[0], length) if transition.slots else 0,
            sum(transition.rewards),
            # A next list shows sooner than a departure does, so neither counts until both would have.
            math.nan if transition.left is None else 1.0 - transition.left,
            float(np.mean(stated)) if stated else 0.0,
        )

    @torch.no_grad()
    def future(self, batch: Sequence[Example]) -> Tensor:
        """[b] max Q of the next state, NaN where there is none."""
        values = torch.full((len(batch),), math.nan, device=self.device)
        known = {row: example.after for row, example in enumerate(batch) if example.after}
        if known and self._options.gamma and self.steps:  # before a step, the unit of income is not known
            after = self.tensors(collate(list(known.values())))
            best = best_values(self.target.ledger.q(*self.target(after)), after["owner"], after["last"])
            values[list(known)] = best.clamp(-_MOST_RETURN, _MOST_RETURN)
        return values

    def _taken(self, network: DearNetwork, batch: Sequence[Example]) -> tuple[Tensor, Tensor, Tensor]:
        """Of the action that each list took: heads [b, heads], worth [b], and labels [3, b]."""
        labels = np.array([(each.location, each.income, each.stayed) for each in batch], np.float32)
        placed = labels[:, 0] > 0
        rows = np.where(placed, len(batch) + placed.cumsum() - 1, np.arange(len(batch)))
        feed = self.tensors(collate([example.now for example in batch]) | {"labels": labels, "rows": rows})
        (heads, worth), taken = network(feed), feed["rows"]
        return heads[taken, :, feed["labels"][:, 0].long()], worth[taken, 0], feed["labels"].T

    def errors(self, network: DearNetwork, batch: Sequence[Example], future: Tensor) -> Tensor:
        """[b] each list's loss."""
        options, ledger = self._options, network.ledger
        heads, worth, (locations, income, stayed) = self._taken(network, batch)
        known, followed = ~stayed.isnan(), ~future.isnan()
        stayed, future = stayed.nan_to_num(), future.nan_to_num()
        if not options.factored:
            target = td_target(income / ledger.scale, stayed, future, ledger.alpha / ledger.scale, options)
            known &= followed | (stayed == 0) | (options.gamma == 0)
            return known * (target - heads[:, 0]).square()
        paid, factor, stay, ahead = (heads + ledger.levels.T).unbind(1)
        has_paid = income > 0
        return (
            (locations > 0) * binary_cross_entropy_with_logits(paid, has_paid.float(), reduction="none")
            + has_paid * _gamma_loss(factor, (income / worth).where(has_paid, 1))
            + known * binary_cross_entropy_with_logits(stay, stayed, reduction="none")
            + followed * huber_loss(ahead, future, reduction="none", delta=3.0)
        )

    def step(self, examples: Sequence[Example]) -> float:
        ledger, future = self.online.ledger, self.future(examples)
        ledger.count(
            [each.income for each in examples if each.location],
            [each.stated for each in examples if each.stated],
            [each.stayed for each in examples if not math.isnan(each.stayed)],
            future[~future.isnan()].tolist(),
        )
        lists = min(max(self._lists, _PRIOR_LISTS[0]), _PRIOR_LISTS[1])
        for group in self.optimiser.param_groups[:2]:
            group["weight_decay"] = _PRIOR / lists
        return self.descend(self.errors(self.online, examples, future).mean())

    def misfit(self, network: DearNetwork, examples: Sequence[Example]) -> Tensor:
        """It leaves the future out: an error against its own values grows as a network learns how large they
        are, and the gate would keep the first version for ever."""
        if self._options.factored:
            return self.errors(network, examples, torch.full((len(examples),), math.nan, device=self.device))
        # One head is no forecast of this list's reward, but it should be greater where that was.
        q, _, (_, income, stayed) = self._taken(network, examples)
        ledger = self.online.ledger
        rewards = reward(income, stayed, ledger.alpha, self._options.leave_reward) / ledger.scale
        return softplus(-(q[:, 0] - q.mean()) * (rewards - rewards.nanmean()).nan_to_num())

    def graphs(self, example: Example) -> Graphs:
        network, probe = self.served(), (example.after or example.now).with_an_ad()
        cards = item_arrays(probe.cards)
        items = network.items(*map(torch.from_numpy, cards.values())).numpy()
        inputs = self._options.read(probe.feed) | {"items": np.pad(items, ((1, 0), (0, 0)))}
        return {
            "item": Traceable(ItemGraph(network), cards, ITEM_AXES),
            "request": Traceable(RequestGraph(network, list(inputs)), inputs, _REQUEST_AXES),
        }, {"lists": self._lists}

    def state(self) -> Weights:
        return super().state() | {"lists": torch.tensor(self._lists)}

    def load(self, state: Weights) -> None:
        super().load(state)
        self._lists = int(state["lists"])


def _with_ads(snapshot: Snapshot, picks: list[int]) -> Snapshot:
    fewer = snapshot.select([*range(snapshot.listed), *picks])
    fewer.listed = snapshot.listed
    return fewer


def _gamma_loss(log_mean: Tensor, found: Tensor) -> Tensor:
    """Least at the mean, in any unit. It turns linear past 20 times the mean, so one huge sale is bounded."""
    excess = found.clamp(1e-20, 1e20).log() - log_mean
    bounded = excess.clamp(max=3)
    return bounded.exp() * (1 + excess - bounded) - excess - 1
