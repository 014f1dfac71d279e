"""DeepPage (Zhao et al., RecSys 2018): DDPG whose action is a whole page.

    critic     minimise (r + γ · Q'(s', a') − Q(s, a_val))² on the page that was shown
    actor      ascend Q(s, f(s))
    alignment  minimise ‖f(s) − a_val‖² on pages that the actor did not lay out

One reward for ten items teaches very slowly, and each slot's own is known. So by default Q is a sum of slot
rewards, each taught by its own feedback, and the paper's critic learns only what is left.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.cards import VECTOR
from tidefeed.features.deeppage import STATE_AXES, Page, collate_pages, encode_page
from tidefeed.features.sequences import CARD_AXES, Pair, card_arrays, click_pairs
from tidefeed.features.snapshot import shown
from tidefeed.models.deeppage_network import Batch, DeepPageNetwork, ItemGraph, RequestGraph, link
from tidefeed.models.learner import Graphs, Learner, Traceable, blend
from tidefeed.serving.deeppage import DeepPageOptions

# With a slot critic, only one step in this many reaches the parts that learn slowly and cost the most: the
# GRUs and the CNN, the item vectors, the page critic and the targets.
_WHOLE_EVERY = 4
_REQUEST_AXES = STATE_AXES | {"table": [0], "candidates": [0], "records": [0]}


@dataclass(slots=True)
class Example:
    page: Page
    rewards: Array  # [slots]
    logged: bool  # the actor did not lay it out
    settled: bool  # it is known whether the visit went on
    after: Page | None  # if it did
    pairs: list[Pair]


def bellman_errors(q: Tensor, rewards: Tensor, next_q: Tensor, gamma: float) -> Tensor:
    """y − Q for each page, from its slots' rewards [b, slots]. `next_q` is 0 where the visit ended."""
    return rewards.sum(1) + gamma * next_q - q


def alignment(proto: Tensor, action: Tensor, weights: Tensor) -> Tensor:
    """‖a_pro − a_val‖², with a weight [b, slots] on each slot, as a mean over pages."""
    return ((proto - action).square().sum(2) * weights).sum(1).mean()


def policy_loss(proto: Tensor, q: Callable[[Tensor], Tensor]) -> Tensor:
    """Its gradient is −∇_a Q · ∇_θ f, and none of it reaches the critic."""
    action = proto.detach().requires_grad_()
    return -(proto * torch.autograd.grad(q(action).mean(), action)[0]).sum()


