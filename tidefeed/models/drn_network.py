"""DRN's dueling network, Q(s, a) = V(user, context) + A(user, context, user × news, news).

A's first layer is a sum over its inputs, so the part that depends only on the item can be computed apart and
cached. It is the same function as one wide layer.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.core.codec import Array
from tidefeed.features.drn import ACTION_WIDTH, BAGS, STATE_WIDTH, pad_tokens
from tidefeed.features.tokens import PROPERTIES, VOCABULARY

EMBEDDING = 16
SLOTS = 32
HEADS = 2  # the return from clicks, and from activeness
_USER_WIDTH = BAGS * EMBEDDING + STATE_WIDTH
_GAIN = 10.0  # decay keeps embeddings small, and they must still be heard beside the dense inputs
_SLOT_PACE = 10  # the slots' few weights must settle before the rest has explained their effect away


def _tail(first: int, second: int) -> nn.Module:
    return nn.Sequential(nn.ReLU(), nn.Linear(first, second), nn.ReLU(), nn.Linear(second, HEADS))


class DrnNetwork(nn.Module):
    def __init__(self, widths: tuple[int, int]) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, EMBEDDING, padding_idx=0)
        with torch.no_grad():
            self.embed.weight *= 0.01  # a token that was never trained should say next to nothing
        self.value = nn.Sequential(nn.Linear(_USER_WIDTH, widths[0]), _tail(*widths))
        self.from_user = nn.Linear(_USER_WIDTH, widths[0])
        self.from_item = nn.Linear((PROPERTIES + 1) * EMBEDDING, widths[0], bias=False)
        self.from_action = nn.Linear(ACTION_WIDTH, widths[0], bias=False)
        self.advantage = _tail(*widths)
        self.slot_drops = nn.Parameter(torch.zeros(SLOTS - 1))

    def items(self, item_tokens: Tensor) -> Tensor:
        properties, rest = item_tokens[:, :PROPERTIES], item_tokens[:, PROPERTIES:].T  # [n, 6], [t, n]
        # Tokens run along the first axis, the only one that ONNX Runtime sums quickly.
        bag = self.embed(rest).sum(0) / (rest.clamp(max=1).float().sum(0) + 1).sqrt()[:, None]
        return self.from_item(torch.cat([self.embed(properties).flatten(1), bag], 1) * _GAIN)

    def users(self, tokens: Tensor, bags: Tensor, state: Tensor) -> Tensor:
        return torch.cat([(bags @ self.embed(tokens)).flatten(1) * _GAIN, state], 1)  # [b, 6, t] @ [b, t, e]

    def heads(self, users: Tensor, items: Tensor, action: Tensor, owner: Tensor | None = None) -> Tensor:
        """[n, HEADS]. `owner` gives each action's row of `users`; without it there is one user."""
        value, from_user = self.value(users), self.from_user(users)
        if owner is not None:
            value, from_user = value[owner], from_user[owner]
        return value + self.advantage(torch.addmm(items, action, self.from_action.weight.T) + from_user)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        users = self.users(batch["tokens"], batch["bags"], batch["state"])
        return self.heads(users, self.items(batch["item_tokens"]), batch["action"], batch["owner"])

    def attention(self, slots: Tensor) -> Tensor:
        """The reward that an item earns in each slot, as a share of what it earns in slot 0."""
        logs = torch.cat([self.slot_drops.new_zeros(1), self.slot_drops * _SLOT_PACE])
        return logs.clamp(-4, 1).exp()[slots.clamp(max=SLOTS - 1)]


class ItemGraph(nn.Module):
    def __init__(self, network: DrnNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, item_tokens: Tensor) -> Tensor:
        return self.network.items(item_tokens)


class RequestGraph(nn.Module):
    def __init__(self, network: DrnNetwork, beta: float) -> None:
        super().__init__()
        self.network = network
        self.mix = nn.Buffer(torch.tensor([1.0, beta]))

    def forward(self, tokens: Tensor, bags: Tensor, state: Tensor, action: Tensor, items: Tensor) -> Tensor:
        users = self.network.users(tokens, bags, state)
        return self.network.heads(users, items, action) @ self.mix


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
