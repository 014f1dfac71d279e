"""One surface's learning: what goes into the replay memory, and how many steps it earns."""

import json
import math
from typing import Any

import numpy as np
import safetensors.torch
from msgspec import Struct

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.features.sampling import in_sample
from tidefeed.models.learner import Learner
from tidefeed.models.priorities import PrioritisedLearner, draw, priority
from tidefeed.models.replay import Held, Ring, SavedRing
from tidefeed.serving.registry import Surface

HELD_OUT_SHARE = 0.02
_HELD_OUT_LISTS = 300
_DIAGNOSED_LISTS = 1000
_UNTAUGHT_LISTS = 2000
_BATCH_LISTS = 64
_REVIEWED_LISTS = 400


class Tallies(Struct):
    lists: int = 0
    shown: int = 0
    rewarded: int = 0
    steps: int = 0
    owed: float = 0.0  # lists still to be sampled
    major_at: float = -1.0  # event time of the last major update
    untaught: list[int] = []  # places of recent lists that no batch has had yet
    unreviewed: int = 0  # matured lists


class SavedTraining(Struct):
    learner: bytes  # safetensors
    rings: list[SavedRing]
    tallies: Tallies
    rng: str

    def erase(self, user: str | None) -> None:
        for ring in self.rings:
            ring.erase(user)


