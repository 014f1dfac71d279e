"""The offline test of DEERS and DeepPage: re-rank a visit's own items, reading the logged feedback."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from tidefeed.core.events import Click, Impression, Request
from tidefeed.core.settings import Settings
from tidefeed.features.state import decode_value, encode_value, profile_key
from tidefeed.features.timeline import Timeline
from tidefeed.lab.evaluation.prequential import ids_of
from tidefeed.lab.history import Logged
from tidefeed.lab.loop import Loop

CUTOFFS = (20, 40)  # DeepPage's and DEERS's
MAX_ITEMS = 200
_STEP_S = 0.01


def episodes_of(lists: Iterable[Logged], gap_s: float) -> dict[int, Logged]:
    """Each visit to a surface as one list, by the `id` of its first. Those with nothing to order go."""
    episodes: dict[int, Logged] = {}
    latest: dict[tuple[str | None, str], tuple[Logged, float]] = {}
    for logged in lists:
        episode, last = latest.get((logged.user, logged.surface), (None, 0))
        if episode is None or logged.user is None or logged.ts - last >= gap_s:
            episode = episodes[id(logged)] = Logged(logged.request_id, logged.user, logged.ts, logged.surface)
        latest[logged.user, logged.surface] = episode, logged.ts
        for item in logged.shown:
            if item in episode.shown or len(episode.shown) < MAX_ITEMS:
                episode.shown[item] = None, None
                if item in logged.kinds:
                    episode.kinds.setdefault(item, []).extend(logged.kinds[item])
    return {key: episode for key, episode in episodes.items() if len(episode.shown) > 1 and episode.kinds}


def page_size(loop: Loop, surface: str) -> int:
    """1 unless the surface is a grid."""
    return math.prod(loop.ranker.surfaces[surface].grid or (1,))


def rerank(loop: Loop, settings: Settings, request: Request, episode: Logged, size: int) -> dict[str, float]:
    """Scores that fall in the order in which the items were emitted, `size` at a time.

    The feedback goes to a scratch timeline that holds a copy of the profile, and is thrown away with it.
    """
    real, key = loop.timeline, profile_key(episode.user or "")
    views = {name: surface.options.view for name, surface in loop.ranker.surfaces.items()}
    loop.timeline = Timeline(settings, lambda: loop.catalogue, views)
    if profile := real.state.get(key):
        loop.timeline.state.put(key, decode_value(encode_value(profile)))
    pool, scores = episode.pool(), dict[str, float]()
    try:
        while pool:
            ts, step = request.ts + _STEP_S * len(scores), f"step {len(scores)}"
            answer = loop.send(replace(request, request_id=step, ts=ts, candidates=pool, k=size))
            if not (page := ids_of(answer)):
                break
            scores |= {item: -rank for rank, item in enumerate(page, len(scores))}
            pool = [item for item in pool if item not in scores]
            if pool:
                react(loop, step, episode.user, ts + _STEP_S / 2, {i: episode.kinds.get(i, []) for i in page})
    finally:
        loop.timeline.state.close()
        loop.timeline = real
    return scores


def react(loop: Loop, request_id: str, user: str | None, ts: float, kinds: dict[str, list[str]]) -> None:
    """Show these items, and click each with its kinds."""
    loop.send(Impression(request_id, list(kinds), user, ts=ts))
    for item, own in kinds.items():
        for kind in own:
            loop.send(Click(item, request_id, user, kind, ts=ts))
