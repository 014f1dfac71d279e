"""DRN's dueling network, Q(s, a) = V(user, context) + A(user, context, user × news, news).

A's first layer is a sum over its inputs, so the part that depends only on the item can be computed apart and
cached. It is the same function as one wide layer.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from tidefeed.core.codec import Array
from tidefeed.features.drn import ACTION_WIDTH, BAGS, CROSSES, RATES, STATE_WIDTH, pad_tokens
from tidefeed.features.tokens import PROPERTIES, VOCABULARY
from tidefeed.models.vocabulary import Common

EMBEDDING = 16
SLOTS = 32
HEADS = 3  # the chance of a click, the rest of the return from feedback, and the return from activeness
_USER_WIDTH = BAGS * EMBEDDING + STATE_WIDTH
# How loudly each bag is heard, and so how fast it learns. A context has few values, which many lists share.
_BAG_GAINS, _ITEM_GAIN = [2.0, 30.0] + [0.3] * (BAGS - 2), 5.0
_CROSS_GAIN, _RATE_GAIN = 0.3, 4.0
# A small effect on returns is too easily an artefact to give up clicks for, so this much of each is ignored.
_LEAST_WORTH, _MOST_WORTH = 0.15, 0.9
_SLOT_PACE = 10  # the slots' few weights must settle before the rest has explained their effect away


def _tower(first: int, second: int) -> tuple[nn.Module, nn.Linear]:
    """All that comes after a tower's first layer: the hidden part, and the outputs."""
    last = nn.Linear(second, HEADS)
    with torch.no_grad():  # these two learn slowly, and would add their initial noise to the first
        last.weight[1:] = last.bias[1:] = 0
    return nn.Sequential(nn.ReLU(), nn.Linear(first, second), nn.ReLU()), last


class Usual(nn.Module):
    """Running means, by which the dense inputs are centred and an item's rate is compared with the usual one.

    It is a linear map, so a graph folds it into the next layer's weights. It makes that layer learn faster.
    """

    def __init__(self) -> None:
        super().__init__()
        self.state, self.action = nn.Buffer(torch.zeros(STATE_WIDTH)), nn.Buffer(torch.zeros(ACTION_WIDTH))
        self.click_rate, self.map = nn.Buffer(torch.tensor(0.0)), nn.Buffer(torch.eye(ACTION_WIDTH))
        self.map[:CROSSES] *= _CROSS_GAIN

    def follow(self, state: Tensor, action: Tensor, clicked: Tensor, share: float) -> None:
        for mean, batch in ((self.state, state), (self.action, action), (self.click_rate, clicked)):
            mean.lerp_(batch.mean(0), share)
        rate = self.click_rate.clamp(0.005, 0.995)
        gain, (clicks, showings) = _RATE_GAIN * (rate * (1 - rate)).rsqrt(), self.map[RATES, RATES].chunk(2)
        clicks.diagonal().fill_(gain)
        showings.diagonal().fill_(-gain * rate)


