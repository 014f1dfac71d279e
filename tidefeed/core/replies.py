"""Requests and their answers, through a reply topic that no other reader shares.

A topic made here is deleted at close. After kill -9 it stays, so its owner writes to it every few seconds,
and any other owner deletes one that has been silent for ten minutes. An owner that was only frozen for that
long finds its topic gone, and makes another.
"""

import logging
import re
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

import msgspec
from confluent_kafka import KafkaError, KafkaException, Producer

from tidefeed.core.admin import Admin
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Recommendation, Request
from tidefeed.core.kafka import Follower, Sender
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.topics import Topic, home_partition
from tidefeed.core.worker import Every

ABANDONED_S = 600
_PREFIX = "replies."
_OWNED = re.compile(re.escape(_PREFIX) + r"own-(\d+)-[0-9a-f]{12}")  # the number is when it was made
_TOPIC = Topic(ABANDONED_S / 86_400, single=True)
_SIGN_S = 5
_UNDELIVERED_S = 30
_decode = msgspec.json.Decoder(Recommendation).decode
log = logging.getLogger(__name__)


def sweep_replies(admin: Admin, now: float) -> list[str]:
    """Delete the reply topics whose owners are gone, and return their names."""
    since = now - ABANDONED_S
    old = [(name, 0) for name in admin.topics() if (own := _OWNED.fullmatch(name)) and int(own[1]) < since]
    ends, recent = admin.offsets(old), admin.offsets_since(old, since)
    silent = [place[0] for place in old if recent[place] >= ends[place]]
    admin.delete_topics(silent)
    return silent


class Replies:
    """Safe to share between threads."""

    def __init__(self, kafka: KafkaSettings, existing: str | None = None) -> None:
        """With `existing`, answers come through the topic `replies.<existing>`, which is left as it is."""
        self._kafka, self._admin, self._owned = kafka, Admin(kafka), existing is None
        self._admin.require_topics()
        self._waiting: dict[tuple[str, str | None], list[Future[Recommendation]]] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._heard = self._lost = -1.0
        self._listen(existing or self._create())
        # A request that Kafka never takes needs no report: its sender stops waiting.
        lossy = {"message.timeout.ms": _UNDELIVERED_S * 1000, "on_delivery": lambda *_: None}
        self._producer: Producer = Sender(kafka, lossy | {"error_cb": self._on_error}).producer
        self._producer.list_topics(kafka.prefix + "requests", 10)  # so that the first request does not wait
        self._threads = [threading.Thread(target=job, daemon=True) for job in (self._read, self._keep)]
        for thread in self._threads:
            thread.start()

    @property
    def reachable(self) -> bool:
        """False from when every broker is lost until a record comes through again."""
        return self._heard >= self._lost

    @contextmanager
    def ask(self, request: Request) -> Iterator[Future[Recommendation]]:
        """Send a request. Its answer is listened for until the block ends."""
        key, answer = (request.request_id, request.user_id), Future[Recommendation]()
        with self._lock:
            self._waiting.setdefault(key, []).append(answer)
        try:
            raw = msgspec.json.encode(msgspec.structs.replace(request, reply_to=self.name))
            # The scorer that reads this partition holds the user, so it need not forward the request.
            home = home_partition(str(request.user_id or request.request_id), self._kafka.partitions)
            with suppress(BufferError):  # Kafka has long been away, and the wait will time out
                self._producer.produce(self._kafka.prefix + "requests", raw, None, home)
            yield answer
        finally:
            with self._lock:
                others = [each for each in self._waiting.pop(key, []) if each is not answer]
                if others:
                    self._waiting[key] = others

    def _create(self) -> str:
        name = f"own-{time.time():.0f}-{secrets.token_hex(6)}"
        self._admin.create_topics({_PREFIX + name: _TOPIC})
        return name

    def _listen(self, name: str) -> None:
        topic = _PREFIX + name
        count = 1 if self._owned else self._admin.topics().get(topic)
        if not count:
            raise TidefeedError(f"there is no topic {self._kafka.prefix}{topic}; create it, or name none")
        ends, answers = self._admin.offsets((topic, p) for p in range(count)), Follower(self._kafka)
        for (_, partition), end in ends.items():
            answers.follow(topic, [partition], end)
        self._answers, self.name, self._heard = answers, name, time.monotonic()

    def _read(self) -> None:
        while not self._closed.is_set():
            with closing(self._answers) as answers:  # a consumer belongs to one thread
                while answers is self._answers and not self._closed.is_set():
                    for record in answers.poll(timeout=0.1):
                        self._deliver(record.value)

    def _deliver(self, raw: bytes) -> None:
        self._heard = time.monotonic()
        try:
            answer = _decode(raw)
        except ValueError:  # the owner's own sign of life
            return
        with self._lock:
            waiting = self._waiting.pop((answer.request_id, answer.user_id), [])
        for each in waiting:
            if each.set_running_or_notify_cancel():
                each.set_result(answer)

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self._lost = time.monotonic()

    def _keep(self) -> None:
        sign_due, sweep_due = Every(_SIGN_S), Every(ABANDONED_S / 2)
        while not self._closed.wait(0.25):
            self._producer.poll(0)
            if not self._owned:
                continue
            try:
                if sign_due() or not (self.reachable or len(self._producer)):
                    self._sign()
                if self.reachable and sweep_due():
                    sweep_replies(self._admin, time.time())
            except (TidefeedError, KafkaException, BufferError) as error:
                log.warning("the reply topic %s was not tended: %s", self.name, error)

    def _sign(self) -> None:
        topic = _PREFIX + self.name
        if time.monotonic() - self._heard > 2 * _SIGN_S and topic not in self._admin.topics():
            log.warning("the reply topic %s has been deleted, so another is made", self.name)
            self._listen(self._create())
        self._producer.produce(self._kafka.prefix + _PREFIX + self.name, None, None, 0)

    def close(self) -> None:
        if self._closed.is_set():
            return
        self._closed.set()
        self._threads[0].join()
        self._threads[1].join(1)  # it may be waiting for a broker that is down
        self._producer.purge()
        self._producer.poll(0)
        if self._owned and self.reachable:
            self._admin.delete_topics([_PREFIX + self.name])
