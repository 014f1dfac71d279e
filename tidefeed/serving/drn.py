"""DRN at serving time: its options, and ranking with the current and the explore network."""

from random import Random
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tidefeed.core.codec import Array
from tidefeed.core.settings import Share
from tidefeed.features.drn import encode_request, pad_tokens
from tidefeed.features.sampling import in_sample
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.bundle import Bundle, Feed, ItemCache, Session
from tidefeed.serving.exploration import draw_greedy, draw_interleaved
from tidefeed.serving.policy import ListOptions, Order, PaperOptions, Slate

_VARIANTS: dict[str, dict[str, Any]] = {
    "DN": {"gamma": 0, "beta": 0, "duel_share": 0},
    "DDQN": {"beta": 0, "duel_share": 0},
    "DDQN+U": {"duel_share": 0},
    "DDQN+U+EG": {"duel_share": 0, "uniform_share": 0.1},
    "DDQN+U+DBGD": {},
}
_PAPER = {
    "gamma": 0.4,
    "widths": (256, 128),
    "duel_share": 1,
    "uniform_share": 0,
    "major_period_s": 3600,
    "real_next": False,
    "click_head": False,
    "return_reward": 0,
}


class DrnOptions(PaperOptions, ListOptions):
    PAPER = _PAPER
    VARIANTS = _VARIANTS

    variant: Literal["DN", "DDQN", "DDQN+U", "DDQN+U+EG", "DDQN+U+DBGD"] = "DDQN+U+DBGD"
    gamma: float = Field(0.2, ge=0, lt=1)
    beta: NonNegativeFloat = 0.05
    return_reward: NonNegativeFloat = 8
    alpha: NonNegativeFloat = 0.1
    eta: NonNegativeFloat = 0.05
    duel_share: Share = 0.1
    shared_credit: bool = False
    minor_period_s: NonNegativeFloat = 1800
    major_period_s: NonNegativeFloat = 0
    major_steps: PositiveInt = 100
    real_next: bool = True
    click_head: bool = True
    widths: tuple[PositiveInt, PositiveInt] = (64, 32)
    learning_rate: PositiveFloat = 1e-3


class _Network:
    def __init__(self, bundle: Bundle, name: str) -> None:
        item, self._request = Session(bundle, f"{name}.item"), Session(bundle, f"{name}.request")
        width = bundle.graphs[f"{name}.item"].expected.shape[1]
        self.items = ItemCache(width, lambda tokens: item({"item_tokens": pad_tokens(tokens)}))

    def score(self, snapshot: Snapshot, feed: Feed) -> Array:
        return self._request(feed | {"items": self.items.get(snapshot.serials, snapshot.item_tokens)})[0]


class DrnPolicy:
    def __init__(self, options: DrnOptions, bundle: Bundle) -> None:
        self._options = options
        self._duel = bundle.facts["duel"]
        self._main = _Network(bundle, "main")
        self._explorer = _Network(bundle, "explorer") if "explorer.item" in bundle.graphs else None

    def warm(self, serials: Array, items: Array) -> None:
        for network in filter(None, (self._main, self._explorer)):
            network.items.put(serials, items)

    def score(self, snapshot: Snapshot) -> Array:
        return self._main.score(snapshot, encode_request(snapshot))

    def choose(self, snapshot: Snapshot, order: Order, rng: Random) -> Slate:
        options, feed = self._options, encode_request(snapshot)
        scores = self._main.score(snapshot, feed)
        # The reader decides who duels, not a coin: the propensity would otherwise need both networks always.
        if self._explorer is None or not in_sample(f"duel {self._duel}", order.reader, options.duel_share):
            return draw_greedy(scores, order, options.uniform_share, rng)
        explored = self._explorer.score(snapshot, feed)
        slate = draw_interleaved(
            scores, explored, order, options.uniform_share, rng, shared_credit=options.shared_credit
        )
        slate.duel = self._duel
        return slate
