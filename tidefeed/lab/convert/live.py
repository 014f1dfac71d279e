"""A deployment's own topics as an event file, with the propensities of the lists that it served."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from tidefeed.core.admin import Admin
from tidefeed.core.errors import DamagedError, InvalidEventError
from tidefeed.core.events import OWN_RANKER, TOPIC_OF, AnyEvent, Click, Impression, Item, Request, User
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.parsing import Parser
from tidefeed.core.records import Decision, decode_pack
from tidefeed.core.settings import Settings
from tidefeed.features.catalogue import decode_item
from tidefeed.features.join import UNPLACED, Join, Served, precedence
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import MAX_TAUGHT
from tidefeed.features.state import PROFILE_PREFIX, decode_value
from tidefeed.lab.convert.forgotten import Forgotten
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.writer import Writer, writing

_KIND_OF: dict[str, Any] = {topic: kind for kind, topic in TOPIC_OF.items()}


class _Answer(Struct, tag_field="type", tag="answer"):
    ts: float
    user_id: str | None
    items: list[str]
    propensities: list[float | None]


Part = AnyEvent | _Answer


def export(settings: Settings, output: Path, since: float = 0.0, report: Report | None = None) -> Report:
    report = report or Report()
    with writing(output, report) as writer, closing(Forgotten(report)) as forgotten:
        parts = Sorter[Part](Part, report, "joining lists")
        for key, part in _read(settings, report, forgotten):
            parts.add(key, part.ts, part)
        forgotten.settle()
        for key, group in parts.groups():
            if key.startswith("list"):
                _add_list(writer, list(group), since, forgotten)
                continue
            previous = None
            for event in group:  # the catalogue repeats what is still in `items`
                stands = isinstance(event, Item | User) or event.ts >= since
                if stands and event != previous and not forgotten.covers(_user_of(event), event.ts):
                    _add(writer, event, key)
                previous = event
    return report


def _read(settings: Settings, report: Report, forgotten: Forgotten) -> Iterator[tuple[str, Part]]:
    """Everything up to the present end of the topics, keyed by what must be judged together."""
    Admin(settings.kafka).require_topics()
    parser, done = Parser(settings.surfaces, settings.learning.rewards), 0
    with closing(Follower(settings.kafka)) as reader:
        for topic in (*_KIND_OF, "timeline", "catalogue", "profiles"):
            reader.follow(topic)
        for records in reader.to_end():
            report.progress("reading the topics", done := done + len(records), None)
            for record in records:
                try:
                    yield from _parts(record, parser, forgotten)
                except InvalidEventError as error:
                    report.refuse(f"{record.topic}[{record.partition}]@{record.offset}", error)
                except DamagedError as error:
                    if record.topic == "profiles":  # it may be the only word that someone is forgotten
                        raise
                    report.refuse(f"{record.topic}[{record.partition}]@{record.offset}", error)


def _parts(record: Record, parser: Parser, forgotten: Forgotten) -> Iterator[tuple[str, Part]]:
    if record.topic in _KIND_OF:
        event = parser.record(_KIND_OF[record.topic], record.value, record.arrived)
        if isinstance(event, User):
            forgotten.see_record(event)
        yield _key(event), event
    elif not record.value:
        return
    elif record.topic == "catalogue":
        yield _key(item := decode_item(record.value)), item
    elif record.topic == "timeline":
        for entry in decode_pack(record.value).entries:
            if isinstance(made := entry.event, Decision):
                answer = _Answer(made.ts, entry.user or None, made.items, made.propensities)
                yield f"list {made.request_id}", answer
    elif isinstance(profile := decode_value(record.value), Profile):
        forgotten.see_profile(record.key.decode().removeprefix(PROFILE_PREFIX), profile)


def _key(event: AnyEvent) -> str:
    if isinstance(event, Request | Impression | Click) and event.request_id:
        return f"list {event.request_id}"
    return f"item {event.item_id}" if isinstance(event, Item) else f"user {event.user_id}"


def _user_of(part: Part) -> str | None:
    return None if isinstance(part, Item) else part.user_id


def _add_list(writer: Writer, parts: list[Part], since: float, forgotten: Forgotten) -> None:
    if parts[0].ts < since:
        return
    # Feedback with no user is its request's. With another user, it is a list of its own.
    owner = next((_user_of(part) for part in parts if isinstance(part, Request | _Answer)), None)
    if not any(isinstance(part, Request | _Answer) for part in parts):
        owner = next(filter(None, map(_user_of, parts)), None)
    lists: dict[str | None, list[Part]] = {}
    for part in parts:
        lists.setdefault(_user_of(part) or owner, []).append(part)
    for user, own in lists.items():
        if forgotten.covers(user, own[0].ts):
            continue
        slots = _earned(own)
        for part in own:
            if isinstance(part, Impression) and slots is not None:
                _mark(part, slots, writer.report)
            if isinstance(part, Request):
                part.reply_to = None  # that topic belongs to this deployment
            if not isinstance(part, _Answer):
                _add(writer, part, _key(part))


def _earned(parts: list[Part]) -> dict[str, tuple[int, float | None]] | None:
    """Each shown item's slot and propensity, as the join would find them. None if the list was not ours."""
    answers = [part for part in parts if isinstance(part, _Answer)]
    if not answers or any(isinstance(part, Impression) and part.ranker != OWN_RANKER for part in parts):
        return None
    first = answers[0]
    join = Join("", "", first.ts, 0, 0)
    join.served = Served(first.items[:MAX_TAUGHT], first.propensities[:MAX_TAUGHT], [], 0, False)
    join.foreign = any((a.items, a.propensities) != (first.items, first.propensities) for a in answers)
    for part in parts:
        sightings = []
        if isinstance(part, Impression):
            stated = part.positions or [-1] * len(part.items)
            sightings = [(item, (part.ts, n, stated[n], 0.0)) for n, item in enumerate(part.items)]
        elif isinstance(part, Click):
            sightings = [(part.item_id, (part.ts, UNPLACED, -1, 0.0))]
        for item, sighting in sightings:
            join.shown[item] = min(sighting, join.shown.get(item, sighting), key=precedence)
    if not join.shown:
        return None
    return {
        item: (slot, None if served is None else first.propensities[served] or None)
        for item, slot, served in zip(*join.layout(math.inf), strict=True)
    }


def _mark(impression: Impression, slots: dict[str, tuple[int, float | None]], report: Report) -> None:
    found = [slots.get(item, (n, None)) for n, item in enumerate(impression.items)]
    impression.propensities = None
    if any(propensity for _, propensity in found):
        report.note("{} impressions carry the propensities with which they were served")
        impression.propensities = [propensity and min(propensity, 1.0) for _, propensity in found]
        # A propensity is for one slot, which an impression of part of a list does not show by itself.
        impression.positions = impression.positions or [slot for slot, _ in found]


def _add(writer: Writer, event: Part, tie: str) -> None:
    writer.add(msgspec.to_builtins(event) | {"ts": round(event.ts * 1000)}, tie)
