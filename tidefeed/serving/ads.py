"""What goes around an ad model: its candidates, the caps on load and frequency, and two simple rules."""

from collections import Counter, OrderedDict
from random import Random

import numpy as np
from pydantic import NonNegativeInt

from tidefeed.core.codec import Array
from tidefeed.core.events import Request
from tidefeed.core.settings import ArmSettings
from tidefeed.core.times import DAY
from tidefeed.features.cards import read_card
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.past import View
from tidefeed.features.profile import TRAIL_LENGTH, Profile
from tidefeed.features.snapshot import Snapshot
from tidefeed.serving.filters import allowed
from tidefeed.serving.policy import Options, Placement

LOAD_LISTS = 10  # the load is kept over this many lists in a row
CATALOGUE_ADS = 10
_REMEMBERED_USERS = 50_000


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


class AdDesk:
    """Caps count what was served, so they hold before any impression, and before the profile has heard."""

    def __init__(self, catalogue: Catalogue, rng: Random) -> None:
        self._catalogue, self._rng = catalogue, rng
        self._offers: OrderedDict[str, list[tuple[float, str]]] = OrderedDict()
        self._stock, self._changes = np.zeros(0, np.intp), -1

    def remember(self, user: str, ad: str, ts: float) -> None:
        self._offers[user] = [*self._offers.pop(user, []), (ts, ad)][-2 * TRAIL_LENGTH :]
        if len(self._offers) > _REMEMBERED_USERS:
            self._offers.popitem(last=False)

    def forget(self, user: str) -> None:
        self._offers.pop(user, None)

    def candidates(
        self, request: Request, user: str, profile: Profile, caps: ArmSettings, organic: Array
    ) -> Array:
        """The rows of the ads that may be placed now. `user` is empty if nothing may be kept on them."""
        own = Counter(self._offers.get(user, []))
        offers = sorted((Counter(profile.offers.entries()) | own).elements())[1 - LOAD_LISTS :]
        today = [
            ad for ts, ad in (Counter(profile.ads.entries()) | own).elements() if ad and ts > request.ts - DAY
        ]
        if user:
            # Past the trail's length the day's count would be lost, and the frequency cap with it.
            room = (
                sum(bool(ad) for _, ad in offers) + 1 <= caps.ad_load * LOAD_LISTS + 1e-9
                and len(today) < TRAIL_LENGTH
            )
        else:
            room = self._rng.random() < caps.ad_load
        if not room:
            return organic[:0]
        catalogue = self._catalogue
        if self._changes != catalogue.changes:
            self._stock, self._changes = np.fromiter(sorted(catalogue.ad_rows), np.intp), catalogue.changes
        rows = self._stock if request.ads is None else catalogue.rows(request.ads)
        worn = [ad for ad, count in Counter(today).items() if count >= caps.ad_frequency]
        barred = {*catalogue.rows(worn + request.exclude).tolist(), *organic.tolist()}
        free = [
            row for row in rows[allowed(catalogue, rows, request, ads=True)].tolist() if row not in barred
        ]
        if request.ads is None and len(free) > CATALOGUE_ADS:
            free = self._rng.sample(free, CATALOGUE_ADS)
        return np.array(free, np.intp)
