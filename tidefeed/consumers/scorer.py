"""Answers requests. It needs no other role to be running, and never imports torch."""

import secrets
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import msgspec

from tidefeed.consumers.inputs import POLL_S, Inputs
from tidefeed.consumers.loader import Loader
from tidefeed.consumers.replier import Replier
from tidefeed.core.admin import Place
from tidefeed.core.codec import encode
from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.core.events import Recommendation, Request
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.metrics import ANSWERS, LATENCY
from tidefeed.core.parsing import Parser, address_of, reply_name_of
from tidefeed.core.records import Entry, Forward, decode_forward
from tidefeed.core.topics import SCORER_INPUTS, home_partition
from tidefeed.core.worker import Every, Worker
from tidefeed.serving.profiles import Profiles
from tidefeed.serving.ranker import Ask, Ranker
from tidefeed.serving.registry import new_catalogue

_BATCH, _STAGED = 64, 16  # records that are read at a time, and requests that are ranked together
_UPDATES = 12  # state records between two looks at the requests, so that none waits behind a burst
_WARM_UP_S = 1.0
_encode_json = msgspec.json.Encoder().encode


class _Waiting(NamedTuple):
    ask: Ask
    arrived: float  # by the broker's clock, even on a driven one
    topic: str | None


class Scorer:
    def __init__(self, worker: Worker) -> None:
        settings = worker.settings
        self._worker = worker
        self._partitions = settings.kafka.partitions
        self._parser = Parser(settings.surfaces, settings.learning.rewards)
        self._catalogue = new_catalogue(settings)
        self._profiles = Profiles(self._partitions)
        self._ranker = Ranker(settings, self._catalogue, self._profiles.get, secrets.randbits(64))
        self._loader = Loader(settings, self._ranker)
        self._loader.start()
        self._state = Follower(settings.kafka).follow("catalogue").follow("counters")
        # Nothing is answered before the catalogue is whole, or a hidden item could be served.
        for records in self._state.to_end(worker.beat):
            self._update(records)
        self._loader.caught_up.wait(30)
        self._replier = Replier(worker)
        self._answered = cache(ANSWERS.labels)
        self._inputs = Inputs(worker, SCORER_INPUTS, self._on_assign, self._replier.sender)
        self._assigned_at = self._latest_ts = 0.0

    def run(self) -> None:
        chores_due, busy = Every(POLL_S / 4), False
        while self._worker.running:
            records = self._inputs.read(_BATCH, 0 if busy else POLL_S)
            if records and self._state.behind:
                self._warm_up()
            if records:
                self._handle(records)
            if records and len(records) < _BATCH:
                time.sleep(0)  # lets the producer's thread send the answers before any chore
            if busy or chores_due():
                busy = self._chores(_UPDATES * max(1, len(records) // 4))
        for part in (self._inputs, self._state, self._loader):
            part.close()

    def _chores(self, limit: int) -> bool:
        """Returns whether more state is waiting."""
        limit = 2000 if self._state.behind else limit
        updates = self._state.poll(limit)
        self._update(updates)
        self._catalogue.sweep(self._latest_ts)
        self._inputs.tend()
        self._worker.beat(self._report)
        return self._ranker.retriever.tend() or len(updates) > limit // 2

    def _report(self) -> dict[str, Any]:
        if not self._loader.is_alive():
            raise TidefeedError("the thread that loads models has failed")
        return {
            "ready": self._inputs.ready and not self._state.behind,
            "versions": {name: self._ranker.version(name) for name in self._ranker.surfaces},
            "notes": [*self._loader.problems.values(), *self._ranker.problems()],
        }

    def _on_assign(self, places: list[Place]) -> None:
        owned, held = (
            {partition for topic, partition in places if topic == "forwards"},
            set(self._profiles.held),
        )
        for partition in held - owned:
            self._state.drop("profiles", partition)
        self._profiles.hold(owned)
        if held - owned or not held:
            self._ranker.retriever.follow(self._profiles.users)
        self._state.follow("profiles", owned - held)
        self._assigned_at = time.monotonic()

    def _warm_up(self) -> None:
        """New partitions usually load at once, and a short wait then beats a fallback."""
        while self._state.behind and time.monotonic() - self._assigned_at < _WARM_UP_S:
            self._update(self._state.poll(2000, POLL_S))

    def _update(self, records: list[Record]) -> None:
        self._catalogue.apply_all(record for record in records if record.topic != "profiles")
        profiles = [(r.partition, r.key.decode(), r.value) for r in records if r.topic == "profiles"]
        self._profiles.write(profiles)
        for _, key, raw in profiles:
            self._ranker.note(key, raw)

    def _handle(self, records: list[Record]) -> None:
        batch: dict[str, _Waiting] = {}  # by reader
        for waiting in filter(None, map(self._admit, records)):
            request = waiting.ask.request
            reader = request.user_id or request.request_id
            if reader in batch or len(batch) == _STAGED:
                self._answer(batch.values())
                batch = {}
            batch[reader] = waiting
        self._answer(batch.values())

    def _admit(self, record: Record) -> _Waiting | None:
        """None if the request has been refused, or passed to the scorer that holds its user."""
        forwarded = record.topic == "forwards"
        sent = decode_forward(record.value) if forwarded else Forward(record.arrived, record.value)
        try:
            request = self._parser.record(Request, sent.raw, sent.arrived)
            topic = request.reply_to and self._replier.topic(request.reply_to)
        except InvalidEventError as error:
            self._refuse(record, sent.raw, str(error))
            return None
        user, fallback = request.user_id, None
        home = home_partition(user, self._partitions) if user else None
        if (time.time() - sent.arrived) * 1000 > request.deadline_ms:
            fallback = "late"
        elif home is not None and home not in self._profiles.held and not forwarded:
            self._worker.sender.send("forwards", encode(sent), None, home)
            return None
        elif ("profiles", home) in self._state.behind:
            fallback = "warming"
        self._latest_ts = request.ts
        return _Waiting(
            Ask(request, self._inputs.arrival(sent.arrived, request.ts), fallback), sent.arrived, topic
        )

    def _answer(self, batch: Collection[_Waiting]) -> None:
        outcomes = list(zip(batch, self._ranker.answer_all([each.ask for each in batch]), strict=True))
        for waiting, (answer, _) in outcomes:
            self._send(answer, waiting.topic)
        for waiting, (answer, decision) in outcomes:
            self._answered(answer.surface, answer.fallback or "").inc()
            LATENCY.observe(time.time() - waiting.arrived)
            if decision:
                user = answer.user_id or ""
                self._inputs.emit(Entry(waiting.ask.at, user, decision), user or answer.request_id)

    def _refuse(self, record: Record, raw: bytes, reason: str) -> None:
        self._inputs.dead_letter(record, reason)
        request_id, user_id, surface = address_of(raw)
        if request_id is not None:
            topic = None
            with suppress(InvalidEventError):
                topic = (name := reply_name_of(raw)) and self._replier.topic(name)
            self._send(self._ranker.refuse(request_id, user_id, surface, reason), topic)

    def _send(self, answer: Recommendation, topic: str | None) -> None:
        raw, key = _encode_json(answer), answer.user_id or answer.request_id
        if not (topic and self._replier.send(topic, raw, key)):
            self._worker.sender.send("recommendations", raw, key)


def run(worker: Worker) -> None:
    sys.setswitchinterval(0.0005)  # how long the thread that loads models may hold up a request
    Scorer(worker).run()