class DeepPageLearner(Learner[DeepPageNetwork, Example]):
    def __init__(self, options: DeepPageOptions, learning: LearningSettings) -> None:
        self._options = options
        super().__init__(lambda: DeepPageNetwork(options), learning, options.learning_rate)
        self._whole_every = _WHOLE_EVERY if options.critic == "slots" else 1
        rewards = [0.0, *learning.rewards.values()]
        self._bounds = [options.slots * bound(rewards) / (1 - options.gamma) for bound in (min, max)]

    def parameter_groups(self) -> list[dict[str, Any]]:
        network, (tables, dense) = self.online, super().parameter_groups()
        own = network.own_encoder.parameters() if network.own_encoder else ()
        rates = dict.fromkeys([*network.actor.parameters(), *own], self._options.actor_rate)
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for weight in dense["params"]:
            decay = self._options.weight_decay if weight.ndim > 1 else 0
            groups.setdefault((rates.get(weight, self._options.learning_rate), decay), []).append(weight)
        return [
            tables,
            *({"params": each, "lr": key[0], "weight_decay": key[1]} for key, each in groups.items()),
        ]

    def example(self, transition: Transition) -> Example:
        now, after = shown(transition.step), None
        page, picks = encode_page(now, transition.slots, self._options.slots)
        # "It went on" is known sooner than "it ended", so neither counts until both could be known.
        if transition.left is False and transition.next:
            following = shown(transition.next)
            after = encode_page(following, range(len(following.ages)), self._options.slots)[0]
        return Example(
            page,
            np.array(transition.rewards, np.float32)[picks] * page.filled,
            all(credit is None for credit in transition.credits),
            after is not None or bool(transition.left) or not transition.user,
            after,
            click_pairs(now, transition.rewards),
        )

    def _read(self, network: DeepPageNetwork, pages: Sequence[Page]) -> Batch:
        return Batch(network, self.tensors(collate_pages(pages)))

    def _column(self, values: Sequence[Any]) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self.device)

    @torch.no_grad()
    def next_values(self, examples: Sequence[Example]) -> Tensor:
        """[b] Q'(s', a'), or 0 where no next page is known."""
        values = torch.zeros(len(examples), device=self.device)
        going = {row: example.after for row, example in enumerate(examples) if example.after}
        if going and self._options.gamma:
            batch = self._read(self.target, list(going.values()))
            # The ideal items of a proto-action do not exist, and a slot critic would count on them.
            action = batch.action if self.target.slot_critic else batch.proto()
            seen = batch.seen()
            values[list(going)] = (batch.now(seen, action) + batch.rest(seen, action)).clamp(*self._bounds)
        return values

    def step(self, examples: Sequence[Example]) -> float:
        if self.steps % self._whole_every == 0:
            self.online.vectors.learn([pair for example in examples for pair in example.pairs])
        batch = self._read(self.online, [example.page for example in examples])
        rewards = self._column([example.rewards for example in examples])
        return (self._step_by_slot if self.online.slot_critic else self._step_by_page)(
            batch, rewards, examples
        )

    def _step_by_page(self, batch: Batch, rewards: Tensor, examples: Sequence[Example]) -> float:
        """As printed: alignment, critic, actor and targets, in turn."""
        if (weights := self._imitated(batch, rewards, examples)).any():
            self.update(alignment(batch.proto(), batch.action, weights))
        loss = self._page_loss(batch.rest(batch.seen(), batch.action), rewards, examples)
        if self._options.imitate_only:
            return self.descend(loss)
        self.update(loss)
        with torch.no_grad():
            seen = batch.seen()
        self.descend(policy_loss(batch.proto(), lambda action: batch.rest(seen, action)))
        return loss.item()

    def _step_by_slot(self, batch: Batch, rewards: Tensor, examples: Sequence[Example]) -> float:
        """One update for all, since the losses reach different weights. Only the slots teach the encoder."""
        options, whole = self._options, self.steps % self._whole_every == 0
        seen = batch.seen(deep=whole)
        logits, seen = batch.logits(seen, batch.action), seen.detach()
        expected = link(logits.detach()) * batch.filled
        # The squared error, with the gradient that it has before the link, so that rare clicks still count.
        errors = (logits - logits.detach() + expected - rewards) * batch.filled
        loss = errors.square().sum() / batch.filled.sum().clamp(min=1)
        if whole:
            q = expected.sum(1) + batch.rest(seen, batch.action)
            loss = loss + self._page_loss(q, rewards, examples) / options.slots**2

        def value(action: Tensor) -> Tensor:
            now = batch.now(seen, action)
            return (
                now + options.future_weight * self._whole_every * batch.rest(seen, action) if whole else now
            )

        proto = batch.proto(seen)
        actors = alignment(proto, batch.action, self._imitated(batch, rewards, examples))
        if not options.imitate_only:
            actors = actors + policy_loss(proto, value)
        self.descend(loss + actors / options.slots)
        return loss.item()

    def _imitated(self, batch: Batch, rewards: Tensor, examples: Sequence[Example]) -> Tensor:
        """[b, slots] the alignment's weights."""
        options = self._options
        pages = self._column([example.logged or options.imitate_only for example in examples])
        return pages[:, None] * (rewards.relu() if options.align_by_reward else batch.filled)

    def _page_loss(self, q: Tensor, rewards: Tensor, examples: Sequence[Example]) -> Tensor:
        errors = bellman_errors(q, rewards, self.next_values(examples), self._options.gamma)
        return (errors.square() * self._column([example.settled for example in examples])).mean()

    def follow(self) -> None:
        if self.steps % self._whole_every == 0:
            blend(self.target, self.online, 1 - (1 - self._options.tau) ** self._whole_every)

    def misfit(self, network: DeepPageNetwork, examples: Sequence[Example]) -> Tensor:
        """It is of the values that would be served, so that it shows a broken actor too."""
        batch = self._read(network, [example.page for example in examples])
        rewards, filled = self._column([example.rewards for example in examples]), batch.filled
        seen, count = batch.seen(actors=True), filled.sum(1).clamp(min=1)
        cosines = (batch.proto(seen) * batch.action).sum(2, keepdim=True)
        values = network.values(seen, cosines, batch.feed["records"][:, :, None])[..., 0]
        if network.slot_critic:
            return ((values - rewards).square() * filled).sum(1) / count
        # A cosine is no forecast, but it should be greater where the reward was.
        return softplus(-(values * (rewards - (rewards.sum(1) / count)[:, None])).sum(1))

    def graphs(self, example: Example) -> Graphs:
        network, page, options = self.served(), example.page, self._options
        item, cards = ItemGraph(network), card_arrays(page.cards)
        table = item(*map(torch.from_numpy, cards.values())).numpy()
        inputs = page.state | {
            "table": table,
            "candidates": table[page.action, :VECTOR],
            "noise": np.zeros((options.slots, VECTOR), np.float32),
            "records": page.records,
        }
        fill = list(range(options.slots))
        if network.slot_critic and options.fill == "attention":
            fill = network.slot_critic.pulls.argsort(descending=True, stable=True).tolist()
        inputs = options.read(inputs)
        request = Traceable(RequestGraph(network, list(inputs)), inputs, _REQUEST_AXES)
        return {"item": Traceable(item, cards, CARD_AXES), "request": request}, {"fill": fill}
