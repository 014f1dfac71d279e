"""From a request to its recommendation and its decision."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.events import DEFAULT_K, RankedItem, Recommendation, Request
from tidefeed.core.records import Decision
from tidefeed.core.settings import MAIN_ARM, Settings
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import MAX_TAUGHT, Snapshot, observe
from tidefeed.features.state import PROFILE_PREFIX
from tidefeed.serving.ads import AdDesk, Organic
from tidefeed.serving.baselines import Trending
from tidefeed.serving.bundle import CACHED_ITEMS
from tidefeed.serving.exploration import draw_greedy, top
from tidefeed.serving.filters import allowed
from tidefeed.serving.policy import ListOptions, Order, Slate, Warmable
from tidefeed.serving.profiles import is_forgotten
from tidefeed.serving.registry import Surface, load_surfaces
from tidefeed.serving.retrieval import Retriever
from tidefeed.serving.routing import Router

MAX_RETRIEVED = 1000
_NOBODY = Profile()
_WARM_ITEMS = 512  # at a time, so that the serving thread never waits long for the interpreter
_LATE_DEPTH = 4  # a late answer looks at this many candidates for each slot before it looks at them all
log = logging.getLogger(__name__)

Answer = tuple[Recommendation, Decision | None]  # nothing is recorded of a forgotten user


@dataclass(slots=True)
class Ask:
    request: Request
    at: float  # its arrival
    fallback: str | None = None  # asks for the cheap answer, and says why


@dataclass(slots=True)
class _Job:
    ask: Ask
    surface: Surface
    profile: Profile
    rows: Array
    order: Order
    snapshot: Snapshot | None = None  # absent if no model is to rank it


class Ranker:
    def __init__(
        self, settings: Settings, catalogue: Catalogue, profiles: Callable[[str], Profile | None], seed: int
    ) -> None:
        self.surfaces = load_surfaces(settings)
        self.retriever = Retriever(catalogue, profiles, seed)
        self._catalogue = catalogue
        self._profiles = profiles
        self._rule = settings.learning.activeness
        self._rng = Random(seed)
        self._route = Router(settings)
        self._views = {name: surface.options.view for name, surface in self.surfaces.items()}
        self._stand_in = Trending(ListOptions())
        self._policies: dict[str, tuple[Any, int]] = {
            name: (surface.new("policy"), 0) for name, surface in self.surfaces.items() if not surface.learns
        }
        self._failed: dict[str, int] = {}  # the last version of each surface that did
        self._ads = AdDesk(catalogue, self._rng, self._policies, self._observe)

    def warm(self, surface: str, policy: Warmable) -> Iterator[None]:
        """Fills a policy's cache with the latest items, a slice at a time. It is safe from another thread."""
        catalogue = self._catalogue
        rows = np.unique(catalogue.edits.latest(CACHED_ITEMS // 2))
        for start in range(0, len(rows), _WARM_ITEMS):
            # Serials are read before items and written after them, so a race can only fill a stale serial.
            serials = catalogue.serials[part := rows[start : start + _WARM_ITEMS]]
            policy.warm(serials, (catalogue.cards if self._views[surface].cards else catalogue.tokens)[part])
            yield

    def install(self, surface: str, policy: Any, version: int) -> None:
        self._policies[surface] = policy, version

    def version(self, surface: str) -> int:
        return self._policies[surface][1] if surface in self._policies else 0

    def problems(self) -> list[str]:
        return [
            f"{name}: version {version} has failed on a request, which got the fallback; see the scorer's log"
            for name, version in self._failed.items()
            if version == self.version(name)
        ]

    def forget(self, user: str) -> None:
        self.retriever.forget(user)
        self._ads.caps.forget(user)

    def note(self, key: str, raw: bytes) -> None:
        """Take a change to a profile, as on the `profiles` topic."""
        user = key.removeprefix(PROFILE_PREFIX)
        (self.retriever.touch if raw and not is_forgotten(raw) else self.forget)(user)

    def answer(self, request: Request, at: float, fallback: str | None = None) -> Answer:
        return self.answer_all([Ask(request, at, fallback)])[0]

    def answer_all(self, asks: Sequence[Ask]) -> list[Answer]:
        """Each stage runs for the whole batch, which keeps its code and tables in the processor's cache.

        A user may come only once in a batch, since an answer bears on their next one.
        """
        readers = [self._look_up(ask.request) for ask in asks]
        jobs = [
            _Job(ask, *reader, *self._order(ask.request, *reader, ask.at, hurried=ask.fallback is not None))
            for ask, reader in zip(asks, readers, strict=True)
        ]
        for job in jobs:
            if job.order.k and not job.ask.fallback:
                job.snapshot = self._observe(
                    job.ask.request, job.surface.name, job.profile, job.rows, job.ask.at
                )
        choices = list(map(self._choose, jobs))
        return [self._conclude(job, *choice) for job, choice in zip(jobs, choices, strict=True)]

    def _conclude(self, job: _Job, slate: Slate, version: int, fallback: str | None) -> Answer:
        request, at, surface, profile = job.ask.request, job.ask.at, job.surface, job.profile
        packed = ad = None
        if job.snapshot and profile.as_of <= at:
            packed = job.snapshot.select(slate.picks[:MAX_TAUGHT]).pack()
        rows = job.rows.take(slate.picks)
        items = self._catalogue.ids.take(rows).tolist()
        user = "" if profile.forgotten else request.user_id or ""
        if user and request.candidates is None:
            self.retriever.remember(user, items, request.ts)
        if surface.settings.ads and items and fallback in (None, "no_model", "model_error"):
            ad = self._ads.add(request, surface, profile, at, Organic(rows, job.order, slate, items))
        answer = self._recommendation(request, surface, items, slate, version, fallback)
        if ad and ad.slot is not None:
            answer.items[ad.slot].ad = True
        if profile.forgotten:
            return answer, None
        return answer, Decision(
            request.request_id,
            request.ts,
            surface.name,
            items,
            slate.propensities,
            slate.credits,
            slate.duel,
            surface.model,
            version,
            request.context,
            packed,
            slate.scores,
            ad,
        )

    def scores(self, request: Request, at: float) -> Recommendation:
        """Every candidate by its score, with no exploration, pin, cap or ad. Nothing is recorded."""
        surface, profile = self._look_up(request)
        rows = self._candidates(request, profile, DEFAULT_K, at, hurried=False)
        policy, version = self._policies.get(surface.name, (None, 0))
        scores = np.zeros(0)
        if len(rows):
            scores = (policy or self._stand_in).score(self._observe(request, surface.name, profile, rows, at))
        picks = top(scores, len(rows))
        slate = Slate(picks, scores[picks].tolist(), [1.0] * len(picks))
        items = self._catalogue.ids[rows[picks]].tolist()
        return self._recommendation(request, surface, items, slate, version, None if policy else "no_model")

    def refuse(self, request_id: str, user_id: str | None, surface: str, error: str) -> Recommendation:
        model = self.surfaces[surface].model if surface in self.surfaces else ""
        return Recommendation(
            request_id, user_id, surface, [], model, self.version(surface), MAIN_ARM, error=error
        )

    def _look_up(self, request: Request) -> tuple[Surface, Profile]:
        user = request.user_id
        name = self._route(request.surface, user or request.request_id)
        return self.surfaces[name], (user and self._profiles(user)) or _NOBODY

    @staticmethod
    def _recommendation(
        request: Request, surface: Surface, items: list[str], slate: Slate, version: int, fallback: str | None
    ) -> Recommendation:
        ranked = list(map(RankedItem, items, slate.scores, slate.propensities))
        if grid := surface.grid:
            for slot, item in enumerate(ranked):
                item.row, item.col = divmod(slot, grid[1])
        return Recommendation(
            request.request_id,
            request.user_id,
            request.surface,
            ranked,
            surface.model,
            version,
            surface.arm,
            fallback,
        )

    def _observe(self, request: Request, name: str, profile: Profile, rows: Array, at: float) -> Snapshot:
        view = self._views[name]
        return observe(
            self._catalogue, self._rule, profile, request.context, rows, request.ts, at, view, name
        )

    def _choose(self, job: _Job) -> tuple[Slate, int, str | None]:
        """The slate, the version, and the reason if it is a fallback."""
        name, snapshot, order = job.surface.name, job.snapshot, job.order
        policy, version = self._policies.get(name, (None, 0))
        if snapshot is None:
            return draw_greedy(np.zeros(len(job.rows)), order, 0, self._rng), version, job.ask.fallback
        if policy is None:
            return self._stand_in.choose(snapshot, order, self._rng), version, "no_model"
        try:
            slate = policy.choose(snapshot, order, self._rng)
            if not math.isfinite(sum(slate.scores)):
                raise FloatingPointError("a score is not finite")
        except Exception:  # one request must not take the scorer down, and again on every restart
            log.exception("version %d of %s failed on a request", version, name)
            self._failed[name] = version
            return self._stand_in.choose(snapshot, order, self._rng), version, "model_error"
        return slate, version, None

    def _order(
        self, request: Request, surface: Surface, profile: Profile, at: float, *, hurried: bool
    ) -> tuple[Array, Order]:
        """The candidates' rows, and the list that is wanted of them."""
        k, catalogue, cap = request.k, self._catalogue, surface.settings.category_cap
        if grid := surface.grid:
            k = grid[0] * grid[1] if k is None else min(k, grid[0] * grid[1])
        k = DEFAULT_K if k is None else k
        rows = self._candidates(request, profile, k, at, hurried=hurried, cap=cap or 0)
        order = Order(0, request.user_id or request.request_id)
        if pins := [pin for pin in request.pinned if pin.position < k]:
            pins.sort(key=lambda pin: pin.position)
            pinned = catalogue.rows([pin.item_id for pin in pins])
            (kept,) = allowed(catalogue, pinned, request, pins=True).nonzero()
            rows = np.concatenate([pinned[kept], rows[~np.isin(rows, pinned, kind="sort")]])
            last = min(k, len(rows)) - len(kept)  # a pin past the end of a short list moves up to it
            order.pins = {min(pins[pin].position, last + index): index for index, pin in enumerate(kept)}
        elif request.candidates is None and not (hurried or request.similar_to) and k > 1 and len(rows) > k:
            share = getattr(surface.options, "uniform_share", 0)
            if (new := self.retriever.debut(request, profile, k * share, at)) is not None:
                rows, order.pins = np.append(new, rows[rows != new]), {min(k, DEFAULT_K) // 2: 0}
        order.k = min(k, len(rows), MAX_RETRIEVED if request.candidates is None else k)
        if cap:
            order.cap, order.categories = cap, catalogue.categories.take(rows).tolist()
        return rows, order

    def _candidates(
        self, request: Request, profile: Profile, k: int, at: float, *, hurried: bool, cap: int = 0
    ) -> Array:
        ids = request.candidates
        if ids is None:
            k = min(k, MAX_RETRIEVED)
            return self.retriever.retrieve(request, profile, k, at, cap=cap, hurried=hurried)
        if request.similar_to:
            ids = [each for each in ids if each != request.similar_to]
        if hurried and not cap and len(rows := self._allowed(ids[: _LATE_DEPTH * k], request)) >= k:
            return rows
        return self._allowed(ids, request)

    def _allowed(self, ids: list[str], request: Request) -> Array:
        rows = self._catalogue.rows(ids)
        return rows[allowed(self._catalogue, rows, request)]
