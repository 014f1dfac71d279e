"""Test-then-train: a request is scored with what was known then, and teaches when its feedback comes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

from tidefeed.core.events import Recommendation, Request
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


def ids_of(answer: Recommendation | None) -> list[str]:
    return [item.item_id for item in answer.items] if answer else []


def whole(loop: Loop, request: Request, answer: Recommendation) -> Recommendation:
    """Every candidate, best first. A plain greedy list is that already, and need not be scored twice."""
    items = answer.items
    plain = len(items) == request.k and all(item.propensity == 1 and item.row is None for item in items)
    if plain and all(a.score >= b.score for a, b in pairwise(items)):
        return answer
    return answer if answer.fallback == "model_error" else loop.ranker.scores(request, request.ts)
