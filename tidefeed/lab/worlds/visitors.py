"""What the small worlds share: people who come, ask for lists until they leave, and come again."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from typing import Any, Protocol

import numpy as np

Event = dict[str, Any]
START = 1_767_225_600.0  # any time in the past will do, and a fixed one keeps runs alike
STEP_S = 600.0  # longer than a click window, and shorter than the silence that ends a visit
AWAY_STEPS = 5
ARRIVAL_CHANCE = 0.3


@dataclass(slots=True)
class Tally:
    requests: int = 0
    shown: int = 0
    clicks: int = 0
    visits: int = 0
    reward: float = 0.0
    income: float = 0.0
    stays: int = 0  # lists after which the visit went on
    ads: int = 0

    def __sub__(self, earlier: "Tally") -> "Tally":
        return Tally(*(now - then for now, then in zip(astuple(self), astuple(earlier), strict=True)))


class World(Protocol):
    now: float
    surface: str
    tally: Tally

    def step(self) -> list[Event]: ...

    def react(self, recommendation: Mapping[str, Any]) -> list[Event]: ...


@dataclass(slots=True)
class Reaction:
    clicks: list[Event]  # each has `item_id`, and perhaps `kind` or `value`
    stay: float  # the chance that the visit goes on
    reward: float = 0.0
    income: float = 0.0
    unseen: list[str] = field(default_factory=list)  # items that never entered the viewport


class Visitors(ABC):
    """People on one surface. Worlds with one seed are twins: the same people and items, with the same luck.

    A subclass draws its people and items from `self.rng`, which no recommendation may influence.
    """

    def __init__(self, seed: int, start: float, people: int, surface: str) -> None:
        self.now, self.surface, self.people, self.tally = start, surface, people, Tally()
        self.rng = np.random.default_rng(seed)
        self.steps = 0
        self._seed = seed
        self._staying = np.zeros(people, bool)
        self._last_step = np.full(people, -AWAY_STEPS)
        self._open: dict[str, tuple[int, float]] = {}

    @abstractmethod
    def publish(self) -> list[Event]:
        """The fields of the items that are new in this step."""

    @abstractmethod
    def ask(self, person: int, luck: np.random.Generator, *, arriving: bool) -> Event:
        """The fields of this person's request, such as `k` and `candidates`."""

    @abstractmethod
    def browse(self, person: int, items: list[Event], luck: np.random.Generator) -> Reaction:
        """What this person does with the items of a recommendation."""

    def describe(self, person: int) -> Event:
        """The fields of this person's `user` event, if they have one."""
        return {}

    def step(self) -> list[Event]:
        """Move `now` on by one step, and return its events in time order."""
        begin, self.now = self.now, self.now + STEP_S
        events = [{"type": "item", "ts": begin, **item} for item in self.publish()]
        for person in range(0 if self.steps else self.people):
            if fields := self.describe(person):
                events.append({"type": "user", "ts": begin, "user_id": self._user_id(person), **fields})
        rested = self.steps - self._last_step >= AWAY_STEPS
        arriving = rested & (self.rng.random(self.people) < ARRIVAL_CHANCE)
        self._open = {}
        for person in np.flatnonzero(arriving | self._staying).tolist():
            request_id, ts = (
                f"{self.surface}-r{self.steps}-{person}",
                round(begin + 1 + 200 * person / self.people, 3),
            )
            self._open[request_id] = person, ts
            self._last_step[person] = self.steps
            ids = {"request_id": request_id, "user_id": self._user_id(person), "surface": self.surface}
            fields = self.ask(person, self._luck(person, 0), arriving=bool(arriving[person]))
            events.append({"type": "request", "ts": ts, **ids, **fields})
        self.tally.requests += len(self._open)
        self.tally.visits += int(arriving.sum())
        self._staying[:] = False
        self.steps += 1
        return events

    def react(self, recommendation: Mapping[str, Any]) -> list[Event]:
        """The impression and clicks for a request of this step. Late, repeated or empty answers get none."""
        request_id, items = recommendation["request_id"], recommendation["items"]
        if request_id not in self._open or not items:
            return []
        person, ts = self._open.pop(request_id)
        luck = self._luck(person, 1)
        stay_luck, reaction = luck.random(), self.browse(person, items, luck)
        self._staying[person] = stay_luck < reaction.stay
        seen, tally = (
            [item["item_id"] for item in items if item["item_id"] not in reaction.unseen],
            self.tally,
        )
        tally.shown += len(seen)
        tally.clicks += len({click["item_id"] for click in reaction.clicks})
        tally.reward += reaction.reward
        tally.income += reaction.income
        tally.stays += int(self._staying[person])
        tally.ads += sum(bool(item.get("ad")) for item in items)
        ids = {"request_id": request_id, "user_id": self._user_id(person)}
        events = [{"type": "impression", "ts": ts + 1, **ids, "items": seen, "surface": self.surface}]
        return events + [
            {"type": "click", "ts": ts + 2 + n, **ids, **click} for n, click in enumerate(reaction.clicks)
        ]

    def _luck(self, person: int, use: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.steps, person, use])

    def _user_id(self, person: int) -> str:
        return f"{self.surface}-u{person}"
