"""All that is known of one request, and how it reads as a list of shown items with rewards."""

from collections.abc import Mapping
from itertools import pairwise

from msgspec import Struct

from tidefeed.core.events import Features
from tidefeed.core.records import NO_OUTCOME, AdDecision, Outcome
from tidefeed.core.settings import LearningSettings
from tidefeed.features.snapshot import MAX_TAUGHT

UNPLACED = 1 << 30  # the order of an item that only a click has shown

Sighting = tuple[float, int, int, float]  # ts, order in its impression, stated position or -1, arrival
Reaction = tuple[float, float, float, float]  # ts, arrival, and dwell_ms and value or -1


def precedence(sighting: Sighting) -> tuple[bool, float, int, int]:
    """An item's least sighting counts, whatever the order of arrival.

    An impression beats a click that was timed earlier, or clicked items would move to the top of their list.
    """
    return sighting[1] == UNPLACED, *sighting[:3]


class Served(Struct, array_like=True, gc=False):
    """The first MAX_TAUGHT slots of a decision, less its snapshot."""

    items: list[str]
    propensities: list[float | None]
    credits: list[float | None]
    duel: int
    snapped: bool  # the scorer's snapshot is held
    ad: AdDecision | None = None  # its snapshot is empty if it is held, and None if there is none


class Join(Struct, array_like=True, tag="join", gc=False):
    user: str
    request_id: str
    # The request's `ts` and arrival. Its own feedback bounds both, so that none of it can be an input.
    ts: float
    at: float
    last_at: float
    surface: str | None = None
    context: Features = {}
    served: Served | None = None
    shown: dict[str, Sighting] = {}
    clicks: dict[tuple[str, str], Reaction] = {}  # by item and kind
    opened: float | None = None  # when the first item was shown, by arrival
    foreign: bool = False  # ranked by someone else, or answered twice in different ways
    long_lived: bool = False  # in the sample that waits for activeness
    ignored: bool = False  # over the user's limit: counted, but never a transition
    closes: float | None = None  # when the next revision is due
    matures: float | None = None  # when the revision with activeness, or with the end of the visit, is
    held_until: float | None = None  # when the snapshot is let go, leaving only enough to spot repeats
    earlier: bool = False  # an earlier profile is held, from which to build a snapshot
    built: list[str] = []  # the items of a snapshot that the join built
    revisions: int = 0
    next: str | None = None
    previous: str | None = None
    matured: bool = False
    counted: Outcome = NO_OUTCOME  # towards its arm
    ad: str | None = None  # the item that was served as an ad

    def snapped_items(self) -> list[str]:
        if self.built or not (self.served and self.served.snapped):
            return self.built
        return [item for item in self.served.items if item != self.ad] if self.ad else self.served.items

    def layout(self, until: float) -> tuple[list[str], list[int], list[int | None]]:
        """The items that arrived by `until`, their slots, and for each the slot we served it in.

        The last is None unless the item was shown just where we put it, in a list that was wholly ours.
        """
        seen = sorted([(s, item) for item, s in self.shown.items() if s[3] <= until])
        ours = self.served if self.served and not self.foreign else None
        items = [item for _, item in seen]
        if ours and items == ours.items[: len(items)] and max(s[2] for s, _ in seen) < 0:  # as is usual
            slots = range(min(len(items), MAX_TAUGHT))
            return items[:MAX_TAUGHT], list(slots), list(slots)
        place = {item: slot for slot, item in enumerate(ours.items)} if ours else {}
        trusted = all(item in place for item in items) and all(
            place[a] < place[b] or s[0] != t[0] or t[1] == UNPLACED or t[2] >= 0
            for (s, a), (t, b) in pairwise(seen)
        )
        slotted = sorted(
            (s[2] if s[2] >= 0 else place[item] if trusted else order, item)
            for order, (s, item) in enumerate(seen)
        )[:MAX_TAUGHT]
        return (
            [item for _, item in slotted],
            [slot for slot, _ in slotted],
            [slot if trusted and place[item] == slot else None for slot, item in slotted],
        )

    def kinds(self, items: list[str], until: float) -> list[list[str]]:
        found: dict[str, list[str]] = {}
        for (item, kind), reaction in sorted(self.clicks.items()):
            if reaction[1] <= until:
                found.setdefault(item, []).append(kind)
        return [found.get(item, []) for item in items]

    def rewards(self, items: list[str], kinds: list[list[str]], settings: LearningSettings) -> list[float]:
        rewards, worth = [0.0] * len(items), settings.rewards
        for index, reactions in enumerate(kinds):
            if reactions:
                short = (
                    "click" in reactions
                    and 0 <= self.clicks[items[index], "click"][2] < settings.short_read_ms
                )
                discounted = worth | {"click": worth["click"] * settings.short_read_share} if short else worth
                rewards[index] = reward(reactions, discounted)
        return rewards

    def income(self, kinds: list[str], value: float) -> float:
        """Each reaction to the ad brings its own `value`. A click without one brings the ad's."""
        own = [self.clicks[self.ad or "", kind][3] for kind in kinds]
        return sum(
            each if each >= 0 else value * (kind == "click") for kind, each in zip(kinds, own, strict=True)
        )


def reward(kinds: list[str], rewards: Mapping[str, float]) -> float:
    """A skip is worth 0. Of several reactions the best counts, unless one of them is negative."""
    values = [rewards.get(kind, 0.0) for kind in kinds] or [0.0]
    return min(values) if min(values) < 0 else max(values)
