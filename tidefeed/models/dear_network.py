"""DEAR's network: s = [GRU(browsed); GRU(ads browsed); context; list], and Q(s, ad)[j] = V(s) + A(s, ad)[j].

In the paper's form it has one head, which is Q. By default it has a head for each part of Q's equation, and
`Ledger.q` puts them together.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus

from tidefeed.features.cards import VECTOR
from tidefeed.features.dear import CROSS_WIDTH, MOOD_WIDTH, WINDOWS
from tidefeed.features.tokens import PROPERTIES, VOCABULARY
from tidefeed.models.dear_ledger import HEADS, PAID, STAY, Ledger
from tidefeed.models.recurrent import MaskedGru
from tidefeed.serving.dear import DearOptions

_TASTE = 8  # a token's row is its own effect on each head, and then this many factors
_ROW = HEADS + _TASTE
_GAIN = 3.0
_PRICE = 3  # the income from a click, its log against the typical one, and whether it is a guess
_FACTS = CROSS_WIDTH + WINDOWS + _PRICE - 1
_PRIOR_CLICKS = 3  # an ad's own record counts for half once it should have had this many
_PACES = (1.0, 0.3, 1.0, 0.3)  # of each head. Worth and the future differ little between ads, and are noisy.


def anchor(value: Tensor, idle: Tensor, advantage: Tensor) -> Tensor:
    """V(s) + A(s, ad)[j] − A(s, no ad)[0], so that V is the value of showing no ad.

    Subtracting A's mean, as is usual, would give every ad the same mean Q.
    """
    return value + advantage - idle


class Output(nn.Linear):
    """A last layer. It starts at 0, so that all ads are alike until there is evidence."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)
        nn.init.zeros_(self.weight)


def _tail(widths: tuple[int, int], outputs: int) -> nn.Module:
    return nn.Sequential(nn.ReLU(), nn.Linear(*widths), nn.ReLU(), Output(widths[1], outputs))


def _location_basis(length: int, *, smooth: bool) -> Tensor:
    """[shapes, L + 2]. Smooth shapes let an ad that was tried in one slot teach the others."""
    if not smooth:
        return torch.eye(length + 2)
    slots = torch.arange(length + 1.0)
    shapes = torch.stack([torch.ones(length + 1), (-slots / 1.5).exp() - 0.25, (-slots / 5).exp() - 0.6])
    return torch.cat([pad(shapes, (1, 0)), 0.3 * torch.eye(length + 2)])


class DenseHistory(nn.Module):
    """DEAR-2's two dense layers in place of a GRU, over the latest entries, newest first."""

    def __init__(self, inputs: int, width: int, steps: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(steps * inputs, width), nn.ReLU(), nn.Linear(width, width), nn.Tanh()
        )
        self.back = nn.Buffer(torch.arange(steps)[:, None])

    def forward(self, steps: Tensor, lengths: Tensor, _start: Tensor) -> Tensor:
        padded = torch.cat([torch.zeros_like(steps[:1]), steps])
        places = (lengths - self.back).clamp(min=0)[:, :, None].expand(-1, -1, steps.shape[2])
        return self.layers(padded.gather(0, places).transpose(0, 1).flatten(1))


