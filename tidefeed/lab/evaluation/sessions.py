"""The online test of DEERS and DeepPage: total reward in sessions with a user model fitted on other users."""

import copy
from collections.abc import Callable, Sequence
from random import Random

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Request
from tidefeed.core.settings import Settings
from tidefeed.features.join import reward
from tidefeed.features.sampling import in_sample
from tidefeed.lab.evaluation import bootstrap
from tidefeed.lab.evaluation.bootstrap import Figure
from tidefeed.lab.evaluation.contenders import BASELINES, baseline_surface, contenders, new_loop
from tidefeed.lab.evaluation.episodes import page_size, react
from tidefeed.lab.evaluation.prequential import ids_of
from tidefeed.lab.evaluation.usermodel import CLASSES, Accuracy, Reader, UserModel
from tidefeed.lab.history import History, Logged
from tidefeed.lab.loop import Loop
from tidefeed.lab.pace import learn

_FITTED, _HELD_OUT = 0.5, 0.1  # shares of the users; the models learn from those above the first
_LEAST_ROWS = 100
_POOL, _CANDIDATES = 1000, 100
_STEP_S = 5.0


class Simulation(Struct):
    simulated: bool
    user_model: Accuracy
    sessions: int
    page: int  # items in each answer
    rewards: dict[str, dict[str, Figure]]  # by model, then by the session's length


def _among(logged: Logged, share: float) -> bool:
    return in_sample("user model", logged.user or logged.request_id, share)


class Simulator:
    def __init__(self, history: History, settings: Settings, models: Sequence[str]) -> None:
        self._history, self._seed, lists = history, settings.learning.seed, history.lists
        self._surface = lists[-1].surface
        self.contenders = contenders(settings, models, {logged.surface for logged in lists})
        sizes = [len(logged.shown) for logged in lists]
        fitted, held_out = (np.repeat([_among(e, s) for e in lists], sizes) for s in (_FITTED, _HELD_OUT))
        latest = [logged for logged in reversed(lists) if logged.surface == self._surface]
        self._users = list(dict.fromkeys(e.user for e in latest if e.user and not _among(e, _FITTED)))
        if held_out.sum() < _LEAST_ROWS or not self._users or not any(logged.kinds for logged in lists):
            raise TidefeedError(
                f"{history.file.path} is too small for a user model: it needs clicks, user ids, and about "
                f"{_LEAST_ROWS / _HELD_OUT:,.0f} shown items spread over many users"
            )
        self._pool = list(dict.fromkeys(item for logged in latest for item in logged.shown))[:_POOL]
        self._model = UserModel(lists, history.items, settings.learning.rewards)
        self._model.fit(fitted & ~held_out, self._seed)
        self._accuracy = self._model.accuracy(held_out)
        self._rewards = np.array([reward(kinds, settings.learning.rewards) for kinds in self._model.kinds])

    def run(self, sessions: int, lengths: Sequence[int], progress: Callable[[int], None]) -> Simulation:
        """A short session is the start of the longest. The weights stand still, and the profiles move."""
        users, loops = (
            self._users[:sessions],
            {name: new_loop(each) for name, each in self.contenders.items()},
        )
        page = max(
            page_size(loop, self._surface) for loop in loops.values()
        )  # or slots would differ in worth
        earned = {}
        for name, loop in loops.items():
            clock = learn(self._history, loop, progress, lambda logged: not _among(logged, _FITTED))
            loop.advance(clock)  # publishes
            earned[name] = self._play(loop, self._surface, users, clock, page, max(lengths))
        for name in BASELINES:
            if name not in earned:
                earned[name] = self._play(loop, baseline_surface(name), users, clock, page, max(lengths))
        rewards = {}
        for name, each in earned.items():
            totals = np.array([each[:, :length].sum(axis=1) for length in lengths])
            draws = bootstrap.means(totals, np.arange(len(users)), len(users), self._seed).T
            rewards[name] = {f"{n} items": bootstrap.figure(d) for n, d in zip(lengths, draws, strict=True)}
        return Simulation(True, self._accuracy, len(users), page, rewards)

    def _play(
        self, loop: Loop, surface: str, users: list[str], start: float, page: int, length: int
    ) -> Array:
        """[users, length] rewards. Every model meets the same luck, and items repeat only once used up."""
        model, rng = self._model, Random(self._seed)
        luck = np.random.default_rng(self._seed).random((len(users), length + page))
        earned, seen = np.zeros_like(luck), [set[str]() for _ in users]
        readers: list[Reader] = [copy.deepcopy(model.readers[user]) for user in users]
        for step, done in enumerate(range(0, length, page)):
            ts, request_id, shown = start + _STEP_S * step, f"simulated {surface} {step}", []
            for number, user in enumerate(users):
                if len(self._pool) - len(seen[number]) < page:
                    seen[number].clear()
                left = [item for item in self._pool if item not in seen[number]]
                offer = rng.sample(left, min(_CANDIDATES, len(left)))
                answer = loop.send(Request(request_id, user, surface, page, offer, ts=ts))
                items = ids_of(answer)
                seen[number].update(items or offer)  # with no answer, all of these have expired
                shown += [(number, slot, item) for slot, item in enumerate(items)]
            if not shown:
                continue
            rows = np.array([readers[n].facing(model.numbers[item], slot) for n, slot, item in shown])
            kinds: dict[int, dict[str, list[str]]] = {}
            for (number, slot, item), bounds in zip(shown, model.chances(rows).cumsum(1), strict=True):
                outcome = min(int(bounds.searchsorted(luck[number, done + slot])), len(CLASSES) - 1)
                readers[number].take(model.numbers[item], outcome)
                earned[number, done + slot] = self._rewards[outcome]
                kinds.setdefault(number, {})[item] = model.kinds[outcome]
            for number, own in kinds.items():
                react(loop, request_id, users[number], ts + 1, own)
        return earned[:, :length]
