"""What a deployment is doing, read from its topics."""

import time
from typing import Self

from msgspec import Struct, structs

from tidefeed.core.admin import Admin
from tidefeed.core.experiments import ArmReport, report
from tidefeed.core.kafka import Follower
from tidefeed.core.records import Heartbeat, Progress, Totals, decode_heartbeat, decode_progress
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.topics import INTAKE_INPUTS, SCORER_INPUTS

ROLES = ("intake", "streams", "scorer", "trainer")
SILENT_S = 10.0
_PROGRESS_TAIL = 50
_STALE_S = 30
_REMEMBERED_S = 3600
_WHEN_DOWN = {
    "intake": "feedback waits in its topics, and no window closes",
    "streams": "profiles and totals stand still, and nothing is learned",
    "scorer": "requests are not answered, and no window closes",
    "trainer": "the current versions go on serving, and nothing is learned",
}


class Versions(Struct):
    trained: int = 0
    serving: int = 0  # the oldest among the scorers


class Status(Struct):
    totals: Totals
    lag: dict[str, int]  # records that each role has yet to read
    models: dict[str, Versions]
    workers: dict[str, int]
    clock: float  # windows have closed up to this time
    driven_clock: bool
    notes: list[str]
    arms: list[ArmReport]


class Monitor:
    """Follows the heartbeats and the streams role's progress."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self.admin = admin = Admin(kafka)
        admin.require_topics()
        self.progress = [Progress() for _ in range(kafka.partitions)]
        self._beats: dict[str, tuple[float, Heartbeat]] = {}
        self._reader = Follower(kafka)
        health = ("health", 0)
        self._reader.follow("health", [0], admin.offsets_since([health], time.time() - SILENT_S)[health])
        places = admin.places("progress")
        firsts, ends = admin.first_offsets(places), admin.offsets(places)
        for place in places:
            self._reader.follow("progress", [place[1]], max(firsts[place], ends[place] - _PROGRESS_TAIL))
        self._catch_up()
        for place in places:  # the tail held only aborted checkpoints
            if not self.progress[place[1]].offset and ends[place] - _PROGRESS_TAIL > firsts[place]:
                self._reader.drop(*place)
                self._reader.follow("progress", [place[1]])
        self._catch_up()

    def _catch_up(self) -> None:
        while self._reader.behind:
            self.poll(0.1)

    def poll(self, timeout: float = 0) -> bool:
        """Returns whether there was news."""
        records = self._reader.poll(2000, timeout)
        for record in records:
            if record.topic == "health":
                beat = decode_heartbeat(record.value)
                if beat.worker not in self._beats:  # every restart brings a new name
                    since = record.arrived - _REMEMBERED_S
                    self._beats = {name: each for name, each in self._beats.items() if each[0] > since}
                self._beats[beat.worker] = record.arrived, beat
            else:
                self.progress[record.partition] = decode_progress(record.value)
        return bool(records)

    def workers(self, role: str | None = None) -> list[Heartbeat]:
        since = time.time() - SILENT_S
        beats = [beat for at, beat in self._beats.values() if at > since and not beat.stopped]
        return [beat for beat in beats if role in (None, beat.role)]

    @property
    def backlog(self) -> int:
        """Steps and versions that the trainer owes for what it has read."""
        return sum(beat.backlog for beat in self.workers("trainer"))

    def heard_from(self, role: str) -> float:
        return max((at for at, beat in self._beats.values() if beat.role == role), default=0)

    @property
    def clock(self) -> float:
        return min(progress.clock for progress in self.progress)

    @property
    def totals(self) -> Totals:
        return Totals(*map(sum, zip(*(structs.astuple(each.totals) for each in self.progress), strict=True)))

    def models(self) -> dict[str, Versions]:
        trainers, scorers = self.workers("trainer"), self.workers("scorer")
        return {
            surface: Versions(
                max((beat.versions.get(surface, 0) for beat in trainers), default=0),
                min((beat.versions[surface] for beat in scorers if surface in beat.versions), default=0),
            )
            for surface in sorted({surface for beat in trainers + scorers for surface in beat.versions})
        }

    def lag(self, role: str) -> int:
        inputs = {"intake": INTAKE_INPUTS, "scorer": SCORER_INPUTS, "streams": ("timeline",)}
        ends = self.admin.offsets(self.admin.places(*inputs.get(role, ("transitions",))))
        if role == "streams":
            read = {("timeline", partition): each.offset for partition, each in enumerate(self.progress)}
        else:
            read = self.admin.committed(role)
        return sum(max(0, end - max(0, read.get(place, 0))) for place, end in ends.items())

    def status(self) -> Status:
        lag = {role: self.lag(role) for role in ROLES}
        self.poll()
        workers = {role: len(self.workers(role)) for role in ROLES}
        driven = any(beat.driven for beat in self.workers())
        notes, arms = self._notes(driven), report(self.progress)
        return Status(self.totals, lag, self.models(), workers, self.clock, driven, notes, arms)

    def _notes(self, driven: bool) -> list[str]:
        down = [role for role in ROLES if not self.workers(role)]
        notes = [f"no {role} is at work: {_WHEN_DOWN[role]}" for role in down]
        notes += [f"{beat.role} {beat.worker} is not ready" for beat in self.workers() if not beat.ready]
        totals, behind = self.totals, time.time() - self.clock
        if not down and not driven and self.clock and behind > _STALE_S:
            notes.append(f"windows close {behind:.0f} s late, because a role is behind on its input")
        if totals.requests and not totals.shown:
            notes.append("no impression has arrived, and only shown items teach: publish impressions")
        if totals.over_limit:
            notes.append(
                f"{totals.over_limit:,} lists were not learned from: their users were over the limit"
            )
        if totals.lost:
            notes.append(f"{totals.lost:,} timeline records expired before they were read")
        return list(dict.fromkeys(notes + [note for beat in self.workers() for note in beat.notes]))

    def close(self) -> None:
        self._reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