class Shortcuts(nn.Module):
    """Linear paths past the towers. A few hundred clicks can fit these, and the towers add the rest later."""

    def __init__(self) -> None:
        super().__init__()
        self.from_mood = Output(MOOD_WIDTH, HEADS)
        self.by_ad, self.by_mood = Output(_FACTS, HEADS), Output(MOOD_WIDTH, HEADS)
        self.by_shape = nn.Parameter(torch.zeros(HEADS, 3))
        self.by_neighbour = nn.Parameter(torch.zeros(HEADS, 1))
        record, tastes = torch.zeros(_FACTS, HEADS), torch.zeros(_ROW, HEADS)
        record[:WINDOWS, PAID] = 0.7 / WINDOWS
        tastes[HEADS:-2, PAID] = tastes[-2:, STAY] = 1
        self.record, self.tastes = nn.Buffer(record), nn.Buffer(tastes)
        self.harmful = nn.Buffer(torch.eye(HEADS)[:, [STAY]])

    def value(self, user: Tensor, mood: Tensor) -> Tensor:
        return user[:, :HEADS] + self.from_mood(mood)

    def advantage(
        self, user: Tensor, mood: Tensor, ad: Tensor, facts: Tensor, beside: Tensor, basis: Tensor
    ) -> Tensor:
        """[n, HEADS, L + 2], 0 at location 0.

        The effect on staying is a harm, whose causes compound: a quiet ad may then go first, where a loud
        one may not, and noise cannot make an ad look as if it kept readers. Only the towers can say so.
        """
        own = ad[:, :HEADS] + (user * ad) @ self.tastes + self.by_mood(mood)
        own = own + facts @ (self.by_ad.weight.T + self.record)
        sums = own[:, :, None] + (self.by_shape * _GAIN) @ basis[:3] + self.by_neighbour * beside[:, None]
        return (sums - self.harmful * (sums + softplus(2 * sums - 1))) * basis[0]


