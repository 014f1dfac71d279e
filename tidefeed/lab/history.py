"""A log that another ranker made, read as lists, and told to a `Loop` as it happened."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path

from msgspec.structs import replace

from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import DEFAULT_SURFACE, AnyEvent, Click, Impression, Item, Request
from tidefeed.core.parsing import Parser
from tidefeed.core.settings import Settings
from tidefeed.features.catalogue import precedence
from tidefeed.lab.eventfile import EventFile

LOG_RANKER = "log"
_PROGRESS_EVERY = 2000


@dataclass(slots=True)
class Logged:
    """One list of the log, with all that ever came of it."""

    request_id: str
    user: str | None
    ts: float  # of its first event
    surface: str = DEFAULT_SURFACE
    requested: bool = False
    offered: int = 0  # how many candidates the request names
    late_request: Request | None = None  # one whose own feedback has an earlier time
    shown: dict[str, tuple[int | None, float | None]] = field(default_factory=dict)  # item → slot, propensity
    kinds: dict[str, list[str]] = field(default_factory=dict)

    def pool(self) -> list[str]:
        """What was shown, in an order that tells nothing of the logging ranker's opinion."""
        return sorted(self.shown, key=lambda item: blake2b(f"{self.request_id}/{item}".encode()).digest())


class _AnyName(list[str]):
    def __contains__(self, name: object) -> bool:
        return True


class History:
    """With `any_surface` the log may name surfaces that the settings lack."""

    def __init__(self, path: Path, settings: Settings, *, any_surface: bool = False) -> None:
        self.file = EventFile(path)
        self._parser = Parser(_AnyName() if any_surface else settings.surfaces, settings.learning.rewards)
        self.click_window_s = settings.learning.click_window_s
        self.items: dict[str, Item] = {}
        self._lists: dict[str | tuple[str, str], Logged] = {}
        self.size = 0
        for event in self.file.events(self._parser):
            self.size += 1
            if isinstance(event, Item):
                held = self.items.get(event.item_id)
                self.items[event.item_id] = max(held, event, key=precedence) if held else event
            elif logged := self._list_of(event):
                _note(logged, event)
        if not self.size:
            first = "".join(f" ({problem})" for problem in self.file.problems[:1])
            raise TidefeedError(
                f"{path} has no events{first}; each line is one JSON object with `type` and `ts`, "
                "as `tidefeed convert` writes them"
            )
        self.lists = list(self._lists.values())  # in time order
        if not any(logged.shown for logged in self.lists):
            raise TidefeedError(f"{path} has no impressions, and only shown items teach; add them")

    def _list_of(self, event: AnyEvent) -> Logged | None:
        """Feedback with no user joins its request's, and with another user is a separate list."""
        if not isinstance(event, Request | Impression | Click) or event.request_id is None:
            return None
        request_id, user = event.request_id, event.user_id
        found = self._lists.get(request_id) or self._lists.setdefault(
            request_id, Logged(request_id, user, event.ts)
        )
        if user in (None, found.user):
            return found
        if found.user is None and not found.requested:
            found.user = user
            return found
        return self._lists.setdefault((request_id, user or ""), Logged(request_id, user, event.ts))

    def events(self, progress: Callable[[int], None]) -> Iterator[tuple[AnyEvent, Logged | None]]:
        """The log as a deployment in the shadow of its ranker would get it.

        Each list has one request, before any of its feedback, which asks for every candidate. All feedback
        names another ranker, so no list of ours is taken to have been shown.
        """
        begun: set[int] = set()
        marked: set[int] = set()
        for count, event in enumerate(self.file.events(self._parser), 1):
            if count % _PROGRESS_EVERY == 0:
                progress(_PROGRESS_EVERY)
            logged = self._list_of(event)
            if logged is None:
                yield event, None
                continue
            if id(logged) not in begun:
                begun.add(id(logged))
                yield _request(logged, event), logged
            if isinstance(event, Click) and id(logged) not in marked:
                yield Impression(logged.request_id, [], logged.user, ranker=LOG_RANKER, ts=event.ts), logged
            if isinstance(event, Impression):
                event.ranker = LOG_RANKER
            if isinstance(event, Impression | Click):
                marked.add(id(logged))
                event.user_id = logged.user
                yield event, logged


def _note(logged: Logged, event: AnyEvent) -> None:
    if isinstance(event, Request) and not logged.requested:
        logged.requested, logged.surface = True, sys.intern(event.surface)
        logged.offered = len(event.candidates or ())
        logged.late_request = event if event.ts > logged.ts else None
    elif isinstance(event, Impression):
        if event.surface and not logged.requested:
            logged.surface = sys.intern(event.surface)
        placed = sum(slot is not None for slot, _ in logged.shown.values())
        for order, item in enumerate(event.items):
            if logged.shown.get(item, (None,))[0] is None:
                slot = event.positions[order] if event.positions else placed
                propensity = event.propensities[order] if event.propensities else None
                logged.shown[sys.intern(item)] = slot, propensity
                placed += 1
    elif isinstance(event, Click):
        logged.shown.setdefault(sys.intern(event.item_id), (None, None))
        logged.kinds.setdefault(sys.intern(event.item_id), []).append(sys.intern(event.kind))


def _request(logged: Logged, first: AnyEvent) -> Request:
    request = first if isinstance(first, Request) else logged.late_request
    if request is None:
        context = first.context if isinstance(first, Impression) else {}
        request = Request(logged.request_id, surface=logged.surface, context=context)
    candidates = logged.pool() if request.candidates is None else request.candidates
    return replace(
        request,
        ts=logged.ts,
        user_id=logged.user,
        candidates=candidates,
        k=len(candidates),
        pinned=[],
        ads=[],
    )
