"""Plays a simulated world against the whole system in one process."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import msgspec
import numpy as np
from scipy.stats import t

from tidefeed.core.parsing import Parser
from tidefeed.core.records import Erasure, Transition
from tidefeed.core.settings import Settings
from tidefeed.lab.loop import Loop
from tidefeed.lab.worlds.visitors import START, Event, Tally, World

__all__ = ["START", "Trial", "interval"]


class Trial:
    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.loop = world, Loop(settings)
        self._parser = Parser(settings.surfaces, settings.learning.rewards)

    def step(self, *, publish: bool = True) -> list[Transition | Erasure]:
        """Returns what was learned from."""
        answers = [answer for event in self.world.step() if (answer := self._send(event))]
        for answer in answers:
            for event in self.world.react(msgspec.to_builtins(answer)):
                self._send(event)
        return self.loop.advance(self.world.now, publish=publish)

    def play(self, steps: int, publish_every: int = 1) -> Tally:
        """Returns what happened in these steps."""
        before = copy(self.world.tally)
        for step in range(1, steps + 1):
            self.step(publish=step % publish_every == 0)
        return self.world.tally - before

    def _send(self, event: Event) -> Any:
        return self.loop.send(self._parser.line(msgspec.json.encode(event)))


def interval(values: Sequence[float]) -> str:
    """The mean over seeds, with its 95% interval. For a comparison, give each seed's difference."""
    margin = t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.3f} ± {margin:.3f}"
