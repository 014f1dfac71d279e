"""DKN's network: the three-channel KCNN over a title, attention over the clicked titles, and the output.

All that depends on one title alone is in `items`, so a scorer caches it. The user's vector differs for each
candidate, and cannot be cached.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from tidefeed.core.errors import TidefeedError
from tidefeed.features.dkn import ATTRIBUTES
from tidefeed.features.drn import ACTION_WIDTH, BAGS, CROSSES, STATE_WIDTH
from tidefeed.features.knowledge import Knowledge
from tidefeed.features.tokens import PROPERTIES, VOCABULARY
from tidefeed.serving.dkn import DknOptions

Batch = dict[str, Tensor]
SLOTS = 32
_GAIN = 10.0  # decay keeps embeddings small, and they must still be heard beside ready-made vectors
_PACE = 10.0  # for the few scalars, which would otherwise take thousands of steps to settle
_CENTRE_OVER = 50  # steps


def _adapter(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, bias=False)


class Kcnn(nn.Module):
    """e(t): each filter's maximum over the windows of (word, g(entity), g(context))."""

    def __init__(self, options: DknOptions, entity_width: int) -> None:
        super().__init__()
        width = options.width
        if options.transform == "none" and entity_width != width:
            raise TidefeedError(
                f'transform = "none" needs width = {entity_width}, as the graph\'s vectors have'
            )
        self.transform = {
            "tanh": nn.Sequential(nn.Linear(entity_width, width), nn.Tanh()),
            "linear": nn.Linear(entity_width, width, bias=False),
            "none": nn.Identity(),
        }[options.transform]
        channels = 1 + {"both": 2, "none": 0}.get(options.knowledge, 1)
        self.windows = options.windows
        self.filters = nn.ModuleList(
            nn.Linear(size * channels * width, options.filters) for size in self.windows
        )

    def forward(self, words: Tensor, knowledge: list[Tensor], present: Tensor) -> Tensor:
        stacked, pooled = torch.cat([words, *map(self.transform, knowledge)], 2), []  # [n, t, channels · d]
        for size, filters in zip(self.windows, self.filters, strict=True):
            windows = torch.cat([stacked[:, shift : shift - size + 1 or None] for shift in range(size)], 2)
            # Windows that run into padding are left out, so that other titles in the batch change nothing.
            pooled.append((filters(windows).relu() * present[:, size - 1 :, None]).amax(1))
        return torch.cat(pooled, 1)


