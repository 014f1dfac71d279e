"""One user's profile and last lists, read from the ends of the topics. No role keeps an index for this."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec
from msgspec import Struct

from tidefeed.core.admin import Admin
from tidefeed.core.backwards import backwards
from tidefeed.core.events import Features, Item
from tidefeed.core.kafka import Record
from tidefeed.core.records import Decision, decode_pack
from tidefeed.core.settings import ActivenessSettings, Settings
from tidefeed.core.times import format_time
from tidefeed.core.topics import home_partition
from tidefeed.features.catalogue import decode_item
from tidefeed.features.identities import decode_user
from tidefeed.features.profile import Profile, Trail
from tidefeed.features.state import decode_value, join_key, profile_key
from tidefeed.serving.registry import load_surfaces
from tidefeed.web.reasons import Explained, Feedback, explain

LISTS = 5
SEARCH_S = 5.0  # in each topic


class Person(Struct):
    user_id: str
    forgotten: bool = False
    profile: dict[str, Any] | None = None
    features: Features = {}
    lists: list[Explained] = []
    titles: dict[str, str] = {}
    categories: dict[str, str] = {}
    unsearched: list[str] = []  # topics whose older records there was no time for


def describe(profile: Profile, now: float, rule: ActivenessSettings) -> dict[str, Any]:
    def entries(trail: Trail) -> list[dict[str, str]]:
        return [{"item_id": item, "ts": format_time(ts)} for ts, item in trail.entries()]

    visits = profile.visits
    return {
        "activeness": visits.activeness(now, rule),
        "visits": [list(map(format_time, span)) for span in zip(visits.starts, visits.ends, strict=True)],
        "history": profile.history,
        "clicks": entries(profile.clicks),
        "older_clicks": profile.clicks.older,
        "shown": entries(profile.shown),
        "older_shown": profile.shown.older,
        "ads": entries(profile.ads),
        "ad_offers": entries(profile.offers),
        "pages": [msgspec.structs.asdict(page) for page in profile.pages],
        "merged_from": profile.aliases,
    }


class Search:
    def __init__(self, settings: Settings, admin: Admin, user: str) -> None:
        self._settings, self._admin, self._user = settings, admin, user
        self._home = home_partition(user, settings.kafka.partitions)
        self._unsearched: list[str] = []

    def person(self, now: float) -> Person:
        """Without a profile it shows no lists, since the timeline still has those of a forgotten user."""
        person = Person(self._user, unsearched=self._unsearched)
        profile: Profile | None = self._state("profiles", profile_key(self._user))
        if profile is None or profile.forgotten:
            person.forgotten = profile is not None
            return person
        person.profile = describe(profile, now, self._settings.learning.activeness)
        if profile.traits and (record := self._state("joins", join_key(self._user, "", "user"))):
            person.features = decode_user(record.data).features
        person.lists = self._lists(profile)
        listed = {item.item_id for each in person.lists for item in each.items}
        items = self._items(listed | set(profile.clicks.items))
        person.titles = {item.item_id: item.title[:300] for item in items if item.title}
        person.categories = {item.item_id: str(item.category)[:100] for item in items if item.category}
        return person

    def _records(self, topic: str, partition: int) -> Iterator[Record]:
        deadline = time.monotonic() + SEARCH_S
        with closing(backwards(self._settings.kafka, self._admin, (topic, partition))) as records:
            for record in records:
                yield record
                if time.monotonic() > deadline:
                    self._unsearched.append(topic)
                    return

    def _latest(self, topic: str, partition: int, keys: set[str]) -> list[bytes]:
        wanted, found = {key.encode() for key in keys}, []
        for record in self._records(topic, partition) if wanted else ():
            if record.key in wanted:
                wanted.remove(record.key)
                found.append(record.value)
                if not wanted:
                    break
        return [value for value in found if value]

    def _state(self, topic: str, key: str) -> Any:
        return next(map(decode_value, self._latest(topic, self._home, {key})), None)

    def _items(self, ids: set[str]) -> list[Item]:
        return list(map(decode_item, self._latest("catalogue", 0, ids)))

    def _lists(self, profile: Profile) -> list[Explained]:
        decisions: dict[str, Decision] = {}
        feedback, mark = Feedback(), msgspec.msgpack.encode(self._user)
        for record in self._records("timeline", self._home):
            for entry in reversed(decode_pack(record.value).entries) if mark in record.value else ():
                event = entry.event
                if entry.user != self._user or getattr(event, "ts", 0) <= profile.erased_until:
                    continue
                if isinstance(event, Decision):
                    decisions[event.request_id] = event
                else:
                    feedback.add(event)
            if len(decisions) >= LISTS:
                break
        latest = sorted(decisions.values(), key=lambda decision: -decision.ts)[:LISTS]
        surfaces = load_surfaces(self._settings)
        return [explain(decision, feedback, surfaces) for decision in latest]
