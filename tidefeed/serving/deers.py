"""DEERS at serving time: its options, and ranking by Q."""

from random import Random
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tidefeed.core.codec import Array
from tidefeed.features.cards import VECTOR
from tidefeed.features.deers import Inputs, encode
from tidefeed.features.past import View
from tidefeed.features.profile import TRAIL_LENGTH
from tidefeed.features.sequences import card_arrays
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.bundle import Bundle, Feed, ItemCache, Session
from tidefeed.serving.exploration import draw_greedy
from tidefeed.serving.policy import ListOptions, Order, PaperOptions, Slate

_VARIANTS = {"DEERS-r": {"alpha": 0}}
_PAPER = {
    "weight_decay": 0,
    "learning_rate": 1e-3,
    "widths": (128, 64, 32, 32),
    "side_inputs": False,
    "stepwise": True,
    "pairwise": "printed",
}


class DeersOptions(PaperOptions, ListOptions):
    PAPER = _PAPER
    VARIANTS = _VARIANTS

    variant: Literal["DEERS", "DEERS-p", "DEERS-f", "DEERS-t", "DEERS-r"] = "DEERS"
    gamma: float = Field(0.95, ge=0, lt=1)
    alpha: NonNegativeFloat = 0.1
    margin: PositiveFloat = 1
    pairwise: Literal["hinge", "printed"] = "hinge"
    length: int = Field(10, ge=1, le=TRAIL_LENGTH)
    side_inputs: bool = True
    stepwise: bool = False
    prioritised: bool = True
    correction_steps: PositiveInt = 10_000
    widths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt] = (48, 32, 16, 32)
    learning_rate: PositiveFloat = 1.5e-3
    weight_decay: NonNegativeFloat = 0.5

    @property
    def view(self) -> View:
        skips = 0 if self.variant == "DEERS-p" else self.length
        return View(cards=True, clicks=self.length, skips=skips, episodic=True, competitors=self.alpha > 0)


def request_feed(inputs: Inputs, items: Array) -> Feed:
    """The request graph's inputs, given the item graph's results for `inputs.cards`."""
    return {
        "items": items[: inputs.count],
        "history": items[inputs.rows[..., None], :VECTOR],  # [STREAMS, t, 1, VECTOR]
        "lengths": inputs.lengths[:, None],
        "recency": inputs.recency[:, None],
        "tokens": inputs.tokens[:, None],
        "standing": inputs.standing,
        "matches": inputs.matches,
    }


class DeersPolicy:
    def __init__(self, options: DeersOptions, bundle: Bundle) -> None:
        self._options = options
        item, self._request = Session(bundle, "item"), Session(bundle, "request")
        self._length, self._read = bundle.facts["length"], list(bundle.graphs["request"].probe)
        width = bundle.graphs["item"].expected.shape[1]
        self._items = ItemCache(width, lambda cards: item(card_arrays(cards)))

    def warm(self, serials: Array, items: Array) -> None:
        self._items.put(serials, items)

    def score(self, snapshot: Snapshot) -> Array:
        inputs, serials, past = encode(snapshot, self._length), snapshot.serials, snapshot.past
        if serials is not None and len(past.cards):
            serials = None if past.serials is None else np.concatenate([serials, past.serials])
        feed = request_feed(inputs, self._items.get(serials, inputs.cards))
        return self._request({name: feed[name] for name in self._read})

    def choose(self, snapshot: Snapshot, order: Order, rng: Random) -> Slate:
        return draw_greedy(self.score(snapshot), order, self._options.uniform_share, rng)
