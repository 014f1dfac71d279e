"""What goes around an ad model: its candidates, its place in the answer, and two simple rules."""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from tidefeed.core.codec import Array
from tidefeed.core.events import Request
from tidefeed.core.records import AdDecision
from tidefeed.core.settings import ads_name
from tidefeed.features.cards import read_card
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.past import View
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import MAX_TAUGHT, Snapshot
from tidefeed.serving.ad_caps import AdCaps
from tidefeed.serving.filters import allowed
from tidefeed.serving.policy import Options, Order, Placement, Slate
from tidefeed.serving.registry import Surface

CATALOGUE_ADS = 10
_FIRST_LOOK = 40  # ads of a large catalogue that are tried before all of them are
_NO_AD = Placement(None, 0, 0.0, 1.0)
log = logging.getLogger(__name__)


class AdOptions(Options):
    slot: NonNegativeInt = 2  # for `best_paying`

    @property
    def view(self) -> View:
        return View(cards=True)


class RandomAd:
    """Any ad in any slot. It also stands in while an ad model has no version, with no ad half the time."""

    def __init__(self, options: Options | None = None, share: float = 1.0) -> None:
        self._share = share

    def place(self, snapshot: Snapshot, first: int, rng: Random) -> Placement:
        if rng.random() >= self._share:
            return Placement(None, 0, 0.0, 1 - self._share)
        ads, slots = range(snapshot.listed, len(snapshot.ages)), range(first, snapshot.listed + 1)
        return Placement(rng.choice(ads), rng.choice(slots), 0.0, self._share / len(ads) / len(slots))


class BestPaying:
    def __init__(self, options: AdOptions) -> None:
        self._slot = options.slot

    def place(self, snapshot: Snapshot, first: int, rng: Random) -> Placement:
        values = [read_card(card).ad_value or 0.0 for card in snapshot.cards()[snapshot.listed :]]
        best = max(values)
        return Placement(
            snapshot.listed + values.index(best), min(max(self._slot, first), snapshot.listed), best, 1.0
        )


@dataclass(slots=True)
class Organic:
    """A ranked list, into whose `slate` and `items` an ad may go."""

    rows: Array
    order: Order
    slate: Slate
    items: list[str]


class AdDesk:
    def __init__(
        self,
        catalogue: Catalogue,
        rng: Random,
        policies: Mapping[str, tuple[Any, int]],
        observe: Callable[[Request, str, Profile, Array, float], Snapshot],
    ) -> None:
        self._catalogue, self._rng, self._policies, self._observe = catalogue, rng, policies, observe
        self._stand_in = RandomAd(share=0.5)
        self._stock, self._changes = np.zeros(0, np.intp), -1
        self.caps = AdCaps()

    def add(
        self, request: Request, surface: Surface, profile: Profile, at: float, organic: Organic
    ) -> AdDecision:
        """Puts the ad, if one is chosen, into the list. It goes after the last pin, which it would move."""
        name, listed = ads_name(surface.name), organic.rows[: MAX_TAUGHT - 1]
        user = "" if profile.forgotten else request.user_id or ""
        first = min(max(organic.order.pins, default=-1) + 1, len(organic.rows))
        worn, rows = self.caps.worn(request, user, profile, surface.settings), listed
        if worn is not None and first <= len(listed):
            rows = np.concatenate([listed, self._candidates(request, worn, organic.rows)])
        snapshot = self._observe(request, name, profile, rows, at)
        snapshot.listed = len(listed)
        placed = self._place(name, snapshot, first) if len(rows) > len(listed) else _NO_AD
        packed = snapshot.pack() if profile.as_of <= at else None
        decision, ad = AdDecision(None, placed.pick, 0.0, placed.propensity, packed), ""
        if placed.pick is not None:
            ad, slate = self._catalogue.ids[rows[placed.pick]], organic.slate
            decision.slot, decision.value = (
                placed.slot,
                read_card(snapshot.cards()[placed.pick]).ad_value or 0.0,
            )
            organic.items.insert(placed.slot, ad)
            slate.scores.insert(placed.slot, placed.score)
            slate.propensities.insert(placed.slot, placed.propensity)
            if slate.credits:
                slate.credits.insert(placed.slot, None)
        if user:
            self.caps.remember(user, ad, request.ts)
        return decision

    def _candidates(self, request: Request, worn: list[str], organic: Array) -> Array:
        catalogue = self._catalogue
        barred = {*catalogue.rows(worn).tolist(), *organic.tolist()}

        def free(rows: Array) -> list[int]:
            kept = rows[allowed(catalogue, rows, request, ads=True)]
            return [row for row in kept.tolist() if row not in barred]

        if request.ads is not None:
            return np.array(free(catalogue.rows(request.ads)), np.intp)
        if self._changes != catalogue.changes:
            self._stock, self._changes = np.sort(np.fromiter(catalogue.ad_rows, np.intp)), catalogue.changes
        stock, found = self._stock, []
        if len(stock) > _FIRST_LOOK:
            found = free(stock.take(self._rng.sample(range(len(stock)), _FIRST_LOOK)))
        if len(found) < CATALOGUE_ADS:
            found = free(stock)
        return np.array(self._rng.sample(found, min(len(found), CATALOGUE_ADS)), np.intp)

    def _place(self, name: str, snapshot: Snapshot, first: int) -> Placement:
        policy, version = self._policies.get(name, (self._stand_in, 0))
        try:
            placed: Placement = policy.place(snapshot, first, self._rng)
            if not math.isfinite(placed.score):
                raise FloatingPointError("a score is not finite")
        except Exception:  # the list is good without an ad
            log.exception("version %d of %s failed on a request", version, name)
            return _NO_AD
        return placed
