"""From a request to its recommendation and its decision."""

import logging
import math
from collections.abc import Callable
from random import Random

from tidefeed.core.codec import Array
from tidefeed.core.events import RankedItem, Recommendation, Request
from tidefeed.core.records import Decision
from tidefeed.core.settings import Settings
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import MAX_TAUGHT, Snapshot, observe
from tidefeed.serving.baselines import Trending
from tidefeed.serving.bundle import CACHED_ITEMS
from tidefeed.serving.policy import LearnedPolicy, ListOptions, Policy, Slate
from tidefeed.serving.registry import load_surfaces
from tidefeed.serving.retrieval import Retriever

ARM = "main"
MAX_RETRIEVED = 1000
_NOBODY = Profile()
_WARM_ITEMS = 256  # at a time, so that the serving thread never waits long for the interpreter
_LATE_DEPTH = 4  # a late answer looks at this many candidates for each slot before it looks at them all
log = logging.getLogger(__name__)


class Ranker:
    def __init__(
        self, settings: Settings, catalogue: Catalogue, profiles: Callable[[str], Profile | None], seed: int
    ) -> None:
        self.surfaces = load_surfaces(settings)
        self.retriever = Retriever(catalogue, seed)
        self._catalogue = catalogue
        self._profiles = profiles
        self._rule = settings.learning.activeness
        self._rng = Random(seed)
        self._stand_in = Trending(ListOptions())
        self._policies: dict[str, tuple[Policy, int]] = {
            name: (surface.new("policy"), 0) for name, surface in self.surfaces.items() if not surface.learns
        }

    def install(self, surface: str, policy: LearnedPolicy, version: int) -> None:
        """Warm the policy on the latest items, and swap it in. It is safe from another thread."""
        # Serials are read before tokens and written after them, so a race can only fill a stale serial.
        serials = self._catalogue.serials.copy()
        (rows,) = (serials > max(0, serials.max(initial=0) - CACHED_ITEMS // 2)).nonzero()
        for start in range(0, len(rows), _WARM_ITEMS):
            part = rows[start : start + _WARM_ITEMS]
            policy.warm(serials[part], self._catalogue.tokens[part])
        self._policies[surface] = policy, version

    def version(self, surface: str) -> int:
        return self._policies[surface][1] if surface in self._policies else 0

    def answer(
        self, request: Request, at: float, fallback: str | None = None
    ) -> tuple[Recommendation, Decision | None]:
        """`fallback` asks for the cheap answer, and says why. Nothing is recorded of a forgotten user."""
        user = request.user_id or ""
        profile = (user and self._profiles(user)) or _NOBODY
        rows = self._candidates(request, profile, at, hurried=fallback is not None)
        k, version = min(request.k, len(rows)), self.version(request.surface)
        packed = None
        if fallback or not k:
            slate = Slate(list(range(k)), [0.0] * k, [1.0] * k)
        else:
            snapshot = observe(self._catalogue, self._rule, profile, request.context, rows, request.ts, at)
            slate, version, fallback = self._choose(request, snapshot, k)
            if profile.as_of <= at:
                packed = snapshot.select(slate.picks[:MAX_TAUGHT]).pack()
        items = self._catalogue.ids.take(rows.take(slate.picks)).tolist()
        ranked = list(map(RankedItem, items, slate.scores, slate.propensities))
        model = self.surfaces[request.surface].model
        answer = Recommendation(
            request.request_id, request.user_id, request.surface, ranked, model, version, ARM, fallback
        )
        if profile.forgotten:
            return answer, None
        if user and request.candidates is None:
            self.retriever.remember(user, items, request.ts)
        return answer, Decision(
            request.request_id,
            request.ts,
            request.surface,
            items,
            slate.propensities,
            slate.credits,
            slate.duel,
            model,
            version,
            request.context,
            packed,
        )

    def refuse(self, request_id: str, user_id: str | None, surface: str, error: str) -> Recommendation:
        model = self.surfaces[surface].model if surface in self.surfaces else ""
        return Recommendation(
            request_id, user_id, surface, [], model, self.version(surface), ARM, error=error
        )

    def _choose(self, request: Request, snapshot: Snapshot, k: int) -> tuple[Slate, int, str | None]:
        reader = request.user_id or request.request_id
        policy, version = self._policies.get(request.surface, (None, 0))
        if policy is None:
            return self._stand_in.choose(snapshot, k, reader, self._rng), version, "no_model"
        try:
            slate = policy.choose(snapshot, k, reader, self._rng)
            if not math.isfinite(sum(slate.scores)):
                raise FloatingPointError("a score is not finite")
        except Exception:  # one request must not take the scorer down, and again on every restart
            log.exception("version %d of %s failed on a request", version, request.surface)
            return self._stand_in.choose(snapshot, k, reader, self._rng), version, "model_error"
        return slate, version, None

    def _candidates(self, request: Request, profile: Profile, at: float, *, hurried: bool) -> Array:
        if request.candidates is None:
            k = min(request.k, MAX_RETRIEVED)
            return self.retriever.retrieve(request.user_id or "", profile, request.exclude, k, request.ts, at)
        ids = request.candidates
        if request.exclude:
            excluded = set(request.exclude)
            ids = [item for item in ids if item not in excluded]
        if hurried and len(rows := self._live(ids[: _LATE_DEPTH * request.k], request.ts)) >= request.k:
            return rows
        return self._live(ids, request.ts)

    def _live(self, ids: list[str], ts: float) -> Array:
        rows = self._catalogue.rows(ids)
        return rows[self._catalogue.expires.take(rows) > ts]
