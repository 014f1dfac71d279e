"""DEERS's network: a GRU and three layers for each stream, then two joint layers.

    Q(s₊, s₋, a) = MLP([MLP₊([GRU₊(s₊); a]); MLP₋([GRU₋(s₋); a])])

A tower's first layer is a sum over its inputs, so the part that depends only on the item can be computed
apart and cached. It is the same function as one wide layer.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.core.codec import Array
from tidefeed.features.cards import VECTOR
from tidefeed.features.deers import HORIZONS, MATCHES, STANDING, Inputs
from tidefeed.features.sequences import Deck, pad
from tidefeed.features.tokens import VOCABULARY
from tidefeed.models.item_vectors import ItemVectors
from tidefeed.models.recurrent import MaskedGru
from tidefeed.serving.deers import DeersOptions

_HIDDEN = 50
_EMBEDDING = 16
_GAIN = 10.0  # decay keeps embeddings small, and they must still be heard beside the dense inputs
_OUTLOOK_PACE, _EDGE_PACE = 3.0, 0.1  # what the state can explain must not be put down to the item
_SLOTS = 32
_SLOT_PACE = 10
_TOWERS = {"DEERS-p": [[0]], "DEERS-f": [[0, 1]]}  # the streams that each tower reads


class Concatenation(nn.Module):
    """DEERS-t's stand-in for a GRU: the vectors side by side, newest first, then zeros."""

    def forward(self, steps: Tensor, lengths: Tensor) -> Tensor:
        places = (lengths - torch.arange(len(steps), device=steps.device)[:, None]).clamp(min=0)
        steps = torch.cat([torch.zeros_like(steps[:1]), steps])
        return steps.gather(0, places[..., None].expand(-1, -1, steps.shape[2])).transpose(0, 1).flatten(1)


class Tower(nn.Module):
    def __init__(self, streams: list[int], options: DeersOptions) -> None:
        super().__init__()
        self.streams, count, side = streams, len(streams), options.side_inputs
        first, second, self.width = (count * width for width in options.widths[:3])
        step = VECTOR + side * HORIZONS
        flat = options.variant == "DEERS-t"
        self.encoders = nn.ModuleList(Concatenation() if flat else MaskedGru(step, _HIDDEN) for _ in streams)
        self.state_width = count * (step * options.length if flat else _HIDDEN) + side * _EMBEDDING
        self.from_state = nn.Linear(self.state_width, first)
        self.from_item = nn.Linear(VECTOR + side * _EMBEDDING, first, bias=False)
        if side:
            self.from_action = nn.Linear(STANDING + count * (MATCHES + HORIZONS), first, bias=False)
        self.tail = nn.Sequential(
            nn.ReLU(), nn.Linear(first, second), nn.ReLU(), nn.Linear(second, self.width), nn.ReLU()
        )


