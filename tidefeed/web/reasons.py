"""Why a list held what it did: how each slot was filled, and what the scorer knew of each item.

These are the model's inputs and outputs. They do not say how much each input moved the score.
"""

import math
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct

from tidefeed.core.events import Click, Features, Impression
from tidefeed.core.records import Decision
from tidefeed.core.settings import split_name
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.counters import CLICKED, SHOWN, WINDOWS
from tidefeed.features.snapshot import MAX_TAUGHT, Snapshot, unpack_snapshot
from tidefeed.serving.registry import Surface

_DAY_WINDOW = WINDOWS.tolist().index(DAY)
_SHARED = {"in its category": 1, "on its topic": 2, "from its provider": 3}  # columns of `properties`


class Reason(Struct):
    item_id: str
    how: str
    score: float | None
    propensity: float | None
    facts: list[str]
    shown: bool
    kinds: list[str]


class Explained(Struct):
    request_id: str
    ts: float
    surface: str
    arm: str
    model: str
    version: int
    columns: int | None  # if it is a page
    context: Features
    facts: list[str]
    items: list[Reason]


class Feedback:
    def __init__(self) -> None:
        self.shown: dict[str, set[str]] = defaultdict(set)
        self.kinds: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, event: object) -> None:
        if isinstance(event, Impression):
            self.shown[event.request_id].update(event.items)
        elif isinstance(event, Click) and event.request_id:
            self.shown[event.request_id].add(event.item_id)
            self.kinds[event.request_id, event.item_id].add(event.kind)


def explain(decision: Decision, feedback: Feedback, surfaces: Mapping[str, Surface]) -> Explained:
    surface, request = surfaces.get(decision.surface), decision.request_id
    snapshot = unpack_snapshot(decision.snapshot) if decision.snapshot else None
    uniform = getattr(surface and surface.options, "uniform_share", 0)
    items = [
        Reason(
            item,
            _how(decision, slot, uniform),
            decision.scores[slot] if decision.scores else None,
            decision.propensities[slot],
            _facts(decision, snapshot, slot),
            item in feedback.shown[request],
            sorted(feedback.kinds[request, item]),
        )
        for slot, item in enumerate(decision.items[:MAX_TAUGHT])
    ]
    facts = ["the scorer's inputs were not kept"]
    if snapshot:
        facts = [
            f"activeness {snapshot.activeness:.2f}",
            f"earlier clicks {snapshot.clicks + snapshot.older[0]}",
        ]
    if decision.credits:
        facts.append("in a duel with a perturbed copy of the model")
    if surface and surface.learns and not decision.version:
        facts.append("no trained version yet, so ranked by trending")
    return Explained(
        request,
        decision.ts,
        *split_name(decision.surface),
        decision.model,
        decision.version,
        surface.grid[1] if surface and surface.grid else None,
        decision.context,
        facts,
        items,
    )


def _how(decision: Decision, slot: int, uniform: float) -> str:
    """A decision does not name its pins, but only a pin is certain while there are others to draw from."""
    ad, chance = decision.ad and decision.ad.slot, decision.propensities[slot]
    drawn = [other for other, each in enumerate(decision.propensities) if each != 1 and other != ad]
    if slot == ad:
        return "ad"
    if chance == 1 and drawn:
        return "pinned" if slot < drawn[-1] else "pinned, or the last left"
    if chance == 1:
        return "ranked" if any(decision.scores) else "unranked"
    if decision.credits:
        credit = decision.credits[slot]
        return "explored" if credit is None else "ranked by the rival" if credit > 0.5 else "ranked"
    return "explored" if chance is not None and chance <= 0.5 and chance < 1 - uniform else "ranked"


def _facts(decision: Decision, snapshot: Snapshot | None, slot: int) -> list[str]:
    ad = decision.ad
    if ad and slot == ad.slot:
        known = _known(unpack_snapshot(ad.snapshot), ad.pick) if ad.snapshot and ad.pick is not None else []
        return [f"a click pays {ad.value:g}", *known]
    return _known(snapshot, slot - bool(ad and ad.slot is not None and slot > ad.slot)) if snapshot else []


def _known(snapshot: Snapshot, pick: int) -> list[str]:
    clicked, own, facts = snapshot.trail[: snapshot.clicks], snapshot.properties[pick], []
    same = ((clicked == own) & (own > 0)).sum(axis=0)  # [PROPERTIES]
    if shared := [f"{same[column]} {name}" for name, column in _SHARED.items() if same[column]]:
        facts.append(f"of the user's last {len(clicked)} clicks, {', '.join(shared)}")
    clicks, shown = (float(snapshot.counts[pick, part][_DAY_WINDOW]) for part in (CLICKED, SHOWN))
    facts.append(
        f"{clicks:,.0f} of {shown:,.0f} showings clicked in about a day"
        if shown >= 0.5
        else "not shown lately"
    )
    if not math.isnan(age := max(float(snapshot.ages[pick]), 0)):
        unit, name = (DAY, "d") if age >= 2 * DAY else (HOUR, "h") if age >= 2 * HOUR else (60, "min")
        facts.append(f"{age / unit:,.0f} {name} old")
    return facts
