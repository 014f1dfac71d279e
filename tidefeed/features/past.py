"""The sequences in a user's past that a model asks for, as cards."""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.profile import UNDATED_AGE, Profile


@dataclass(frozen=True, slots=True)
class View:
    """What a model needs beyond the plain snapshot and transition. The numbers are how many of the latest."""

    cards: bool = False
    clicks: int = 0
    skips: int = 0
    browsed: int = 0  # organic items shown
    ads: int = 0
    pages: int = 0  # of this visit and surface; `clicks` are then those from before the visit
    episodic: bool = False  # the end of a visit is terminal
    competitors: bool = False


PLAIN = View()


class Past(Struct, frozen=True, gc=False):
    """m entries in five parts, each oldest first. `cards[past.skipped]` is one part's cards."""

    cards: Array  # [m] bytes
    ages: Array  # [m] seconds
    ends: tuple[int, int, int, int]
    pages: Array  # [paged entries, 3] page number from 0, slot, reward
    serials: Array | None = None  # [m] keys for a scorer's cache; not stored

    @property
    def clicked(self) -> slice:
        return slice(0, self.ends[0])

    @property
    def skipped(self) -> slice:
        return slice(self.ends[0], self.ends[1])

    @property
    def browsed(self) -> slice:
        return slice(self.ends[1], self.ends[2])

    @property
    def ads(self) -> slice:
        return slice(self.ends[2], self.ends[3])

    @property
    def paged(self) -> slice:
        return slice(self.ends[3], None)


NO_PAST = Past(np.zeros(0, object), np.zeros(0, np.float32), (0, 0, 0, 0), np.zeros((0, 3), np.float32))
_Entries = list[tuple[float, str]]


def _latest(entries: _Entries, count: int) -> _Entries:
    return entries[-count:] if count else []


def recall(
    catalogue: Catalogue,
    view: View,
    surface: str,
    profile: Profile,
    history: list[str],
    began: float,
    ts: float,
) -> Past:
    """The past as of `ts`, in a visit that `began` then or earlier."""
    clicks = [(ts - UNDATED_AGE, item) for item in history]
    clicks += profile.clicks.before(began if view.pages else ts).entries()
    shown = profile.shown.before(ts).entries() if view.skips or view.browsed else []
    ads = profile.ads.before(ts).entries()
    clicked, placed = {item for _, item in clicks}, {item for _, item in ads}
    organic = [entry for entry in shown if entry[1] not in placed]
    parts = [
        _latest(clicks, view.clicks),
        _latest([entry for entry in organic if entry[1] not in clicked], view.skips),
        _latest(organic, view.browsed),
        _latest(ads, view.ads),
    ]
    entries, facts = [entry for part in parts for entry in part], list[float]()
    if view.pages:
        pages = [page for page in profile.pages if page.surface == surface and began <= page.ts < ts]
        for number, page in enumerate(pages[-view.pages :]):
            for item, slot, reward in page.before(ts):
                entries.append((page.ts, item))
                facts += number, slot, reward
    rows = catalogue.rows([item for _, item in entries])
    first, second, third, fourth = accumulate(map(len, parts))
    return Past(
        catalogue.cards.take(rows),
        np.array([ts - at for at, _ in entries], np.float32),
        (first, second, third, fourth),
        np.array(facts, np.float32).reshape(-1, 3),
        catalogue.serials.take(rows),
    )
