"""DKN at serving time: its options, and attention over cached title vectors."""

from pathlib import Path
from random import Random
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from tidefeed.core.codec import Array
from tidefeed.features.dkn import TitleReader, title_reader
from tidefeed.features.drn import encode_request
from tidefeed.features.past import View
from tidefeed.features.profile import TRAIL_LENGTH
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.bundle import Bundle, ItemCache, Session
from tidefeed.serving.exploration import draw_greedy
from tidefeed.serving.policy import ListOptions, Order, PaperOptions, Slate

Size = Annotated[int, Field(ge=1, le=1024)]
_PAPER = {
    "width": 100,
    "windows": (1, 2, 3, 4),
    "filters": 100,
    "hidden": 128,
    "title_words": 10,
    "attention": "network",
    "output": "network",
    "side_inputs": False,
    "uniform_share": 0,
    "learning_rate": 1e-3,
}


class DknOptions(PaperOptions, ListOptions):
    PAPER = _PAPER

    graph: Path | None = None  # only the trainer opens it
    knowledge: Literal["both", "entity", "context", "none"] = "both"
    transform: Literal["tanh", "linear", "none"] = "tanh"
    attention: Literal["cosine", "network", "mean"] = "cosine"
    output: Literal["both", "network", "cosine"] = "both"
    side_inputs: bool = True
    width: Size = 16
    windows: tuple[Annotated[int, Field(ge=1, le=10)], ...] = Field((1, 2), min_length=1, max_length=10)
    filters: Size = 32
    hidden: Size = 32
    title_words: int = Field(32, ge=1, le=200)
    history: int = Field(30, ge=1, le=TRAIL_LENGTH)
    learning_rate: PositiveFloat = 2e-3

    @property
    def view(self) -> View:
        return View(cards=True, clicks=self.history)

    def reader(self, knowledge: bytes) -> TitleReader:
        return title_reader(knowledge, self.title_words, max(self.windows), linking=self.knowledge != "none")


class DknPolicy:
    def __init__(self, options: DknOptions, bundle: Bundle) -> None:
        # The bundle's own options say how to feed it: the settings may have changed since it was trained.
        trained = DknOptions(**bundle.facts["options"])
        self._uniform, reader = options.uniform_share, trained.reader(bundle.facts["knowledge"])
        item, self._request = Session(bundle, "item"), Session(bundle, "request")
        fed, self._sided = list(bundle.graphs["item"].probe), "action" in bundle.graphs["request"].probe

        def encode(cards: Array) -> Array:
            arrays = reader.arrays(cards)
            return item({name: arrays[name] for name in fed})

        # A row of zeros gives e(user) = 0, and ONNX Runtime needs an axis that is not empty.
        self._none = np.zeros_like(bundle.graphs["item"].expected[:1])
        self._titles = ItemCache(self._none.shape[1], encode)

    def warm(self, serials: Array, items: Array) -> None:
        self._titles.put(serials, items)

    def score(self, snapshot: Snapshot) -> Array:
        past, titles = snapshot.past, self._titles
        # The view asks for clicks alone, so they are the whole past.
        history = titles.get(past.serials, past.cards) if len(past.cards) else self._none
        feed = {"history": history, "candidates": titles.get(snapshot.serials, snapshot.cards())}
        return self._request(feed | encode_request(snapshot) if self._sided else feed)

    def choose(self, snapshot: Snapshot, order: Order, rng: Random) -> Slate:
        return draw_greedy(self.score(snapshot), order, self._uniform, rng)