class DeersNetwork(nn.Module):
    """Its two outputs add up to Q: the reward now, and the discounted future."""

    def __init__(self, options: DeersOptions) -> None:
        super().__init__()
        self.side, self.stepwise = options.side_inputs, options.stepwise
        self.vectors = ItemVectors()
        layout = _TOWERS.get(options.variant, [[0], [1]])
        self.towers = cast(list[Tower], nn.ModuleList(Tower(streams, options) for streams in layout))
        self.joint = nn.Sequential(
            nn.Linear(sum(tower.width for tower in self.towers), options.widths[3]), nn.ReLU()
        )
        self.reward = nn.Linear(options.widths[3], 1)
        if self.side:
            self.embed = nn.Embedding(VOCABULARY // 2, _EMBEDDING, padding_idx=0)  # item ids have no rows
            nn.init.normal_(self.embed.weight[1:], 0, 0.01)
        # `stepwise` leaves the rest unused. They exist anyway, so that a checkpoint survives that setting.
        self.outlook = nn.Linear(sum(tower.state_width for tower in self.towers), 1)
        self.edge = nn.Linear(options.widths[3] + 1, 1, bias=False)
        for weight in (*self.outlook.parameters(), self.edge.weight):
            nn.init.zeros_(weight)
        self.slot_drops = nn.Parameter(torch.zeros(_SLOTS - 1))

    def _bag(self, tokens: Tensor) -> Tensor:
        """[t, b] → [b, embedding]"""
        return self.embed(tokens).sum(0) * _GAIN / (tokens.clamp(max=1).float().sum(0) + 1).sqrt()[:, None]

    def items(self, item_tokens: Tensor, item_vectors: Tensor) -> Tensor:
        """[n, ...] each item's vector, the team's own or zeros, and its part in each tower's first layer."""
        known = vectors = self.vectors(item_tokens, item_vectors)
        if self.side:
            known = torch.cat([vectors, self._bag(item_tokens[:, 1:].T)], 1)
        return torch.cat([vectors, item_vectors, *(tower.from_item(known) for tower in self.towers)], 1)

    def heads(self, feed: dict[str, Tensor], owner: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Two of [n]. `owner` gives each candidate's state; without it there is one state."""

        def spread(states: Tensor) -> Tensor:
            return states if owner is None else states[owner]

        history, lengths = feed["history"], feed["lengths"]  # [STREAMS, t, b, VECTOR], [STREAMS, b]
        widths = [tower.from_item.out_features for tower in self.towers]
        _, given, *parts = feed["items"].split([VECTOR, VECTOR, *widths], 1)
        user, steps = [], history
        if self.side:
            user, recency = [self._bag(feed["tokens"])], feed["recency"]  # [STREAMS, b, HORIZONS, t]
            steps = torch.cat([history, recency.permute(0, 3, 1, 2)], 3)
            means = recency @ history.transpose(1, 2) / (recency.sum(3, keepdim=True) + 1).sqrt()
        states, outputs = [], []
        for tower, first in zip(self.towers, parts, strict=True):
            encoded = [
                read(steps[s], lengths[s]) for s, read in zip(tower.streams, tower.encoders, strict=True)
            ]
            states.append(torch.cat([*encoded, *user], 1))
            if self.side:
                action = [feed["standing"]]
                for s in tower.streams:
                    action += [feed["matches"][s], _likeness(given, means[s], owner)]
                first = torch.addmm(first, torch.cat(action).T, tower.from_action.weight.T)
            outputs.append(tower.tail(first + spread(tower.from_state(states[-1]))))
        joint = self.joint(torch.cat(outputs, 1))
        reward = self.reward(joint)
        if self.stepwise:
            return reward[:, 0], torch.zeros_like(reward[:, 0])
        # The future is mostly the state's, and its errors are too noisy to be let into the layers below.
        future = spread(self.outlook(torch.cat(states, 1).detach()) * _OUTLOOK_PACE)
        future = future + self.edge(torch.cat([joint * _EDGE_PACE, reward], 1).detach())
        return reward[:, 0], future[:, 0]

    def forward(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        items = self.items(batch["item_tokens"], batch["item_vectors"])
        history = items.detach()[:, :VECTOR][batch["history_rows"]]
        return self.heads(batch | {"items": items[batch["rows"]], "history": history}, batch["owner"])

    def attention(self, slots: Tensor) -> Tensor:
        """The reward that an item earns in each slot, as a share of what it earns in slot 0."""
        logs = nn.functional.pad(self.slot_drops * _SLOT_PACE, (1, 0))
        return logs.clamp(-4, 1).exp()[slots.clamp(max=_SLOTS - 1)]


def _likeness(given: Tensor, means: Tensor, owner: Tensor | None) -> Tensor:
    """[n, VECTOR] · [b, HORIZONS, VECTOR] → [HORIZONS, n], for the team's own vectors only.

    Skip-gram pulls a clicked item towards the clicks before it, so on a replayed list the likeness of learned
    vectors would give the label away.
    """
    return means[0] @ given.T if owner is None else (means[owner] * given.detach()[:, None]).sum(2).T


class ItemGraph(nn.Module):
    def __init__(self, network: DeersNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, item_tokens: Tensor, item_vectors: Tensor) -> Tensor:
        return self.network.items(item_tokens, item_vectors)


class RequestGraph(nn.Module):
    def __init__(self, network: DeersNetwork) -> None:
        super().__init__()
        self.network = network
        self.names = ["items", "history", "lengths"]
        self.names += ["recency", "tokens", "standing", "matches"] * network.side

    def forward(self, *inputs: Tensor) -> Tensor:
        reward, future = self.network.heads(dict(zip(self.names, inputs, strict=True)))
        return reward + future


def collate(inputs: Sequence[Inputs]) -> dict[str, Array]:
    deck = Deck()
    rows = [np.array(deck.rows(each.cards)) for each in inputs]
    counts = [each.count for each in inputs]
    return deck.arrays() | {
        "rows": np.concatenate([own[:count] for own, count in zip(rows, counts, strict=True)]),
        "owner": np.repeat(np.arange(len(inputs)), counts),
        "history_rows": np.stack([own[each.rows] for own, each in zip(rows, inputs, strict=True)], 2),
        "lengths": np.stack([each.lengths for each in inputs], 1),
        "recency": np.stack([each.recency for each in inputs], 1),
        "tokens": pad([each.tokens.tolist() for each in inputs])[0],
        "standing": np.concatenate([each.standing for each in inputs], 1),
        "matches": np.concatenate([each.matches for each in inputs], 2),
    }