class DearNetwork(nn.Module):
    def __init__(self, options: DearOptions) -> None:
        super().__init__()
        width, history, hidden = options.item_width, options.history_width, options.widths[0]
        self.heads = heads = HEADS if options.factored else 1
        self.ledger, self._history = Ledger(options), history
        self.embed = nn.Embedding(VOCABULARY, _ROW, padding_idx=0)
        with torch.no_grad():
            self.embed.weight *= torch.tensor([0.0] * HEADS + [0.03] * _TASTE)
        self.from_card = nn.Linear((PROPERTIES + 1) * _ROW + VECTOR, width, bias=False)
        self.browsed, self.ads_browsed = (
            DenseHistory(width, history, steps) if options.variant == "DEAR-2" else MaskedGru(width, history)
            for steps in (options.browsed, options.ads_browsed)
        )
        self.context = nn.Linear(_ROW + MOOD_WIDTH, options.context_width)
        self.listed = nn.Linear(options.length * width, options.list_width)
        self.from_facts = nn.Linear(_FACTS, width)  # its bias keeps a real ad from being all zeros
        state = 2 * history + options.context_width + options.list_width
        self.value = None
        if options.variant != "DEAR-4":
            self.value = nn.Sequential(nn.Linear(state, hidden), _tail(options.widths, heads))
        self.from_state, self.from_ad = nn.Linear(state, hidden), nn.Linear(width, hidden, bias=False)
        self.basis = nn.Buffer(_location_basis(options.length, smooth=options.factored))
        self.from_location = None
        if options.variant == "DEAR-3":  # row j is what a one-hot location adds to the first layer
            self.from_location = nn.Parameter(torch.randn(options.length + 2, hidden) * hidden**-0.5)
        self.advantage = _tail(
            options.widths, heads * (1 if options.variant == "DEAR-3" else len(self.basis))
        )
        self.shortcuts = Shortcuts() if options.factored else None
        self.paces = nn.Buffer(torch.tensor(_PACES[:heads])[:, None])

    def _bag(self, rows: Tensor, tokens: Tensor) -> Tensor:
        return rows.sum(0) / tokens.clamp(max=1).float().sum(0).clamp(min=1).sqrt()[:, None]

    def items(self, item_tokens: Tensor, item_vectors: Tensor, item_values: Tensor) -> Tensor:
        """[n, _PRICE + _ROW + width]: what a click is worth, the tokens' rows summed, and the vector."""
        tokens = item_tokens.T
        rows = self.embed(tokens) * _GAIN  # [t, n, _ROW]
        named, bag = rows[:PROPERTIES], self._bag(rows[PROPERTIES:], tokens[PROPERTIES:])
        vectors = self.from_card(torch.cat([named.transpose(0, 1).flatten(1), bag, item_vectors], 1))
        unknown, typical = 1 - item_values.sign(), self.ledger.typical
        worth = item_values + unknown * typical
        return torch.cat(
            [worth, (worth / typical).log().clamp(-3, 3) / 2, unknown, named.sum(0) + bag, vectors], 1
        )

    def state(self, vectors: Tensor, user: Tensor, feed: Mapping[str, Tensor]) -> Tensor:
        start = torch.zeros(len(user), self._history, device=user.device)  # a constant in the request graph
        parts = [
            self.browsed(vectors[feed["browsed"]], feed["browsed_count"], start),
            self.ads_browsed(vectors[feed["ads_browsed"]], feed["ads_count"], start),
            self.context(torch.cat([user, feed["mood"]], 1)),
            self.listed(vectors[feed["in_list"]].flatten(1)).tanh(),
        ]
        return torch.cat(parts, 1)

    def _advantages(self, first_layer: Tensor) -> Tensor:
        """[m, hidden] → [m, heads, L + 2]"""
        if self.from_location is not None:
            return self.advantage(first_layer[:, None] + self.from_location).transpose(1, 2)
        return self.advantage(first_layer).reshape(-1, self.heads, self.basis.shape[0]) @ self.basis

    def outputs(self, items: Tensor, feed: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """For b states and n ads: heads [b + n, heads, L + 2], and the income from a click [b + n, 1].

        The first b rows are for the zero ad. `feed["owner"]` gives each row's state.
        """
        count, vectors = len(feed["mood"]), items[:, _PRICE + _ROW :]

        def spread(states: Tensor, first: int = 0) -> Tensor:
            """A row for each of the output's, from `first` on. A lone state is left to broadcast."""
            return states if count == 1 else states[feed["owner"][first:]]

        def after_no_ad(ads: Tensor, *shape: int) -> Tensor:
            return torch.cat([torch.zeros(count, *shape, device=ads.device), ads])

        user = self._bag(self.embed(feed["tokens"]), feed["tokens"]) * _GAIN
        state = self.state(vectors, user, feed)
        worth, price, rows, ads = items[feed["ads"]].split([1, _PRICE - 1, _ROW, self.from_ad.in_features], 1)
        clicks, shown = feed["counts"].split(WINDOWS, 1)
        record = ((clicks + _PRIOR_CLICKS) / (shown * self.ledger.rate + _PRIOR_CLICKS)).log()
        facts = torch.cat([record, price, feed["crosses"]], 1)
        from_ad = after_no_ad(self.from_ad(ads + self.from_facts(facts)), self.from_ad.out_features)
        heads = self._advantages(spread(self.from_state(state)) + from_ad)
        if self.value is not None:
            heads = anchor(spread(self.value(state))[..., None], spread(heads[:count, :, :1]), heads)
        if self.shortcuts is not None:
            idle = spread(self.shortcuts.value(user, feed["mood"]))[..., None]
            gains = self.shortcuts.advantage(
                spread(user, count), spread(feed["mood"], count), rows, facts, feed["beside"], self.basis
            )
            heads = (heads + idle + after_no_ad(gains, HEADS, len(self.basis[0]))) * self.paces
        return heads, after_no_ad(worth, 1)

    def forward(self, batch: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        items = self.items(batch["item_tokens"], batch["item_vectors"], batch["item_values"])
        return self.outputs(pad(items, (0, 0, 1, 0)), batch)


class ItemGraph(nn.Module):
    def __init__(self, network: DearNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, item_tokens: Tensor, item_vectors: Tensor, item_values: Tensor) -> Tensor:
        return self.network.items(item_tokens, item_vectors, item_values)


class RequestGraph(nn.Module):
    def __init__(self, network: DearNetwork, names: list[str]) -> None:
        super().__init__()
        self.network, self._names = network, names

    def forward(self, *inputs: Tensor) -> Tensor:
        feed, ledger = dict(zip(self._names, inputs, strict=True)), self.network.ledger
        return ledger.q(*self.network.outputs(feed["items"], feed)) * ledger.scale
