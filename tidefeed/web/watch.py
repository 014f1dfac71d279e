"""A thread that follows the deployment, so that neither the dashboard nor `/metrics` waits on Kafka."""

import logging
import threading
import time
from collections import deque

import msgspec
from confluent_kafka import KafkaException
from msgspec import Struct

from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import DeadLetter
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.records import Heartbeat
from tidefeed.core.settings import Settings
from tidefeed.core.status import Monitor, Status
from tidefeed.core.versions import LATEST_KEPT, Versions
from tidefeed.core.worker import Every
from tidefeed.web.census import Activeness, Census
from tidefeed.web.history import History

SAMPLE_S = 2.0
STALE_S = 15.0
_REST_S = 0.5
_WATCHED_S = 60  # profiles are read only for this long after someone has looked at the dashboard
_LETTERS, _EXCERPT = 20, 300
_decode_letter = msgspec.json.Decoder(DeadLetter).decode
log = logging.getLogger(__name__)


class Letter(Struct):
    at: float
    reason: str
    payload: str


class Version(Struct):
    surface: str
    model: str
    version: int
    created: float
    lists: int
    checks: str
    pinned: bool


class Watch(threading.Thread):
    """Each public attribute is replaced and never changed, so that other threads can read it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(daemon=True)
        self._settings, self._stopping = settings, threading.Event()
        self._monitor = Monitor(settings.kafka)
        self.admin = self._monitor.admin
        self._status: Status | None = None
        self._sampled = self.looked_at = -float("inf")
        self.history = History()
        self.beats: list[Heartbeat] = []
        self.letters: list[Letter] = []
        self.versions: list[Version] = []
        self.activeness: Activeness | None = None
        self._census, self._profiles = Census(), Follower(settings.kafka)

    @property
    def status(self) -> Status | None:
        """None while Kafka is out of reach."""
        return self._status if time.monotonic() - self._sampled < STALE_S else None

    def now(self) -> float:
        """The time that the deployment's users live in."""
        return self._monitor.clock if self._settings.driven_clock else time.time()

    def run(self) -> None:
        place = "dead-letters", 0
        letters = Follower(self._settings.kafka)
        letters.follow(place[0], [0], max(0, self.admin.offsets([place])[place] - _LETTERS))
        versions = Versions(self._settings.kafka)
        sample_due, count_due, following = Every(SAMPLE_S), Every(SAMPLE_S), False
        while not self._stopping.is_set():
            watched = time.monotonic() - self.looked_at < _WATCHED_S
            if watched and not following:
                self._profiles.follow("profiles")
                following = True
            try:
                while self._monitor.poll():
                    pass
                self._note(letters)
                if versions.poll():
                    self.versions = _listed(versions)
                if sample_due():
                    self._sample()
                busy = watched and self._count(count_due)
                self._stopping.wait(0.005 if busy else _REST_S)
            except Exception as error:  # nothing here is worth taking the gateway down for
                expected = isinstance(error, TidefeedError | KafkaException)
                log.error("the dashboard and the metrics stand still: %s", error, exc_info=not expected)
                self._stopping.wait(SAMPLE_S)
        for part in (letters, versions, self._profiles, self._monitor):
            part.close()

    def _sample(self) -> None:
        status = self._monitor.status()
        self.beats = self._monitor.workers()
        self.history.add(time.time(), status, self.beats)
        self._status, self._sampled = status, time.monotonic()

    def _note(self, reader: Follower) -> None:
        latest = deque[Record](maxlen=_LETTERS)
        while records := reader.poll(_LETTERS):
            latest += records
        if latest:
            self.letters = [*map(_letter, reversed(latest)), *self.letters][:_LETTERS]

    def _count(self, due: Every) -> bool:
        """Returns whether more profiles are waiting."""
        records = self._profiles.poll(1000, 0.1 if self._profiles.behind else 0)
        self._census.update(records)
        if due():
            whole = not self._profiles.behind and len(records) < 1000
            self.activeness = self._census.activeness(
                self.now(), self._settings.learning.activeness, whole=whole
            )
        return len(records) == 1000 or bool(records and self._profiles.behind)

    def close(self) -> None:
        self._stopping.set()
        self.join(2)  # it may be waiting for a broker that is down


def _listed(versions: Versions) -> list[Version]:
    return [
        Version(surface, each.model, each.version, each.created, each.lists, each.checks, pinned)
        for surface in sorted(versions.manifests)
        for rank, each in enumerate(versions.newest_first(surface))
        if (pinned := versions.pins.get(surface) == each.version) or rank < LATEST_KEPT
    ]


def _letter(record: Record) -> Letter:
    try:
        letter = _decode_letter(record.value)
    except (
        msgspec.DecodeError,
        UnicodeDecodeError,
    ):  # the topic is public, and anyone may have written there
        return Letter(record.arrived, "not a dead letter of tidefeed's", "")
    return Letter(record.arrived, letter.reason[: 2 * _EXCERPT], letter.payload[:_EXCERPT])
