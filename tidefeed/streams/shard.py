"""One timeline partition's state, and its checkpoint.

A checkpoint is one Kafka transaction: changed profiles and joins, item counters, transitions, and the
timeline offset that they add up to. Each partition has a transactional id of its own, so opening it ends any
transaction that its last owner left, and fences that owner if it was only frozen. Faust's tables do neither.
"""

import logging
from collections.abc import Callable

from confluent_kafka import KafkaException

from tidefeed.core.codec import encode
from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import Follower, Sender
from tidefeed.core.records import Pack, decode_pack, decode_progress
from tidefeed.core.topics import home_partition
from tidefeed.core.worker import Worker
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import decode_block
from tidefeed.features.state import PROFILE_PREFIX
from tidefeed.features.timeline import Timeline
from tidefeed.serving.registry import load_views

_TRANSACTION_S = 30
log = logging.getLogger(__name__)


class Shard:
    def __init__(self, worker: Worker, partition: int, catalogue: Callable[[], Catalogue]) -> None:
        kafka = worker.settings.kafka
        self._worker, self._partition = worker, partition
        self.timeline = Timeline(worker.settings, catalogue, load_views(worker.settings))
        self.changed = False
        transactional = {
            "transactional.id": f"{kafka.prefix}streams-{partition}",
            "transaction.timeout.ms": _TRANSACTION_S * 1000,
            "message.timeout.ms": _TRANSACTION_S * 1000,
            "linger.ms": 20,
            "retry.backoff.ms": 10,
        }
        self._sender = Sender(kafka, transactional)
        self._sender.producer.init_transactions(2 * _TRANSACTION_S)  # fence first, and only then read
        self._restore()

    def _restore(self) -> None:
        reader, timeline = Follower(self._worker.settings.kafka), self.timeline
        for topic in ("profiles", "joins", "counters", "progress"):
            reader.follow(topic, [self._partition])
        for records in reader.to_end(self._worker.beat):
            timeline.state.restore(
                (r.key.decode(), r.value) for r in records if r.topic in ("profiles", "joins")
            )
            for record in records:
                if record.topic == "counters":
                    timeline.tally.restore(int(record.key), decode_block(record.value))
                elif record.topic == "progress":
                    timeline.progress = decode_progress(record.value)
        reader.close()
        place = "timeline", self._partition
        if (end := self._worker.admin.offsets([place])[place]) < timeline.progress.offset:
            raise TidefeedError(
                f"timeline[{self._partition}] ends at offset {end} and its state has reached "
                f"{timeline.progress.offset}, so it was truncated or made anew; restore it, "
                "or start under a new kafka.prefix"
            )

    def apply(self, offset: int, raw: bytes) -> None:
        progress = self.timeline.progress
        if offset < progress.offset:
            return
        if offset > progress.offset:
            self._explain_jump(offset)
        self.timeline.apply(decode_pack(raw))
        progress.offset, self.changed = offset + 1, True

    def _explain_jump(self, offset: int) -> None:
        progress, place = self.timeline.progress, ("timeline", self._partition)
        if self._worker.admin.first_offsets([place])[place] < offset:
            raise TidefeedError(
                f"timeline[{self._partition}] jumped from offset {progress.offset} to {offset}; "
                "if this comes back after a restart, reset the streams group's offsets to the earliest"
            )
        log.error(
            "timeline[%d]: offsets %d to %d expired unread", self._partition, progress.offset, offset - 1
        )
        progress.totals.lost += offset - progress.offset

    def _relay(self) -> None:
        """Outside the transaction, whose markers would leave gaps in the timeline. A repeat is dropped."""
        identities, worker = self.timeline.identities, self._worker
        if identities.relayed:
            for entry in identities.relayed:
                home = home_partition(entry.user, worker.settings.kafka.partitions)
                worker.sender.send("timeline", encode(Pack([entry])), None, home)
            worker.sender.flush()
            identities.relayed = []

    def stage(self) -> None:
        timeline, partition, send = self.timeline, self._partition, self._sender.send
        self._relay()
        self._sender.producer.begin_transaction()
        for key, value in timeline.state.drain():
            send("profiles" if key.startswith(PROFILE_PREFIX) else "joins", value or None, key, partition)
        for number, block in timeline.tally.drain():
            send("counters", encode(block), str(number), partition)
        for lesson in timeline.assembler.drain():
            send("transitions", lesson, None, partition)
        send("progress", encode(timeline.progress), "progress", partition)
        self.changed = False

    def commit(self) -> None:
        """Any failure ends the process, and the next owner starts from the last checkpoint that was whole."""
        while True:
            try:
                return self._sender.producer.commit_transaction(_TRANSACTION_S)
            except KafkaException as error:
                if not error.args[0].retriable():
                    reason = error.args[0].str()
                    raise TidefeedError(
                        f"timeline[{self._partition}] was not checkpointed: {reason}"
                    ) from None

    def close(self) -> None:
        self.timeline.state.close()
