"""Plays events through a live deployment in steps, and waits for the roles to keep up."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Self

import msgspec

from tidefeed.core.client import follow_recommendations
from tidefeed.core.codec import encode
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Recommendation
from tidefeed.core.kafka import Sender
from tidefeed.core.parsing import address_of
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.status import Monitor
from tidefeed.lab.worlds.visitors import Event, World

Outgoing = tuple[str, bytes]  # an event's type, and its JSON
_PATIENCE_S = 180
_IN_FLIGHT = 500  # requests, so that none waits long enough to pass its deadline
_TRAINER_STEPS = 200  # how far the trainer may fall behind
_decode = msgspec.json.Decoder(Recommendation).decode


def _outgoing(events: Iterable[Event]) -> list[Outgoing]:
    return [(event["type"], msgspec.json.encode(event)) for event in events]


class Driver:
    def __init__(self, kafka: KafkaSettings, while_waiting: Callable[[], None] = lambda: None) -> None:
        self.monitor = Monitor(kafka)
        self._while_waiting = while_waiting
        self._sender = Sender(kafka, {"linger.ms": 2})
        self._answers = follow_recommendations(kafka, self.monitor.admin)
        self._wait(lambda: bool(self.monitor.workers()), "any worker")
        self.driven = any(beat.driven for beat in self.monitor.workers())
        self._clock = self.monitor.clock

    def play(self, start: float, events: list[Outgoing]) -> list[Recommendation]:
        """One step: items and users, then the clock, then requests, and the feedback after their answers."""
        self.send([event for event in events if event[0] in ("item", "user")])
        self.advance(start)
        answers = self._ask([raw for kind, raw in events if kind == "request"])
        self.send([event for event in events if event[0] not in ("item", "user", "request")])
        return answers

    def act(self, worlds: list[World]) -> list[Recommendation]:
        """One step of simulated worlds that share a clock, each on its own surface."""
        by_surface, now = {world.surface: world for world in worlds}, worlds[0].now
        answers = self.play(now, _outgoing(event for world in worlds for event in world.step()))
        self.send(_outgoing(e for a in answers for e in by_surface[a.surface].react(msgspec.to_builtins(a))))
        return answers

    def send(self, events: list[Outgoing]) -> None:
        for kind, raw in events:
            self._sender.send(f"{kind}s", raw)

    def advance(self, clock: float) -> None:
        """Set the time, and return once all that has been sent is applied."""
        self._sender.flush(_PATIENCE_S)
        if self.driven:
            self._clock = max(clock, self._clock + 1e-3)  # it must move for there to be anything to wait for
            self._sender.send("clock", encode(self._clock), "clock")
            self._wait(lambda: self.monitor.clock >= self._clock, "the clock")
        else:
            self._wait(lambda: self.monitor.lag("streams") < 1000, "the streams role")
        self._wait(lambda: self.monitor.backlog <= _TRAINER_STEPS, "the trainer")

    def finish(self, clock: float) -> None:
        """Also wait until the trainer has learned all it can, and the scorers serve the result."""
        self.advance(clock)
        monitor, sent = self.monitor, time.time()
        self._wait(lambda: self.driven or monitor.clock > sent, "the totals")
        if monitor.workers("trainer"):
            self._wait(lambda: not monitor.lag("trainer"), "the trainer")
            read = time.time()
            self._wait(lambda: monitor.heard_from("trainer") > read and not monitor.backlog, "the trainer")
            self._wait(
                lambda: all(v.serving >= v.trained for v in monitor.models().values()), "the last version"
            )

    def _ask(self, requests: list[bytes]) -> list[Recommendation]:
        answers: list[Recommendation] = []
        waiting: Counter[str] = Counter()

        def collect() -> int:
            for record in self._answers.poll(_IN_FLIGHT, 0.01):
                answer = _decode(record.value)
                if waiting[answer.request_id] > 0:
                    waiting[answer.request_id] -= 1
                    answers.append(answer)
            return expected - len(answers)

        expected = 0
        for raw in requests:
            if expected - len(answers) >= _IN_FLIGHT:
                self._wait(lambda: collect() < _IN_FLIGHT // 2, "answers", 0)
            self._sender.send("requests", raw)
            if (request_id := address_of(raw)[0]) is not None:
                waiting[request_id] += 1
                expected += 1
        if expected:
            self._wait(lambda: not collect(), "answers", 0)
        return answers

    def _wait(self, done: Callable[[], bool], what: str, poll_s: float = 0.02) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            self.monitor.poll(poll_s)
            self._while_waiting()
            if time.monotonic() > deadline:
                notes = "; ".join(self.monitor.status().notes) or "see the workers' logs"
                raise TidefeedError(f"waited {_PATIENCE_S} s for {what}: {notes}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._answers.close()
        self.monitor.close()
