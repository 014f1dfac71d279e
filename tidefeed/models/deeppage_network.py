"""DeepPage's actor and critic, and the two graphs that serve them."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize, softplus

from tidefeed.features.cards import VECTOR
from tidefeed.features.deeppage import LEANINGS, RECORD_WIDTH
from tidefeed.models.deeppage_encoder import WIDTH, Encoder, Feed, PageCnn, feature_map
from tidefeed.models.item_vectors import ItemVectors
from tidefeed.serving.deeppage import DeepPageOptions

_CATEGORY = 1  # column of an item's tokens
_PACE = 10  # a few weights that every page reaches must settle before the rest explains their effect away
_FLOOR = -7.0


@dataclass(slots=True)
class Seen:
    """A batch of states, as an encoder has read them."""

    state: Tensor  # [b, width]
    leanings: Tensor  # [b, LEANINGS, VECTOR]

    def detach(self) -> "Seen":
        return Seen(self.state.detach(), self.leanings)


class Shortcut(nn.Module):
    """A learned mix of the mean vectors of what was clicked and skipped. A GRU is slow to learn to copy."""

    def __init__(self, *, used: bool) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.zeros(LEANINGS), requires_grad=used)

    def forward(self, leanings: Tensor) -> Tensor:
        return (self.mix[:, None] * (3 * _PACE) * leanings).sum(1)


class Actor(nn.Module):
    def __init__(self, options: DeepPageOptions, width: int) -> None:
        super().__init__()
        kernel, shape = feature_map(options.grid)
        mapped, self._slots = shape[0] * shape[1] * shape[2], options.slots
        last = (
            [nn.Linear(mapped, VECTOR * options.slots)]
            if options.variant == "dense_decoder"
            else [nn.Unflatten(1, shape), nn.ConvTranspose2d(shape[0], VECTOR, kernel)]
        )
        self.decode = nn.Sequential(nn.Linear(width, mapped), nn.ReLU(), *last)
        self.shortcut = Shortcut(used=options.shortcuts)

    def forward(self, seen: Seen) -> Tensor:
        """The proto-action [b, slots, VECTOR], before each slot is brought to length 1."""
        page = self.decode(seen.state).reshape(-1, VECTOR, self._slots).transpose(1, 2)
        return page.tanh() + self.shortcut(seen.leanings)[:, None] * 0.25


class PageCritic(nn.Module):
    """The paper's Q(s, a) = MLP([s; conv2d(a)])."""

    def __init__(self, options: DeepPageOptions, width: int) -> None:
        super().__init__()
        self.action = PageCnn(options.grid, VECTOR)
        layers = nn.Linear(width + WIDTH, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        self.layers = nn.Sequential(*layers)

    def forward(self, state: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([state, self.action(action)], 1))[:, 0]


class SlotCritic(nn.Module):
    """A slot's reward, as `link` of: the state's level + taste · item + its merit + the slot's pull."""

    def __init__(self, options: DeepPageOptions, width: int) -> None:
        super().__init__()
        self.direction, self.shortcut = nn.Linear(width, VECTOR), Shortcut(used=options.shortcuts)
        self.height, self.base = nn.Linear(width, 1), nn.Parameter(torch.zeros(1))
        self.record = nn.Sequential(nn.Linear(RECORD_WIDTH, 16), nn.ReLU(), nn.Linear(16, 1))
        for layer in (self.direction, self.height, self.record[-1]):
            for weight in layer.parameters():
                nn.init.zeros_(weight)
        self.pulls = nn.Parameter(torch.zeros(options.slots))

    def taste(self, seen: Seen) -> Tensor:
        return self.direction(seen.state) + self.shortcut(seen.leanings)  # [b, VECTOR]

    def setting(self, seen: Seen) -> Tensor:
        """[b, slots] all of the logit that does not depend on the item."""
        return self.height(seen.state) + (self.base + self.pulls) * _PACE - 2

    def merit(self, records: Tensor) -> Tensor:
        """[...] from records [..., RECORD_WIDTH]. It starts out close to `trending`."""
        return self.record(records)[..., 0] + records[..., 1] / 2

    def forward(self, seen: Seen, action: Tensor, merits: Tensor) -> Tensor:
        return self.setting(seen) + (action * self.taste(seen)[:, None]).sum(2) + merits


def link(logits: Tensor) -> Tensor:
    """A logit as a reward. Small rewards multiply, and the far end is linear so that one can be negative."""
    return softplus(logits) - (_FLOOR - logits).relu() / 10


class DeepPageNetwork(nn.Module):
    """With a slot critic, the actor reads the critic's encoder. Otherwise each has its own."""

    def __init__(self, options: DeepPageOptions) -> None:
        super().__init__()
        self.vectors, self.encoder = ItemVectors(), Encoder(options)
        width, by_slot = self.encoder.width, options.critic == "slots"
        self.own_encoder = None if by_slot else Encoder(options)
        self.actor, self.page_critic = Actor(options, width), PageCritic(options, width)
        self.slot_critic = SlotCritic(options, width) if by_slot else None

    @property
    def actor_encoder(self) -> Encoder:
        return self.own_encoder or self.encoder

    def items(self, feed: Feed) -> tuple[Tensor, Tensor]:
        """The vector and the category of each card."""
        return self.vectors(feed["item_tokens"], feed["item_vectors"]), feed["item_tokens"][:, _CATEGORY]

    def see(self, encoder: Encoder, items: tuple[Tensor, Tensor], feed: Feed, *, deep: bool = True) -> Seen:
        """`feed["rows"]` gives each row of the table its card."""
        table, vectors = (embedding(feed["rows"], each) for each in (encoder.embed(*items), items[0]))
        return Seen(encoder(table, feed, deep=deep), feed["leanings"] @ vectors)

    def values(self, seen: Seen, cosines: Tensor, records: Tensor) -> Tensor:
        """[b, slots, n] what the mapping ranks by: the cosines, or with a slot critic the expected rewards.

        The actor gives each slot its direction. The critic says how much that matters beside an item's merit.
        """
        critic = self.slot_critic
        if critic is None:
            return cosines
        match = cosines * critic.taste(seen).norm(dim=1)[:, None, None]
        return link(match + critic.setting(seen)[..., None] + critic.merit(records))

    def forward(self, feed: Feed) -> Tensor:
        """[slots, n] for one state, whose candidates end its table. It is both graphs in one."""
        items = self.items(feed)
        seen, records = self.see(self.actor_encoder, items, feed), feed["records"]
        candidates = items[0][feed["rows"][-len(records) :]]
        return self.values(seen, cosines(self.actor(seen), candidates), records)[0]


def cosines(proto: Tensor, vectors: Tensor) -> Tensor:
    """[..., slots, n] for vectors of length 1."""
    return normalize(proto, dim=-1) @ vectors.T


class Batch:
    """What `collate_pages` gave, as one network reads it."""

    def __init__(self, network: DeepPageNetwork, feed: Feed) -> None:
        self.network, self.feed, self.filled = network, feed, feed["filled"]
        self._items = network.items(feed)
        self._merits = network.slot_critic and network.slot_critic.merit(feed["records"])
        self.action = self._items[0][feed["action"]] * self.filled[..., None]  # a_val

    def seen(self, *, actors: bool = False, deep: bool = True) -> Seen:
        encoder = self.network.actor_encoder if actors else self.network.encoder
        return self.network.see(encoder, self._items, self.feed, deep=deep)

    def proto(self, seen: Seen | None = None) -> Tensor:
        """f(s). Its slots have length 1, as items have, or the actor could please the critic by mere size."""
        proto = self.network.actor(seen or self.seen(actors=True))
        return normalize(proto, dim=2) * self.filled[..., None]

    def logits(self, seen: Seen, action: Tensor) -> Tensor:
        assert self.network.slot_critic
        return self.network.slot_critic(seen, action, self._merits)

    def now(self, seen: Seen, action: Tensor) -> Tensor:
        """[b] the slot critic's part of Q."""
        if self.network.slot_critic is None:
            return action.new_zeros(len(action))
        return (link(self.logits(seen, action)) * self.filled).sum(1)

    def rest(self, seen: Seen, action: Tensor) -> Tensor:
        """[b] the page critic's."""
        return self.network.page_critic(seen.state, action)


class ItemGraph(nn.Module):
    def __init__(self, network: DeepPageNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, item_tokens: Tensor, item_vectors: Tensor) -> Tensor:
        """[n, VECTOR + |E| + |C|]"""
        items = self.network.items({"item_tokens": item_tokens, "item_vectors": item_vectors})
        return torch.cat([items[0], self.network.actor_encoder.embed(*items)], 1)


class RequestGraph(nn.Module):
    def __init__(self, network: DeepPageNetwork, names: list[str]) -> None:
        super().__init__()
        self.network, self._names = network, names

    def forward(self, *inputs: Tensor) -> Tensor:
        network, feed = self.network, dict(zip(self._names, inputs, strict=True))
        table = feed["table"]
        seen = Seen(network.actor_encoder(table[:, VECTOR:], feed), feed["leanings"] @ table[:, :VECTOR])
        matches = cosines(network.actor(seen) + feed["noise"], feed["candidates"])
        return (network.values(seen, matches, feed["records"]) if network.slot_critic else matches)[0]