class Pair(nn.Module):
    """A network with one hidden layer over [x; candidate], whose two halves are computed apart."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.other, self.candidate = nn.Linear(width, hidden, bias=False), nn.Linear(width, hidden)
        self.out = nn.Linear(hidden, 1)

    def forward(self, summed: Tensor) -> Tensor:
        return self.out(summed.relu()).squeeze(-1)


class DknNetwork(nn.Module):
    def __init__(self, options: DknOptions, knowledge: Knowledge) -> None:
        super().__init__()
        self.options, width, hidden = options, options.width, options.hidden
        self.embed = nn.Embedding(VOCABULARY, width, padding_idx=0, sparse=True)
        with torch.no_grad():
            self.embed.weight *= 0.01  # a token that was never trained should say next to nothing
        self.entity_width = knowledge.entities.width if knowledge.entities else width
        self.to_word = _adapter(knowledge.words.width if knowledge.words else width, width)
        self.to_entity = _adapter(width, self.entity_width)
        self.kcnn = Kcnn(options, self.entity_width)
        self.title_width = title = options.filters * len(options.windows)
        self.attend, self.predict = Pair(title, hidden), Pair(title, hidden)  # H and G
        self.attributes = nn.Linear((ATTRIBUTES + 1) * width, title + hidden, bias=False)
        self.from_user = nn.Linear(BAGS * width + STATE_WIDTH, hidden, bias=False)
        self.from_action = nn.Linear(ACTION_WIDTH, hidden, bias=False)
        self.heard = nn.Buffer(torch.ones(ACTION_WIDTH))
        if options.knowledge == "none":
            self.heard[:CROSSES].view(PROPERTIES, -1)[ATTRIBUTES:] = 0  # the entities' crosses
        self.centre = nn.Parameter(torch.zeros(title), requires_grad=False)
        self.sharpness = nn.Parameter(torch.tensor(0.5))
        self.likeness = nn.Parameter(torch.tensor(0.1))
        self.base = nn.Parameter(torch.tensor(0.0))
        self.slot_drops = nn.Parameter(torch.zeros(SLOTS - 1))

    def titles(self, cards: Batch) -> Tensor:
        """e(t): [n, title_width]. Ready-made vectors stay fixed, and tuning them is an embedding on top."""
        words, channels = self.embed(cards["word_tokens"]) * _GAIN, []
        if "words" in cards:
            words = words + self.to_word(cards["words"])
        if self.options.knowledge in ("both", "entity"):
            learned = self.to_entity(self.embed(cards["entity_tokens"]) * _GAIN)
            channels.append(learned + cards["entities"] if "entities" in cards else learned)
        if self.options.knowledge in ("both", "context"):
            nothing = (words[..., :1] * 0).expand(-1, -1, self.entity_width)
            channels.append(cards.get("contexts", nothing))
        return self.kcnn(words, channels, cards["present"])

    def items(self, cards: Batch, *, training: bool = False) -> Tensor:
        """[n, ...] e(t), then the candidate's half of G, and of H if there is one."""
        options, titles = self.options, self.titles(cards)
        extra: Tensor | float = 0.0
        if options.side_inputs:
            named, rest = cards["item_tokens"][:, :ATTRIBUTES], cards["item_tokens"][:, ATTRIBUTES:].T
            bag = self.embed(rest).sum(0) / (rest.clamp(max=1).float().sum(0) + 1).sqrt()[:, None]
            found = self.attributes(torch.cat([self.embed(named).flatten(1), bag], 1) * _GAIN)
            titles, extra = titles + found[:, : self.title_width], found[:, self.title_width :]
        if options.attention == "cosine" or options.output != "network":
            # Maxima of ReLUs share a large positive part, under which all titles would look alike.
            if training:
                self.centre.lerp_(titles.detach().mean(0), 1 / _CENTRE_OVER if self.centre.any() else 1.0)
            titles = normalize(titles - self.centre, dim=1, eps=1e-3)
        halves = [self.attend.candidate(titles)] if options.attention == "network" else []
        return torch.cat([titles, self.predict.candidate(titles) + extra, *halves], 1)

    def user(self, tokens: Tensor, bags: Tensor, state: Tensor) -> Tensor:
        """What G hears of the user and the context: [b, hidden]."""
        return self.from_user(torch.cat([(bags @ self.embed(tokens)).flatten(1) * _GAIN, state], 1))

    def action(self, action: Tensor) -> Tensor:
        """What G hears of each candidate's counters, freshness and crosses."""
        return action @ (self.from_action.weight * self.heard).T

    def weigh(self, candidates: Tensor, history: Tensor, cosines: Tensor, clicked: Tensor | None) -> Tensor:
        """s: [..., n, h]. Where `clicked` [b, h] masks a whole history, it is all zero."""
        if self.options.attention == "network":
            own = candidates[..., self.title_width + self.options.hidden :]
            logits = self.attend(own.unsqueeze(-2) + self.attend.other(history).unsqueeze(-3))
        else:
            logits = cosines * (self.sharpness * _PACE if self.options.attention == "cosine" else 0)
        if clicked is None:
            return logits.softmax(-1)
        return (logits + (clicked[:, None] - 1) * 1e4).softmax(-1) * clicked[:, None]

    def logits(
        self, candidates: Tensor, history: Tensor, sides: Tensor | None, clicked: Tensor | None = None
    ) -> Tensor:
        """[..., n], from rows of `items` for n candidates and h clicks, of one request or of a batch."""
        width, output = self.title_width, self.options.output
        history = history[..., :width]
        cosines = candidates[..., :width] @ history.transpose(-1, -2)
        weights, logits = self.weigh(candidates, history, cosines, clicked), self.base * _PACE
        if output != "network":
            logits = logits + (weights * cosines).sum(-1) * (self.likeness * _PACE)
        if output != "cosine":
            # G's first layer is linear in e(user) = Σ s·e(t), so it is applied before the sum.
            own = candidates[..., width : width + self.options.hidden]
            summed = own + weights @ self.predict.other(history)
            logits = logits + self.predict(summed if sides is None else summed + sides)
        return logits

    def forward(self, cards: Batch, lists: Batch, *, training: bool = False) -> Tensor:
        """The whole network. `lists` gives rows of `cards`."""
        items = self.items(cards, training=training)
        sides = None
        if "action" in lists:
            user = self.user(lists["tokens"], lists["bags"], lists["state"])
            sides = user[:, None] + self.action(lists["action"])
        return self.logits(items[lists["candidates"]], items[lists["history"]], sides, lists["clicked"])

    def slot_shift(self, slots: Tensor) -> Tensor:
        """What each slot adds to the logit that an item has in slot 0."""
        return torch.cat([self.slot_drops.new_zeros(1), self.slot_drops * _PACE])[slots.clamp(max=SLOTS - 1)]


class ItemGraph(nn.Module):
    def __init__(self, network: DknNetwork, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network.items(dict(zip(self.names, inputs, strict=True)))


class RequestGraph(nn.Module):
    def __init__(self, network: DknNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, history: Tensor, candidates: Tensor, *side: Tensor) -> Tensor:
        """`side` is empty, or what `encode_request` gives."""
        sides = self.network.user(*side[:-1]) + self.network.action(side[-1]) if side else None
        return self.network.logits(candidates, history, sides).sigmoid()