class DrnNetwork(nn.Module):
    def __init__(self, widths: tuple[int, int]) -> None:
        super().__init__()
        self.embed = Common(EMBEDDING)
        self.usual = Usual()
        self.gains = nn.Buffer(torch.tensor(_BAG_GAINS)[:, None])
        first, (hidden, self.value_outputs) = nn.Linear(_USER_WIDTH, widths[0]), _tower(*widths)
        self.value = nn.Sequential(first, hidden)
        self.from_user = nn.Linear(_USER_WIDTH, widths[0])
        self.from_item = nn.Linear((PROPERTIES + 1) * EMBEDDING, widths[0], bias=False)
        self.from_action = nn.Linear(ACTION_WIDTH, widths[0], bias=False)
        nn.init.zeros_(self.from_action.weight[:, :CROSSES])  # many are too rare to unlearn a random start
        self.advantage, self.outputs = _tower(*widths)
        self.slot_drops = nn.Parameter(torch.zeros(SLOTS - 1))
        self.worth = nn.Buffer(torch.zeros(VOCABULARY))  # what each token adds to a click's, as a share of it

    def items(self, item_tokens: Tensor) -> Tensor:
        properties, rest = item_tokens[:, :PROPERTIES], item_tokens[:, PROPERTIES:].T  # [n, 6], [t, n]
        # Tokens run along the first axis, the only one that ONNX Runtime sums quickly.
        bag = self.embed(rest).sum(0) / (rest.clamp(max=1).float().sum(0) + 1).sqrt()[:, None]
        return self.from_item(torch.cat([self.embed(properties).flatten(1), bag], 1) * _ITEM_GAIN)

    def users(self, tokens: Tensor, bags: Tensor, state: Tensor) -> Tensor:
        return torch.cat([(bags @ self.embed(tokens) * self.gains).flatten(1), state - self.usual.state], 1)

    def heads(self, users: Tensor, items: Tensor, action: Tensor, owner: Tensor | None = None) -> Tensor:
        """[HEADS, n], the first as a logit. With several `users`, `owner` gives each action's row."""
        weight = self.usual.map @ self.from_action.weight.T
        bias = self.from_user.bias - self.usual.action @ weight
        from_user, last = linear(users, self.from_user.weight, bias), self.value_outputs
        # Heads run along the first axis, since ONNX Runtime is slow along a short last one.
        value = torch.addmm((last.bias + self.outputs.bias)[:, None], last.weight, self.value(users).T)
        if owner is not None:
            value, from_user = value[:, owner], from_user[owner]
        hidden = self.advantage(torch.addmm(items + from_user, action, weight))
        return torch.addmm(value, self.outputs.weight, hidden.T)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        users = self.users(batch["tokens"], batch["bags"], batch["state"])
        heads = self.heads(users, self.items(batch["item_tokens"]), batch["action"], batch["owner"])
        return torch.cat([heads[:1].sigmoid(), heads[1:]]).T

    def attention(self, slots: Tensor) -> Tensor:
        """The reward that an item earns in each slot, as a share of what it earns in slot 0."""
        logs = torch.cat([self.slot_drops.new_zeros(1), self.slot_drops * _SLOT_PACE])
        return logs.clamp(-4, 1).exp()[slots.clamp(max=SLOTS - 1)]


class ItemGraph(nn.Module):
    def __init__(self, network: DrnNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, item_tokens: Tensor) -> Tensor:
        """Each item's part of the first layer, and last the worth of a click on it, beside the usual one."""
        found = self.network.worth[item_tokens.T].sum(0)
        worth = 1 + (found - found.clamp(-_LEAST_WORTH, _LEAST_WORTH)).clamp(-_MOST_WORTH, _MOST_WORTH)
        return torch.cat([self.network.items(item_tokens), worth[:, None]], 1)


class RequestGraph(nn.Module):
    def __init__(self, network: DrnNetwork, mix: Tensor) -> None:
        super().__init__()
        self.network = network
        first = torch.eye(1, HEADS)
        self.click, self.rest = nn.Buffer(mix.cpu() * first), nn.Buffer(mix.cpu() * (1 - first))

    def forward(self, tokens: Tensor, bags: Tensor, state: Tensor, action: Tensor, items: Tensor) -> Tensor:
        """[1, n]"""
        items, worth = items.split([self.network.from_item.out_features, 1], 1)
        heads = self.network.heads(self.network.users(tokens, bags, state), items, action)
        return torch.addmm(self.click @ heads.sigmoid() * worth.T, self.rest, heads)


Inputs = tuple[dict[str, Array], Array]  # what `encode_request` gave, and the items' tokens


def collate(inputs: Sequence[Inputs]) -> dict[str, Array]:
    feeds = [feed for feed, _ in inputs]
    longest = max(feed["tokens"].shape[1] for feed in feeds)
    batch = {
        "tokens": np.zeros((len(feeds), longest), np.int32),
        "bags": np.zeros((len(feeds), BAGS, longest), np.float32),
        "state": np.concatenate([feed["state"] for feed in feeds]),
        "action": np.concatenate([feed["action"] for feed in feeds]),
        "item_tokens": pad_tokens(np.concatenate([tokens for _, tokens in inputs])),
        "owner": np.repeat(np.arange(len(feeds)), [len(tokens) for _, tokens in inputs]),
    }
    for row, feed in enumerate(feeds):
        count = feed["tokens"].shape[1]
        batch["tokens"][row, :count], batch["bags"][row, :, :count] = feed["tokens"][0], feed["bags"][0]
    return batch
