"""For each model, the simulated world in which its idea can matter, and the simple rules to compare it with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tidefeed.lab.worlds.adfeed import AdFeed
from tidefeed.lab.worlds.newsroom import Newsroom
from tidefeed.lab.worlds.readers import Readers
from tidefeed.lab.worlds.shop import Shop
from tidefeed.lab.worlds.storefront import Storefront
from tidefeed.lab.worlds.visitors import Tally, World

_RULES = ("trending", "random")


@dataclass(frozen=True)
class Stage:
    people: str
    world: Callable[..., World]  # (seed, start, surface=...)
    surfaces: dict[str, dict[str, Any]]  # settings by name; the model's first
    by_click_rate: bool = False  # or else by reward for each list

    def measure(self, tally: Tally) -> float:
        return (
            tally.clicks / max(1, tally.shown)
            if self.by_click_rate
            else tally.reward / max(1, tally.requests)
        )


def _lists(model: str, **settings: Any) -> dict[str, dict[str, Any]]:
    return {name: {"model": name, **settings} for name in (model, *_RULES)}


STAGES = {
    "drn": Stage("news readers", partial(Readers, readers=1000, candidates=100, k=5), _lists("drn"), True),
    "deers": Stage("shoppers", Shop, _lists("deers")),
    "dkn": Stage("news readers", Newsroom, _lists("dkn"), True),
    "deeppage": Stage("shoppers", Storefront, _lists("deeppage", grid=(5, 2))),
    "dear": Stage(
        "feed readers",
        AdFeed,
        {ads: {"model": "trending", "ads": ads} for ads in ("dear", "best_paying", "random")},
    ),
}
