"""Plays a simulated world against the whole system in one process."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import astuple
from typing import Any, Protocol

import msgspec
import numpy as np
from scipy.stats import t

from tidefeed.core.parsing import Parser
from tidefeed.core.settings import Settings
from tidefeed.lab.loop import Loop
from tidefeed.lab.worlds.visitors import Event, Tally

START = 1_767_225_600.0  # any time in the past will do, and a fixed one keeps runs alike


class World(Protocol):
    now: float
    surface: str
    tally: Tally

    def step(self) -> list[Event]: ...

    def react(self, recommendation: Mapping[str, Any]) -> list[Event]: ...


class Trial:
    def __init__(self, world: World, settings: Settings) -> None:
        self.world, self.loop = world, Loop(settings)
        self._parser = Parser(settings.surfaces, settings.learning.rewards)

    def play(self, steps: int, publish_every: int = 1) -> Tally:
        """Returns what happened in these steps."""
        world, loop, before = self.world, self.loop, copy(self.world.tally)
        for step in range(1, steps + 1):
            answers = [answer for event in world.step() if (answer := self._send(event))]
            for answer in answers:
                for event in world.react(msgspec.to_builtins(answer)):
                    self._send(event)
            loop.advance(world.now, publish=step % publish_every == 0)
        return Tally(*(now - then for now, then in zip(astuple(world.tally), astuple(before), strict=True)))

    def _send(self, event: Event) -> Any:
        return self.loop.send(self._parser.line(msgspec.json.encode(event)))


def interval(values: Sequence[float]) -> str:
    """The mean over seeds, with its 95% interval. For a comparison, give each seed's difference."""
    margin = t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / np.sqrt(len(values))
    return f"{np.mean(values):.3f} ± {margin:.3f}"
