"""DeepPage at serving time: its options, and the mapping of a proto-action to a page of real items."""

from random import Random
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from tidefeed.core.codec import Array
from tidefeed.core.settings import Share, Side
from tidefeed.features.cards import VECTOR
from tidefeed.features.deeppage import encode_records, encode_state, table_cards
from tidefeed.features.past import View
from tidefeed.features.profile import TRAIL_LENGTH
from tidefeed.features.sequences import card_arrays
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.bundle import Bundle, Feed, ItemCache, Session
from tidefeed.serving.exploration import Pool, draw_greedy
from tidefeed.serving.policy import ListOptions, Order, PaperOptions, Slate

_PAPER = {
    "critic": "page",
    "fill": "rows",
    "shortcuts": False,
    "align_by_reward": False,
    "noise": 0.1,
    "uniform_share": 0,
    "actor_rate": 1e-4,
    "weight_decay": 0,
}


class DeepPageOptions(PaperOptions, ListOptions):
    PAPER = _PAPER

    grid: tuple[Side, Side] = (5, 2)
    variant: Literal[
        "full",
        "no_embeddings",
        "items_only",
        "no_initial_gru",
        "no_cnn",
        "no_attention",
        "no_page_gru",
        "dense_decoder",
    ] = "full"
    critic: Literal["slots", "page"] = "slots"
    fill: Literal["attention", "rows"] = "attention"
    shortcuts: bool = True
    align_by_reward: bool = True
    imitate_only: bool = False
    noise: NonNegativeFloat = 0
    gamma: float = Field(0.95, ge=0, lt=1)
    future_weight: Share = 0.05
    tau: float = Field(0.01, gt=0, le=1)
    clicks: int = Field(10, ge=1, le=TRAIL_LENGTH)
    pages: int = Field(10, ge=1, le=50)
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 2
    actor_rate: PositiveFloat = 1e-3

    @property
    def slots(self) -> int:
        return self.grid[0] * self.grid[1]

    @property
    def view(self) -> View:
        return View(cards=True, clicks=self.clicks, pages=self.pages, episodic=True)

    def read(self, feed: Feed) -> Feed:
        """The inputs that this form of the network reads. Its graph refuses any other."""
        unread = {
            "tokens": not self.shortcuts,
            "records": self.critic == "page",
            **dict.fromkeys(("clicks", "click_counts"), self.variant == "no_initial_gru"),
        }
        return {name: array for name, array in feed.items() if not unread.get(name)}


def _wishes(values: Array, fill: list[int], order: Order) -> Array:
    """`values`, with each slot's own item first and the others' last, if they choose in the order `fill`."""
    wishes, count = values.copy(), values.shape[1]
    pool = Pool(count, order)
    for pick in pool.barred:
        wishes[:, pick] = -np.inf
    for slot in fill:
        if slot < order.k and slot not in order.pins:
            if len(pool.barred) == count:
                return values  # a cap leaves the page short. Its gap must be at the end, so rows go in turn.
            best = int(wishes[slot].argmax())
            for pick in (best, *pool.take(best)):
                wishes[:, pick] = -np.inf
            wishes[slot, best] = np.inf
    return wishes


def lay_out(values: Array, fill: list[int], order: Order, uniform: float, rng: Random) -> Slate:
    """Each slot takes its best free candidate by `values` [slots, n]. The slots choose in the order `fill`.

    A propensity is conditional on the slots before it in reading order. So the page is first planned, and
    then drawn in reading order, with each slot preferring its own planned item and avoiding the others'.
    """
    values = values[: order.k]
    if fill == sorted(fill) or (wishes := _wishes(values, fill, order)) is values:
        return draw_greedy(values, order, uniform, rng)
    slate = draw_greedy(wishes, order, uniform, rng)
    slate.scores = [values.item(slot, pick) for slot, pick in enumerate(slate.picks)]
    return slate


class DeepPagePolicy:
    def __init__(self, options: DeepPageOptions, bundle: Bundle) -> None:
        self._options = options
        self._fill: list[int] = bundle.facts["fill"]
        item, self._request = Session(bundle, "item"), Session(bundle, "request")
        self._items = ItemCache(
            bundle.graphs["item"].expected.shape[1], lambda cards: item(card_arrays(cards))
        )
        self._quiet = np.zeros((options.slots, VECTOR), np.float32)

    def warm(self, serials: Array, items: Array) -> None:
        self._items.put(serials, items)

    def values(self, snapshot: Snapshot, noise: Array | None = None) -> Array:
        """[slots, n] how well each candidate suits each slot."""
        past, serials = snapshot.past, snapshot.serials
        if serials is not None and len(past.cards):
            serials = None if past.serials is None else np.concatenate([past.serials, serials])
        table = self._items.get(serials, table_cards(snapshot))
        feed, rows = encode_state(snapshot, self._options.slots), max(1, len(past.cards))  # padding is row 0
        feed |= {
            "table": table[:rows],
            "leanings": feed["leanings"][..., :rows].copy(),  # ONNX Runtime is slower to copy a slice
            "candidates": table[len(past.cards) :, :VECTOR].copy(),
            "records": encode_records(snapshot),
        }
        return self._request(self._options.read(feed) | {"noise": self._quiet if noise is None else noise})

    def score(self, snapshot: Snapshot) -> Array:
        """Each candidate's value in the slot that chooses first."""
        return self.values(snapshot)[self._fill[0]]

    def choose(self, snapshot: Snapshot, order: Order, rng: Random) -> Slate:
        options, noise = self._options, None
        if options.noise:
            normal = np.random.default_rng(rng.getrandbits(64)).standard_normal(self._quiet.shape, np.float32)
            noise = options.noise * normal
        slate = lay_out(self.values(snapshot, noise), self._fill, order, options.uniform_share, rng)
        if options.noise:  # the chance that a noisy slot ends nearest to an item has no closed form
            slate.propensities = [1.0 if slot in order.pins else None for slot in range(len(slate.picks))]
        # No explorer has a share, but credits reach the trainer only from a page that was shown as served.
        # They tell it which pages are the actor's own, where a fallback has propensities and noise has none.
        slate.credits = [0.0] * len(slate.picks)
        return slate
