"""DEAR at serving time: its options, and the choice of an ad and a slot, or of no ad."""

from random import Random
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from tidefeed.core.codec import Array
from tidefeed.core.settings import Share
from tidefeed.features.dear import encode_request, item_arrays, location
from tidefeed.features.past import View
from tidefeed.features.profile import TRAIL_LENGTH
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.bundle import Bundle, Feed, ItemCache, Session
from tidefeed.serving.policy import PaperOptions, Placement

Variant = Literal["DEAR", "DEAR-1", "DEAR-2", "DEAR-3", "DEAR-4", "DEAR-5", "DEAR-6"]
_VARIANTS = {"DEAR-1": {"gamma": 0}}
_PAPER = {
    "factored": False,
    "alpha": 1,
    "length": 6,
    "browsed": 20,
    "ads_browsed": 20,
    "item_width": 60,
    "history_width": 64,
    "context_width": 13,
    "list_width": 360,
    "widths": (128, 64),
    "learning_rate": 1e-3,
    "warmup_lists": 0,
}


class DearOptions(PaperOptions):
    PAPER = _PAPER
    VARIANTS = _VARIANTS

    variant: Variant = "DEAR"
    alpha: NonNegativeFloat | None = None  # in the unit of income; by default the mean income of an ad
    leave_reward: float = Field(-1, le=1)
    gamma: float = Field(0.95, ge=0, lt=1)
    epsilon: Share = 0.1
    warmup_lists: NonNegativeInt = 1000
    factored: bool = True
    length: int = Field(10, ge=1, le=100)
    browsed: int = Field(10, ge=1, le=TRAIL_LENGTH)
    ads_browsed: int = Field(5, ge=1, le=TRAIL_LENGTH)
    item_width: PositiveInt = 16
    history_width: PositiveInt = 16
    context_width: PositiveInt = 16
    list_width: PositiveInt = 16
    widths: tuple[PositiveInt, PositiveInt] = (32, 32)
    learning_rate: PositiveFloat = 1e-2

    @property
    def view(self) -> View:
        return View(cards=True, browsed=self.browsed, ads=self.ads_browsed, episodic=True)

    def read(self, feed: Feed) -> Feed:
        """The inputs that this form of the network reads. Its graph refuses any other."""
        return feed if self.factored else {name: feed[name] for name in feed if name != "beside"}


def draw_ad(
    no_ad: float, values: Array, variant: Variant, epsilon: float, rng: Random
) -> tuple[tuple[int, int] | None, float]:
    """A cell of `values` [ads, slots] or None for no ad, and the probability of drawing that.

    With probability ε it is no ad half the time, and otherwise any cell. Else it is the best of no ad and all
    cells, or in DEAR-5 one ad's and in DEAR-6 one slot's, drawn by lot. A tie goes to no ad.
    """
    ads, slots = values.shape
    if variant == "DEAR-5":
        best = list(enumerate(values.argmax(1).tolist()))
    elif variant == "DEAR-6":
        best = list(zip(values.argmax(0).tolist(), range(slots), strict=True))
    else:
        best = [divmod(int(values.argmax()), slots)]
    greedy = [cell if values[cell] > no_ad else None for cell in best]
    if rng.random() >= epsilon:
        drawn = rng.choice(greedy)
    else:
        drawn = None if rng.random() < 0.5 else (rng.randrange(ads), rng.randrange(slots))
    explored = 0.5 / (values.size if drawn else 1)
    return drawn, epsilon * explored + (1 - epsilon) * greedy.count(drawn) / len(greedy)


class DearPolicy:
    def __init__(self, options: DearOptions, bundle: Bundle) -> None:
        self._options = options
        item, self._request = Session(bundle, "item"), Session(bundle, "request")
        self._padding = np.zeros_like(bundle.graphs["item"].expected[:1])
        self._items = ItemCache(self._padding.size, lambda cards: item(item_arrays(cards)))
        warmup = options.warmup_lists
        self.epsilon = max(options.epsilon, 1 - bundle.facts["lists"] / warmup if warmup else 0)

    def warm(self, serials: Array, items: Array) -> None:
        self._items.put(serials, items)

    def values(self, snapshot: Snapshot) -> Array:
        """Q, in the unit of income: [1 + ads, L + 2]. Only [0, 0], for no ad, and [1:, 1:] are trained."""
        past = snapshot.past
        earlier = [self._items.get(past.serials, past.cards)] if len(past.cards) else []
        items = np.concatenate([self._padding, *earlier, self._items.get(snapshot.serials, snapshot.cards())])
        feed = self._options.read(encode_request(snapshot, self._options.length))
        return self._request(feed | {"items": items})

    def place(self, snapshot: Snapshot, first: int, rng: Random) -> Placement:
        options, table = self._options, self.values(snapshot)
        start, end = location(first, options.length), location(snapshot.listed, options.length)
        no_ad, values = float(table[0, 0]), table[1:, start : end + 1]
        cell, propensity = draw_ad(no_ad, values, options.variant, self.epsilon, rng)
        if cell is None:
            return Placement(None, 0, no_ad, propensity)
        return Placement(snapshot.listed + cell[0], first + cell[1], float(values[cell]), propensity)
