"""Moves a `Loop` along a log's time. Publishing costs far more than a step, so versions are rationed."""

from collections.abc import Callable

import torch

from tidefeed.lab.history import History, Logged
from tidefeed.lab.loop import Loop

TICK_S = 300.0  # of the log's time, between two updates of the counters and the weights
_FEW_LISTS = 50


class Pace:
    def __init__(self, loop: Loop) -> None:
        torch.set_num_threads(1)  # as in the trainer
        torch.set_flush_denormal(True)
        self._loop = loop
        self._next = 0.0
        self._published = 0  # lists that the last version had seen

    def reach(self, ts: float, growth: float | None = None, *, compare: bool = True) -> None:
        """Call before an event at `ts`. A version is due once the lists have grown by the share `growth`."""
        if ts >= self._next:
            self._next = (ts // TICK_S + 1) * TICK_S
            self._loop.advance(self._next - TICK_S, publish=False)
            # The floor lets the first versions come quickly, without one for every list of a small log.
            floor = min(self._published / 2, _FEW_LISTS)
            if growth is not None and self._lists() > self._published + max(floor, growth * self._published):
                self.publish(self._next - TICK_S, compare=compare)

    def publish(self, clock: float, *, compare: bool) -> None:
        """Without `compare` the gate treats the version as a first one, so it never sends training back.

        That suits versions which are far apart: a live rollback loses seconds of learning, not days.
        """
        if not compare:
            for gate in self._loop.gates.values():
                gate.saved.anchor = b""
        self._loop.advance(clock)
        self._published = self._lists()

    def _lists(self) -> int:
        return sum(training.tallies.lists for training in self._loop.trainings.values())


def learn(
    history: History,
    loop: Loop,
    progress: Callable[[int], None],
    only: Callable[[Logged], bool] = lambda _: True,
) -> float:
    """Learn from the whole log, and publish nothing. Returns the time at which its last window closed."""
    pace, last = Pace(loop), 0.0
    for event, logged in history.events(progress):
        if logged is None or only(logged):
            pace.reach(last := event.ts)
            loop.send(event)
    loop.advance(clock := last + history.click_window_s + 1, publish=False)
    return clock
