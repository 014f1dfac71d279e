"""The whole system in one process, with a loop in place of Kafka. It runs the same code as the live roles."""

import logging

from tidefeed.core.errors import DamagedError
from tidefeed.core.events import AnyEvent, Item, Recommendation, Request
from tidefeed.core.records import Entry, Erasure, Pack, Transition, decode_lesson
from tidefeed.core.settings import Settings
from tidefeed.export.gate import Gate
from tidefeed.export.probation import UnearnedError
from tidefeed.features.state import PROFILE_PREFIX, profile_key
from tidefeed.features.timeline import Timeline
from tidefeed.models.training import Training
from tidefeed.serving.ranker import Ranker
from tidefeed.serving.registry import load_views, new_catalogue

log = logging.getLogger(__name__)


class Loop:
    """Events arrive at their own `ts`. Counters, windows and models move only in `advance`."""

    def __init__(self, settings: Settings) -> None:
        self.catalogue = new_catalogue(settings)
        self.timeline = Timeline(settings, lambda: self.catalogue, load_views(settings))
        self.ranker = Ranker(
            settings,
            self.catalogue,
            lambda user: self.timeline.state.get(profile_key(user)),
            settings.learning.seed,
        )
        self.ranker.retriever.offline = True
        self.ranker.retriever.follow(
            lambda: (key.removeprefix(PROFILE_PREFIX) for key in self.timeline.state.keys(PROFILE_PREFIX))
        )
        learning = [surface for surface in self.ranker.surfaces.values() if surface.learns]
        self.trainings = {surface.name: Training(surface, settings.learning) for surface in learning}
        self.gates = {surface.name: Gate(surface, self.trainings[surface.name]) for surface in learning}

    def send(self, event: AnyEvent) -> Recommendation | None:
        if isinstance(event, Item):
            self.catalogue.put(event)
        elif isinstance(event, Request):
            answer, decision = self.ranker.answer(event, event.ts)
            if decision:
                self.timeline.apply(Pack([Entry(event.ts, event.user_id or "", decision)]))
            return answer
        else:
            self.timeline.apply(Pack([Entry(event.ts, event.user_id or "", event)]))
            identities = self.timeline.identities
            while identities.relayed:
                self.timeline.apply(Pack([identities.relayed.pop(0)]))
        return None

    def advance(self, clock: float, *, publish: bool = True) -> list[Transition | Erasure]:
        """Close the windows that are due, and learn from them. Returns what was learned from."""
        self.timeline.advance(clock)
        for _, block in self.timeline.tally.drain():
            self.catalogue.count(0, block)
        for key, raw in self.timeline.state.drain():
            if key.startswith(PROFILE_PREFIX):
                self.ranker.note(key, raw)
        self.catalogue.sweep(clock)
        lessons = list(map(decode_lesson, self.timeline.assembler.drain()))
        for name, training in self.trainings.items():
            for lesson in lessons:
                if isinstance(lesson, Erasure):
                    training.erase(lesson.user)
                elif lesson.surface == name:
                    training.take(lesson)
            while training.steps_owed:
                training.step()
            if publish and training.tallies.steps and training.recent:
                self._publish(name)
        return lessons

    def _publish(self, name: str) -> None:
        try:
            policy = self.ranker.surfaces[name].new("policy", self.gates[name].release())
        except UnearnedError as error:
            log.info("%s serves its fallback for now: %s", name, error)
        except DamagedError as error:
            log.warning("a version of %s was rejected: %s", name, error)
        else:
            self.ranker.install(name, policy, self.ranker.version(name) + 1)