class Training:
    def __init__(self, surface: Surface, settings: LearningSettings) -> None:
        self.learner: Learner[Any, Any] = surface.new("learner", settings)
        self.recent, self.matured = Ring(settings.recent_lists), Ring(settings.matured_lists)
        self.held_out = Ring(_HELD_OUT_LISTS)
        self.tallies = Tallies()
        self._rings = self.recent, self.matured, self.held_out
        self._settings = settings
        self._rng = np.random.default_rng(settings.seed)

    def erase(self, user: str | None) -> None:
        """One user's lists, or with None everyone's."""
        for ring in self._rings:
            ring.erase(user)

    def take(self, lesson: Transition) -> None:
        held_out = in_sample("held out", lesson.request_id, HELD_OUT_SHARE)
        ring = self.held_out if held_out else self.recent
        first = not ring.revise(lesson) and lesson.revision == 0
        if first:
            place = ring.add(lesson)
            self.tallies.lists += 1
            self.tallies.shown += len(lesson.items)
            self.tallies.rewarded += sum(reward > 0 for reward in lesson.rewards)
        if held_out:
            return
        if first:
            self.learner.observe(lesson)
            self.tallies.untaught.append(place)
            del self.tallies.untaught[:-_UNTAUGHT_LISTS]
            self._earn(lesson.ts)
        elif lesson.matured and not self.matured.revise(lesson):
            self.matured.add(lesson)
            self.tallies.unreviewed += 1
            self._earn(lesson.ts, self.learner.matured_credit)

    def _earn(self, ts: float, credit: float = 1) -> None:
        tallies, period = self.tallies, self.learner.major_period_s
        if not period:
            # The cap keeps a trainer that cannot keep up fresh: it samples less, and does not fall behind.
            ratio = self._settings.replay_ratio
            tallies.owed = min(tallies.owed + ratio * credit, ratio * self._settings.recent_lists)
        elif tallies.major_at < 0:
            tallies.major_at = ts
        elif ts - tallies.major_at >= period:
            tallies.major_at = ts
            tallies.owed += self.learner.major_steps * self._batch_size()

    def _batch_size(self) -> int:
        if self.learner.major_period_s:
            return _BATCH_LISTS
        return min(_BATCH_LISTS, max(self.learner.least_batch, self.tallies.lists // 128))

    @property
    def steps_owed(self) -> int:
        if not self.recent or self.tallies.owed <= 0:
            return 0
        return -int(-self.tallies.owed // self._batch_size())

    def step(self) -> float:
        size, learner, tallies = self._batch_size(), self.learner, self.tallies
        tallies.owed -= size
        tallies.steps += 1
        if tallies.unreviewed >= _REVIEWED_LISTS:
            newest = self.matured.newest(min(tallies.unreviewed, 5 * _REVIEWED_LISTS))
            learner.review([held.transition for held in newest])
            tallies.unreviewed = 0
        matured = min(int(size * learner.matured_share), len(self.matured))
        counts = {self.recent: size - matured} | ({self.matured: matured} if matured else {})
        if isinstance(learner, PrioritisedLearner) and (correction := learner.correction) is not None:
            return self._prioritised_step(learner, counts, correction)
        places = {ring: self._rng.integers(len(ring), size=count) for ring, count in counts.items()}
        return learner.step(self._batch(places))

    def _prioritised_step(
        self, learner: PrioritisedLearner[Any, Any], counts: dict[Ring, int], correction: float
    ) -> float:
        drawn = {ring: draw(ring.priorities, count, correction, self._rng) for ring, count in counts.items()}
        batch = self._batch({ring: places for ring, (places, _) in drawn.items()})
        loss, errors = learner.weighted_step(batch, np.concatenate([each for _, each in drawn.values()]))
        for ring, (places, _) in drawn.items():
            ring.priorities[places], errors = priority(errors[: len(places)]), errors[len(places) :]
        return loss

    def _batch(self, places: dict[Ring, Array]) -> list[Any]:
        self._put_in_untaught(places[self.recent], sum(map(len, places.values())))
        return self._examples([ring.held[at] for ring, each in places.items() for at in each.tolist()])

    def _put_in_untaught(self, places: Array, size: int) -> None:
        """By chance alone a list would wait for thousands of others. Of too many, the newest go first."""
        untaught = self.tallies.untaught
        count = min(len(untaught), len(places), math.ceil(size / self._settings.replay_ratio))
        places[:count] = [untaught.pop() % len(self.recent) for _ in range(count)]  # erasure may shrink it

    def _examples(self, chosen: list[Held]) -> list[Any]:
        for held in chosen:
            if held.example is None:
                held.example = self.learner.example(held.transition)
        return [held.example for held in chosen]

    def held_out_examples(self) -> list[Any]:
        return self._examples(self.held_out.held)

    def latest_examples(self, count: int) -> list[Any]:
        return self._examples(self.recent.newest(count))

    def diagnosis(self) -> str | None:
        """Why nothing is being learned, if that is so."""
        tallies = self.tallies
        if not tallies.lists:
            return (
                "no list has closed yet: learning starts once an impression is "
                f"{self._settings.click_window_s:g} s old (learning.click_window_s)"
            )
        recent = [
            reward for held in self.recent.newest(_DIAGNOSED_LISTS) for reward in held.transition.rewards
        ]
        if len(recent) >= 20 and not any(recent):
            return (
                f"the last {len(recent):,} shown items have no click, so there is nothing to learn: "
                "check that clicks are published, with their impression's request_id"
            )
        if len(recent) >= 20 and all(recent):
            return (
                f"the last {len(recent):,} shown items were all clicked, so there is nothing to compare: "
                "check that impressions are published, with their click's request_id"
            )
        return None

    def save(self) -> SavedTraining:
        rings, rng = [ring.save() for ring in self._rings], json.dumps(self._rng.bit_generator.state)
        return SavedTraining(safetensors.torch.save(self.learner.state()), rings, self.tallies, rng)

    def fits(self, saved: SavedTraining) -> bool:
        """Whether the saved weights are for this network."""
        own, theirs = (
            {name: each.shape for name, each in state.items() if not name.startswith("optimiser/")}
            for state in (self.learner.state(), safetensors.torch.load(saved.learner))
        )
        return own == theirs

    def load(self, saved: SavedTraining, *, weights: bool = True) -> None:
        """Without `weights`, as when the network has changed shape, it learns the saved lists afresh."""
        for ring, saved_ring in zip(self._rings, saved.rings, strict=True):
            ring.load(saved_ring)
        self.tallies = saved.tallies
        self._rng.bit_generator.state = json.loads(saved.rng)
        if weights:
            self.learner.load(safetensors.torch.load(saved.learner))
        else:
            self.tallies.owed = self._settings.replay_ratio * len(self.recent)
