"""confluent-kafka clients, made from the one settings block."""

import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)

from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.topics import MAX_MESSAGE_BYTES, partitions_of

SESSION_TIMEOUT_S = 6  # the least that a stock broker allows
# Records that expire under a reader end the role, and its restart reports them.
NEVER_SKIP = {"auto.offset.reset": "error"}
log = logging.getLogger(__name__)


def client_config(kafka: KafkaSettings) -> dict[str, Any]:
    config = {
        "bootstrap.servers": kafka.bootstrap,
        "security.protocol": ("SASL_" if kafka.sasl else "") + ("SSL" if kafka.tls else "PLAINTEXT"),
        "ssl.ca.location": kafka.ca_file and str(kafka.ca_file),
        "ssl.certificate.location": kafka.cert_file and str(kafka.cert_file),
        "ssl.key.location": kafka.key_file and str(kafka.key_file),
        "sasl.mechanism": kafka.sasl,
        "sasl.username": kafka.username,
        "sasl.password": kafka.password and kafka.password.get_secret_value(),
        "socket.nagle.disable": True,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        "logger": logging.getLogger("librdkafka"),
    }
    return {name: value for name, value in config.items() if value is not None}


def new_consumer(kafka: KafkaSettings, group: str, extra: dict[str, Any] | None = None) -> Consumer:
    config = {
        "group.id": kafka.prefix + group,
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "session.timeout.ms": SESSION_TIMEOUT_S * 1000,
        "heartbeat.interval.ms": 500,
        "partition.assignment.strategy": "range",  # the same partition of each topic goes to one member
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 10,
        "queued.max.messages.kbytes": 16_384,
    }
    return Consumer(client_config(kafka) | config | (extra or {}))


def take(consumer: Consumer, limit: int, timeout: float) -> list[Message]:
    """Wait for one message, then take whatever else is already there. `consume` alone waits for `limit`."""
    first = consumer.poll(timeout)
    return [] if first is None else [first, *consumer.consume(limit - 1, 0)]


def is_record(message: Message) -> bool:
    """False for a notice that the client handles by itself. Raises for one that it cannot."""
    error = message.error()
    if error is None:
        return True
    if error.fatal() or error.code() == KafkaError._AUTO_OFFSET_RESET:
        raise KafkaException(error)
    if error.code() != KafkaError._PARTITION_EOF:
        log.warning("Kafka: %s", error.str())
    return False


class Record:
    """A message that is known to be a record."""

    __slots__ = ("arrived", "key", "offset", "partition", "topic", "value")

    def __init__(self, message: Any, prefix: str) -> None:
        self.topic: str = message.topic().removeprefix(prefix)
        self.partition: int = message.partition()
        self.offset: int = message.offset()
        self.arrived: float = message.timestamp()[1] / 1000
        self.key: bytes = message.key() or b""
        self.value: bytes = message.value() or b""  # empty for a tombstone


class Sender:
    """A producer that keeps order, waits out a broker that is down, and raises if a record is refused."""

    def __init__(self, kafka: KafkaSettings, extra: dict[str, Any] | None = None) -> None:
        self._prefix = kafka.prefix
        self._failure: KafkaError | None = None
        config = {
            "enable.idempotence": True,
            "linger.ms": 0,
            "message.timeout.ms": 0,
            "message.max.bytes": MAX_MESSAGE_BYTES,
            "queue.buffering.max.kbytes": 65_536,
            "partitioner": "murmur2_random",  # as Java's
            "delivery.report.only.error": True,
            "on_delivery": self._on_delivery,
        }
        self.producer = Producer(client_config(kafka) | config | (extra or {}))

    def _on_delivery(self, error: KafkaError | None, _message: Message) -> None:
        self._failure = self._failure or error

    def send(self, topic: str, value: bytes | None, key: str | None = None, partition: int = -1) -> None:
        while True:
            try:
                return self.producer.produce(self._prefix + topic, value, key, partition)
            except BufferError:
                self.producer.poll(0.1)

    def poll(self) -> None:
        self.producer.poll(0)
        if self._failure:
            raise TidefeedError(f"Kafka did not take a record: {self._failure.str()}")

    def drained(self) -> bool:
        return not len(self.producer)

    def flush(self, timeout: float = -1) -> None:
        """Return once the broker has everything sent so far."""
        waiting = self.producer.flush(timeout)
        self.poll()
        if waiting:
            raise TidefeedError(f"Kafka did not confirm {waiting} records in {timeout:g} s; is it running?")


class Follower:
    """Reads partitions outside any group, and knows which of them it has read to the end."""

    def __init__(
        self, kafka: KafkaSettings, group: str = "followers", extra: dict[str, Any] | None = None
    ) -> None:
        self._kafka = kafka
        self.consumer = new_consumer(kafka, group, {"enable.partition.eof": True} | (extra or {}))
        self.behind: set[tuple[str, int]] = set()

    def follow(
        self, topic: str, partitions: Iterable[int] | None = None, offset: int = OFFSET_BEGINNING
    ) -> "Follower":
        chosen = list(range(partitions_of(self._kafka, topic)) if partitions is None else partitions)
        self.behind.update((topic, p) for p in chosen)
        self.consumer.incremental_assign(
            [TopicPartition(self._kafka.prefix + topic, p, offset) for p in chosen]
        )
        return self

    def drop(self, topic: str, partition: int) -> None:
        self.behind.discard((topic, partition))
        self.consumer.incremental_unassign([TopicPartition(self._kafka.prefix + topic, partition)])

    def poll(self, limit: int = 500, timeout: float = 0) -> list[Record]:
        records = []
        for message in take(self.consumer, limit, timeout):
            if is_record(message):
                records.append(Record(message, self._kafka.prefix))
            elif self.behind and (error := message.error()) and error.code() == KafkaError._PARTITION_EOF:
                end = Record(message, self._kafka.prefix)
                self.behind.discard((end.topic, end.partition))
        return records

    def positions(self) -> dict[tuple[str, int], int]:
        """The next offset in each partition; negative until something has been read there."""
        found = self.consumer.position(self.consumer.assignment())
        return {(tp.topic.removeprefix(self._kafka.prefix), tp.partition): tp.offset for tp in found}

    def to_end(self, while_waiting: Callable[[], None] = lambda: None) -> Iterator[list[Record]]:
        while self.behind:
            yield self.poll(2000, 0.1)
            while_waiting()

    def close(self) -> None:
        self.consumer.close()
