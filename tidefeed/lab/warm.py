"""Hands what a `Loop` has learned to a running deployment. Each part goes to the role that owns its kind.

Live state always wins: an item by its `ts`, and a profile or an item's counts by being there at all.
"""

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec.structs import replace

from tidefeed.core.codec import encode
from tidefeed.core.errors import DamagedError, TidefeedError
from tidefeed.core.events import Item
from tidefeed.core.kafka import Follower, Sender
from tidefeed.core.records import Entry, Pack, Seed
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.status import ROLES, Monitor
from tidefeed.core.topics import home_partition
from tidefeed.export.checkpoints import SavedSurface
from tidefeed.export.handover import PART_BYTES, Offer, Part, Verdict, decode_handover
from tidefeed.export.probation import UnearnedError
from tidefeed.features.counters import decode_block
from tidefeed.features.profile import Profile
from tidefeed.features.state import PROFILE_PREFIX, profile_key
from tidefeed.lab.loop import Loop
from tidefeed.serving.profiles import is_forgotten

_PATIENCE_S = 300
_PROFILES = 100  # in one timeline record


def offers_of(loop: Loop, *, overrule: bool) -> tuple[dict[str, Offer], dict[str, str]]:
    """The models that pass the gate, and why the others do not. A log cannot teach an ad model."""
    offers, refusals = {}, {}
    for name, training in loop.trainings.items():
        surface, gate = loop.ranker.surfaces[name], loop.gates[name]
        if surface.places_ads or not (training.tallies.steps and training.recent):
            continue
        try:
            bundle = gate.release()
        except (DamagedError, UnearnedError) as error:
            refusals[name] = f"it does not pass the gate: {error}"
            continue
        saved = SavedSurface(surface.model, training.save(), replace(gate.saved, last_good=b""), 0)
        saved.training.erase(None)
        offers[name] = Offer(saved, bundle, gate.checks, overrule)
    return offers, refusals


@dataclass
class Share:
    given: int
    kept: int  # left out, since the deployment has its own


class Courier:
    def __init__(self, kafka: KafkaSettings, monitor: Monitor, tend: Callable[[], None]) -> None:
        self._kafka, self._monitor, self._tend = kafka, monitor, tend
        self._sender = Sender(kafka)

    def items(self, items: Iterable[Item]) -> None:
        for item in items:
            self._sender.send("items", msgspec.json.encode(item), item.item_id)
        self._sender.flush(_PATIENCE_S)
        admin = self._monitor.admin
        ends = admin.offsets(admin.places("items"))

        def read() -> bool:
            done = admin.committed("intake")
            return all(max(0, done.get(place, 0)) >= end for place, end in ends.items())

        self._wait(read, "read the items")

    def state(self, loop: Loop, at: float) -> tuple[Share, Share]:
        """Profiles, and items' counts. The streams role checks again, as it may have met them since."""
        known, counted = self._live_state()
        keys = loop.timeline.state.keys(PROFILE_PREFIX)
        homes: dict[int, list[str]] = {}
        for user in (key.removeprefix(PROFILE_PREFIX) for key in keys if key not in known):
            homes.setdefault(home_partition(user, self._kafka.partitions), []).append(user)
        profiles = 0
        for home, users in homes.items():
            seeds = ((user, _profile(loop, user)) for user in users)
            # A profile that took in a since forgotten id cannot be parted from it.
            entries = (
                Entry(at, user, Seed(profile=encode(profile)))
                for user, profile in seeds
                if not any(known.get(profile_key(alias)) for alias in profile.aliases)
            )
            while some := list(islice(entries, _PROFILES)):
                self._sender.send("timeline", encode(Pack(some)), None, home)
                profiles += len(some)
        counts = Share(0, 0)
        for block in loop.timeline.tally.whole():
            new = [row for row, item in enumerate(block.items) if item not in counted]
            counts = Share(counts.given + len(new), counts.kept + len(block.items) - len(new))
            if new:  # all to one partition, so that a second hand-over at the same time finds them there
                entry = Entry(at, "", Seed(counts=encode(block.select(new))))
                self._sender.send("timeline", encode(Pack([entry])), None, 0)
        self._sender.flush(_PATIENCE_S)
        monitor = self._monitor
        ends = monitor.admin.offsets(monitor.admin.places("timeline"))
        self._wait(
            lambda: all(monitor.progress[place[1]].offset >= end for place, end in ends.items()),
            "applied the profiles",
        )
        return Share(profiles, len(keys) - profiles), counts

    def _live_state(self) -> tuple[dict[str, bool], set[str]]:
        """Whether each profile is of a forgotten user, and the items that have counts."""
        known, counted = {}, set()
        with closing(Follower(self._kafka).follow("profiles").follow("counters")) as reader:
            for record in (record for records in reader.to_end(self._tend) for record in records):
                if record.topic == "counters":
                    counted.update(decode_block(record.value).items)
                elif record.value:
                    known[record.key.decode()] = is_forgotten(record.value)
                else:
                    known.pop(record.key.decode(), None)
        return known, counted

    def models(self, offers: dict[str, Offer]) -> Verdict:
        """Returns once the trainer has checkpointed those that it took."""
        parcel, raw, place = uuid.uuid4().hex, encode(offers), ("handover", 0)
        verdicts: list[Verdict] = []
        with closing(Follower(self._kafka)) as reader:
            reader.follow("handover", [0], self._monitor.admin.offsets([place])[place])
            starts = range(0, len(raw), PART_BYTES)
            for number, start in enumerate(starts):
                self._sender.send(
                    "handover", encode(Part(parcel, number, len(starts), raw[start : start + PART_BYTES]))
                )
            self._sender.flush(_PATIENCE_S)

            def answered() -> bool:
                found = (decode_handover(record.value) for record in reader.poll())
                verdicts.extend(each for each in found if isinstance(each, Verdict) and each.parcel == parcel)
                return bool(verdicts)

            self._wait(answered, "answered for the model")
        (verdict,) = verdicts
        unread = "the trainer got it damaged, or amid another hand-over; run the command again"
        verdict.refusals |= {
            name: unread for name in offers if name not in verdict.versions | verdict.refusals
        }
        return verdict

    def until_serving(self, versions: dict[str, int]) -> None:
        def serving() -> bool:
            live = self._monitor.models()
            return all(name in live and live[name].serving >= version for name, version in versions.items())

        self._wait(serving, "begun to serve the model")

    def _wait(self, done: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            self._tend()
            self._monitor.poll(0.1)
            if time.monotonic() > deadline:
                raise TidefeedError(
                    f"after {_PATIENCE_S} s the deployment has not {what}; see `tidefeed status`. "
                    "It is safe to run this command again"
                )


def idle_roles(monitor: Monitor) -> list[str]:
    return [role for role in ROLES if not any(beat.ready for beat in monitor.workers(role))]


def _profile(loop: Loop, user: str) -> Profile:
    loop.timeline.state.settle()  # or every profile would stay decoded
    return loop.timeline.state.get(profile_key(user))
