"""Test-then-train: a request is scored with what was known then, and teaches when its feedback comes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from tidefeed.core.events import RankedItem, Recommendation, Request
from tidefeed.lab.history import History, Logged
from tidefeed.lab.loop import Loop
from tidefeed.lab.pace import TICK_S, Pace

# How much the lists grow between two versions. Before the test, versions serve only the learning curve.
_GROWTH_BEFORE, _GROWTH_IN_TEST = 0.1, 0.005


@dataclass(frozen=True)
class Period:
    start: float
    end: float = float("inf")  # not included

    def __contains__(self, ts: float) -> bool:
        return self.start <= ts < self.end


def play(
    history: History, loop: Loop, test: Period, progress: Callable[[int], None], *, from_start: bool
) -> Iterator[tuple[Logged, Request, Recommendation]]:
    """Each test request with its whole ranking. While the caller holds one, the loop stands at that request.

    The test starts as a deployment does after `train`, and its versions pass the gate as live ones do.
    `from_start` also ranks the earlier requests, which changes nothing in the test.
    """
    pace, testing = Pace(loop), False
    for event, logged in history.events(progress):
        if event.ts >= test.end:
            return
        if testing:
            pace.reach(event.ts, _GROWTH_IN_TEST)
        elif testing := event.ts >= test.start:
            pace.reach(event.ts)
            pace.publish(event.ts // TICK_S * TICK_S, compare=False)
        else:
            pace.reach(event.ts, _GROWTH_BEFORE if from_start else None, compare=False)
        answer = loop.send(event)
        if answer and logged and isinstance(event, Request) and (testing or from_start):
            yield logged, event, whole(loop, event, answer)


def ask(loop: Loop, request: Request) -> Recommendation:
    """An answer that leaves no trace."""
    return loop.ranker.answer(request, request.ts)[0]


def organic(answer: Recommendation) -> list[RankedItem]:
    return [item for item in answer.items if not item.ad]


def whole(loop: Loop, request: Request, answer: Recommendation) -> Recommendation:
    """Every candidate, best first. A page or a cap holds only some, so the rest are asked for in turn."""
    items = page = organic(answer)
    candidates = request.candidates or []
    while page and len(items) < len(candidates):
        taken = {item.item_id for item in items}
        rest = [item for item in candidates if item not in taken]
        page = organic(ask(loop, replace(request, candidates=rest, k=len(rest))))
        items = items + page
    ranked = sorted(items, key=lambda item: -item.score)
    if ranked != answer.items:
        answer.items = [RankedItem(item.item_id, item.score, 1.0) for item in ranked]
    return answer
