"""Moves the mark of an input partition that has nothing left to read.

The time is taken first, then the end offsets. A partition that has been read up to its end holds nothing from
before that time, so a silent system still closes its windows, and a stopped role never does.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tidefeed.core.admin import Place, failed
from tidefeed.core.kafka import Follower
from tidefeed.core.records import decode_clock
from tidefeed.core.worker import Every, Worker

TICK_S = 1.0


class Clock:
    def __init__(self, worker: Worker) -> None:
        self._admin = worker.admin
        self._driven = (
            Follower(worker.settings.kafka).follow("clock") if worker.settings.driven_clock else None
        )
        self._due = Every(TICK_S)
        self._now = 0.0
        self.reset()

    def reset(self) -> None:
        self._asked_at = -1.0
        self._ends: dict[Place, Future[Any]] = {}
        self._broker_time: Future[Any] | None = None

    def tick(
        self, places: list[Place], positions: Callable[[], dict[Place, int]], marks: dict[Place, float]
    ) -> bool:
        """Never waits. Raises `marks` where it can, and returns whether it is time to send them."""
        self._read_time()
        due = self._due()
        if due and not self._driven and not self._broker_time:
            # Heartbeats keep this topic's newest append time, and so the broker's own clock, current.
            self._broker_time = self._admin.newest_time(("health", 0))
        if not self._ends:
            if self._now > self._asked_at:
                self._asked_at, self._ends = self._now, self._admin.ask_offsets(places)
            return False
        if not all(end.done() for end in self._ends.values()):
            return False
        if any(map(failed, self._ends.values())):
            self._ends, self._asked_at = {}, -1.0
            return False
        reached = [
            place for place, offset in positions().items() if offset >= self._ends[place].result().offset
        ]
        marks.update((place, max(marks.get(place, 0), self._asked_at)) for place in reached)
        if len(reached) < len(self._ends):
            return due
        self._ends = {}
        return True

    def _read_time(self) -> None:
        if self._driven:
            for record in self._driven.poll():
                self._now = max(self._now, decode_clock(record.value))
        elif self._broker_time and self._broker_time.done():
            if not failed(self._broker_time):
                self._now = max(self._now, self._broker_time.result().timestamp / 1000)
            self._broker_time = None

    def close(self) -> None:
        if self._driven:
            self._driven.close()
