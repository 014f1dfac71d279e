"""What intake and the scorer share: reading public topics in a group, and writing to the timeline.

In `_commit`, what a record gave rise to is delivered first, and only then is its offset committed.
A crash therefore repeats records, which the streams role drops, and never loses one.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
from confluent_kafka import OFFSET_INVALID, KafkaException, TopicPartition

from tidefeed.consumers.clock import Clock
from tidefeed.core.admin import Place
from tidefeed.core.codec import encode
from tidefeed.core.events import DeadLetter
from tidefeed.core.kafka import NEVER_SKIP, Record, Sender, is_record, new_consumer
from tidefeed.core.metrics import EVENTS
from tidefeed.core.records import Entry, Pack, Refusal
from tidefeed.core.topics import home_partition, source_name
from tidefeed.core.worker import Every, Worker

POLL_S = 0.02
_PACK_S = 0.1
_PACK_BYTES = 256 << 10
_PAYLOAD_BYTES = 1_000_000
log = logging.getLogger(__name__)


class Inputs:
    def __init__(
        self,
        worker: Worker,
        topics: tuple[str, ...],
        on_assign: Callable[[list[Place]], None] = lambda _: None,
        replies: Sender | None = None,
    ) -> None:
        self._senders = [worker.sender, *filter(None, [replies])]
        self._worker, self._kafka, self._on_assign = worker, worker.settings.kafka, on_assign
        self._packs: dict[int, list[Any]] = defaultdict(list)
        self._pack_bytes: dict[int, int] = defaultdict(int)
        self._pack_due, self._commit_due = Every(_PACK_S / self._kafka.partitions), Every(1.0)
        self._to_commit: list[TopicPartition] = []
        self._unhandled = self._uncommitted = False
        self._assigned: list[Place] | None = None
        self._starts: dict[Place, int] = {}
        self._marks: dict[Place, float] = {}  # all that arrived before this time has been handled
        self._clock = Clock(worker)
        self._counted = {topic: EVENTS.labels(topic) for topic in topics}
        self._consumer = new_consumer(self._kafka, worker.role, NEVER_SKIP)
        self._consumer.subscribe(
            [self._kafka.prefix + topic for topic in topics],
            on_assign=self._assign,
            on_revoke=self._revoke,
            on_lost=self._revoke,
        )

    @property
    def ready(self) -> bool:
        return self._assigned is not None

    def read(self, limit: int, timeout: float = POLL_S) -> list[Record]:
        """The caller handles these before it calls anything else that could commit."""
        first = self._consumer.poll(timeout)
        if first is None:
            return []
        self._unhandled = True
        messages = [first, *self._consumer.consume(limit - 1, 0)]
        self._unhandled = False
        records = [Record(message, self._kafka.prefix) for message in messages if is_record(message)]
        if records:
            self._uncommitted = True
            for topic, count in Counter(record.topic for record in records).items():
                self._counted[topic].inc(count)
            if not self._worker.settings.driven_clock:
                self._marks.update(((r.topic, r.partition), r.arrived) for r in records)
        return records

    def arrival(self, arrived: float, ts: float) -> float:
        return ts if self._worker.settings.driven_clock else arrived

    def emit(self, entry: Entry, key: str) -> None:
        """Queue an entry for the partition of `key`: its user, or else its request."""
        partition = home_partition(key, self._kafka.partitions)
        raw = msgspec.msgpack.encode(entry)
        self._packs[partition].append(msgspec.Raw(raw))
        self._pack_bytes[partition] += len(raw)
        if self._pack_bytes[partition] > _PACK_BYTES:
            self._send_pack(partition, {})

    def dead_letter(self, record: Record, reason: str) -> None:
        self._refuse((record.topic, record.partition), record.offset, reason, record.value)

    def _refuse(self, place: Place, offset: int, reason: str, payload: bytes) -> None:
        source = source_name(*place)
        text = payload[:_PAYLOAD_BYTES].decode(errors="backslashreplace")
        letter = DeadLetter(
            self._kafka.prefix + place[0], place[1], offset, f"{source}@{offset}: {reason}", text
        )
        self._worker.sender.send("dead-letters", msgspec.json.encode(letter), f"{source}@{offset}")
        self.emit(Entry(0, "", Refusal(source, offset)), source)

    def tend(self) -> None:
        """Send what is due. Call it once all that `read` gave has been handled."""
        for sender in self._senders:
            sender.poll()
        if self._clock.tick(self._assigned or [], self._positions, self._marks):
            marks = {source_name(*place): at for place, at in self._marks.items()}
            for partition in range(self._kafka.partitions):
                self._send_pack(partition, marks)
        elif self._packs and self._pack_due():
            self._send_pack(next(iter(self._packs)), {})  # in turn, so that no answer queues behind them all
        if self._to_commit and all(sender.drained() for sender in self._senders):
            self._commit(wait=False)
        if (self._uncommitted or self._to_commit) and self._commit_due():
            if self._to_commit:  # under load the sender may never drain by itself
                self._commit(wait=False)
            if self._uncommitted:
                self._prepare_commit()

    def _send_pack(self, partition: int, marks: dict[str, float]) -> None:
        self._pack_bytes[partition] = 0
        self._worker.sender.send(
            "timeline", encode(Pack(self._packs.pop(partition, []), marks)), None, partition
        )

    def _send_packs(self) -> None:
        for partition in list(self._packs):
            self._send_pack(partition, {})

    def _positions(self) -> dict[Place, int]:
        found = self._consumer.position([self._kafka_place(place) for place in self._starts])
        return {
            place: max(tp.offset, start)
            for (place, start), tp in zip(self._starts.items(), found, strict=True)
        }

    def _kafka_place(self, place: Place, offset: int = OFFSET_INVALID) -> TopicPartition:
        return TopicPartition(self._kafka.prefix + place[0], place[1], offset)

    def _prepare_commit(self) -> None:
        self._send_packs()
        self._to_commit = [self._kafka_place(place, offset) for place, offset in self._positions().items()]
        self._uncommitted = False

    def _commit(self, *, wait: bool) -> None:
        for sender in self._senders:
            sender.flush()
        offsets, self._to_commit = self._to_commit, []
        try:
            if offsets:
                self._consumer.commit(offsets=offsets, asynchronous=not wait)  # type: ignore[call-overload]
        except KafkaException as error:
            log.warning("offsets were not committed, so some records will be read again: %s", error)

    def _assign(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        admin = self._worker.admin
        places = [(tp.topic.removeprefix(self._kafka.prefix), tp.partition) for tp in partitions]
        committed = self._consumer.committed(partitions, 60) if partitions else []
        firsts, ends = admin.first_offsets(places), admin.offsets(places)
        self._starts = {}
        for place, tp in zip(places, committed, strict=True):
            if tp.error:
                raise KafkaException(tp.error)
            start, first = max(0, tp.offset), firsts[place]
            if not first <= start <= ends[place]:
                reason = (
                    f"reading goes on from offset {first}, not {start}: the records there expired unread, "
                    "or the topic or the group's offsets were deleted"
                )
                log.error("%s: %s", source_name(*place), reason)
                self._refuse(place, max(0, first - 1), reason, b"")
                start, self._uncommitted = first, True
            self._starts[place] = start
        self._consumer.assign([self._kafka_place(place, start) for place, start in self._starts.items()])
        self._assigned = places
        self._clock.reset()
        self._on_assign(places)

    def _revoke(self, _consumer: Any, _partitions: list[TopicPartition]) -> None:
        # A rebalance can fall inside `read`, after it has taken a record that is not yet handled.
        if not self._unhandled:
            self._prepare_commit()
        self._commit(wait=True)
        self._assigned, self._starts, self._marks = None, {}, {}

    def close(self) -> None:
        self._prepare_commit()
        self._commit(wait=True)
        self._consumer.close()
        self._clock.close()
