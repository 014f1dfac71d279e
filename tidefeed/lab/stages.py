"""For each model, the simulated world in which its idea can matter, and simple rules to compare it with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tidefeed.lab.worlds.adfeed import AdFeed
from tidefeed.lab.worlds.newsroom import Newsroom
from tidefeed.lab.worlds.readers import Readers
from tidefeed.lab.worlds.shop import Shop
from tidefeed.lab.worlds.storefront import GRID, Storefront
from tidefeed.lab.worlds.visitors import Tally, World

_RULES = ("trending", "random")


@dataclass(frozen=True)
class Stage:
    people: str
    world: Callable[..., World]  # (seed, start, surface=...)
    surfaces: dict[str, dict[str, Any]]  # settings by name; the model's first
    by_click_rate: bool = False  # or else by reward
    by_visit: bool = False  # a mean over lists would miss those that a lost reader never asks for

    @property
    def label(self) -> str:
        return "click rate" if self.by_click_rate else f"reward a {'visit' if self.by_visit else 'list'}"

    def measure(self, tally: Tally) -> float:
        if self.by_click_rate:
            return tally.clicks / max(1, tally.shown)
        return tally.reward / max(1, tally.visits if self.by_visit else tally.requests)


def _lists(model: str, **settings: Any) -> dict[str, dict[str, Any]]:
    return {name: {"model": name, **settings} for name in (model, *_RULES)}


STAGES = {
    "drn": Stage("news readers", partial(Readers, readers=1000, candidates=100, k=5), _lists("drn"), True),
    "deers": Stage("shoppers", Shop, _lists("deers")),
    "dkn": Stage("news readers", Newsroom, _lists("dkn"), True),
    "deeppage": Stage("shoppers", Storefront, _lists("deeppage", grid=GRID)),
    "dear": Stage(
        "feed readers",
        AdFeed,
        {ads: {"model": "trending", "ads": ads} for ads in ("dear", "best_paying", "random")},
        by_visit=True,
    ),
}
