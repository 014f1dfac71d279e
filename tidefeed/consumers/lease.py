"""Only one trainer works at a time: the member of a group that is given the one `models` partition."""

from typing import Any

from confluent_kafka import TopicPartition

from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import new_consumer
from tidefeed.core.worker import Worker


class Lease:
    def __init__(self, worker: Worker) -> None:
        kafka = worker.settings.kafka
        # Sticky, so that a trainer which joins does not take over from one that is at work.
        config = {"auto.offset.reset": "latest", "partition.assignment.strategy": "cooperative-sticky"}
        self._consumer = new_consumer(kafka, "trainer-lease", config)
        self._consumer.subscribe(
            [kafka.prefix + "models"], on_assign=self._on_assign, on_revoke=self._on_revoke
        )
        self.held: bool | None = None

    def _on_assign(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        self.held = bool(self.held or partitions)

    def _on_revoke(self, _consumer: Any, partitions: list[TopicPartition]) -> None:
        self.held = self.held and not partitions

    def poll(self, timeout: float) -> None:
        self._consumer.poll(timeout)

    def require(self) -> None:
        self._consumer.consume(100, 0)  # all of them, or a revocation could wait behind manifests
        if not self.held:
            raise TidefeedError(
                "the lease is lost: Kafka was out of reach, or another trainer has taken over"
            )

    def close(self) -> None:
        self._consumer.close()
