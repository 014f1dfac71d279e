"""One timeline partition, driven by hand."""

from tidefeed.core.events import Click, Impression, Request
from tidefeed.core.records import Entry, Pack, decode_lesson
from tidefeed.core.settings import Settings
from tidefeed.features.state import profile_key
from tidefeed.features.timeline import Timeline
from tidefeed.serving.ranker import Ranker
from tidefeed.serving.registry import load_views, new_catalogue

T0 = 1_700_000_000.0
ABC = ["a", "b", "c"]


class Partition:
    """A timeline whose events are given in seconds after T0, and arrive at their `ts` unless told."""

    def __init__(self, surface=None, **learning):
        self.settings = Settings(
            learning={"long_share": 0, "long_per_hour": 0} | learning,
            surfaces={"default": surface or {"model": "random"}},
        )
        self.catalogue = new_catalogue(self.settings)
        self.timeline = Timeline(self.settings, lambda: self.catalogue, load_views(self.settings))
        self.ranker = Ranker(self.settings, self.catalogue, self.profile, 0)
        self.totals, self.lessons = self.timeline.progress.totals, []

    def profile(self, user="u"):
        return self.timeline.state.get(profile_key(user))

    def decide(self, request_id="r", ts=0, user="u", items=ABC):
        request = Request(request_id, user or None, candidates=items, ts=T0 + ts)
        return self.ranker.answer(request, request.ts)[1]

    def put(self, event, at=None, user="u"):
        self.timeline.apply(Pack([Entry(event.ts if at is None else T0 + at, user, event)]))
        return event

    def serve(self, request_id="r", ts=0, user="u"):
        return self.put(self.decide(request_id, ts, user), user=user).items

    def show(self, items, ts=1, request_id="r", user="u", at=None, **fields):
        self.put(Impression(request_id, items, ts=T0 + ts, **fields), at, user)

    def click(self, item, ts=2, request_id="r", user="u", at=None, kind="click"):
        self.put(Click(item, request_id, kind=kind, ts=T0 + ts), at, user)

    def until(self, seconds):
        """The transitions published by moving the clock there."""
        for _, block in self.timeline.tally.drain():
            self.catalogue.count(0, block)
        self.timeline.advance(T0 + seconds)
        new = list(map(decode_lesson, self.timeline.assembler.drain()))
        self.lessons += new
        return new
