"""The caps on ad load and frequency. They count what was served, so they hold before any impression."""

import math
from collections import Counter, OrderedDict

from tidefeed.core.events import Request
from tidefeed.core.settings import ArmSettings
from tidefeed.core.times import DAY
from tidefeed.features.profile import TRAIL_LENGTH, Profile
from tidefeed.features.sampling import in_sample

LOAD_LISTS = 10  # the load is kept over this many lists in a row, or as many as one ad needs
_REMEMBERED_OFFERS = 500_000
_ROUNDING = 1e-9
Offer = tuple[float, str]  # when a list was served, and its ad or ""


def _together(known: list[Offer], own: list[Offer]) -> list[Offer]:
    """In order of time. What the profile has already heard of counts once."""
    return sorted((Counter(known) | Counter(own)).elements()) if own else known


def _has_room(offers: list[Offer], own: list[Offer], load: float, user: str) -> bool:
    """Requests need not come in the order of their times, so the load holds in that of serving too."""
    span = min(max(LOAD_LISTS, math.ceil(1 / load - _ROUNDING)), TRAIL_LENGTH)
    ads = 1 + max(sum(bool(ad) for _, ad in each[1 - span :]) for each in (offers, own))
    if ads > max(1, load * span + _ROUNDING):
        return False
    # A new user earns ads list by list, from a head start that is theirs by hash. Otherwise everyone's first
    # lists would have one, and a feed of short stays would be far over its load.
    return len(offers) + 1 >= span or in_sample("ad load", user, load * (len(offers) + 1) - ads + 1)


class AdCaps:
    """A profile hears of an ad a moment late, or not while streams is down, so the scorer remembers too."""

    def __init__(self) -> None:
        self._served: OrderedDict[str, list[Offer]] = OrderedDict()  # in the order of serving
        self._count = 0

    def remember(self, user: str, ad: str, ts: float) -> None:
        offers = [*self.forget(user), (ts, ad)]
        older_ads = [offer for offer in offers[:-TRAIL_LENGTH] if offer[1]]
        self._served[user] = kept = older_ads[-TRAIL_LENGTH:] + offers[-TRAIL_LENGTH:]
        self._count += len(kept)
        while self._count > _REMEMBERED_OFFERS:
            self.forget(next(iter(self._served)))

    def forget(self, user: str) -> list[Offer]:
        offers = self._served.pop(user, [])
        self._count -= len(offers)
        return offers

    def worn(self, request: Request, user: str, profile: Profile, caps: ArmSettings) -> list[str] | None:
        """The ads that this user has had enough of, or None if this list may have no ad at all.

        `user` is empty if nothing may be kept on them.
        """
        load = caps.ad_load
        by_lot = not user or load * TRAIL_LENGTH < 1  # no history, or too short a one, to count over
        if by_lot and not in_sample("ad load", request.request_id, load):
            return None
        if not user:
            return []
        own = self._served.get(user, [])
        offers = _together(profile.offers.entries(), own[-TRAIL_LENGTH:])
        if not _has_room(offers, own, max(load, 1 / TRAIL_LENGTH), user):
            return None
        ads = _together(profile.ads.entries(), [offer for offer in own if offer[1]])
        today = [ad for ts, ad in ads if ts > request.ts - DAY]
        if len(today) >= TRAIL_LENGTH:  # the day's count would be lost, and the frequency cap with it
            return None
        return [ad for ad, count in Counter(today).items() if count >= caps.ad_frequency]
