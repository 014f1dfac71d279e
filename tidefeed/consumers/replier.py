"""Sends answers to the topics that requests name in `reply_to`."""

import logging
import time
from contextlib import suppress

from confluent_kafka import KafkaError, KafkaException, Message

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.core.kafka import Sender
from tidefeed.core.worker import Worker

_MISSING_S = 1.0  # how long a topic counts as missing before the cluster is asked again
log = logging.getLogger(__name__)


class Replier:
    """It has a producer of its own: an application may delete its topic, and that must stop nothing else."""

    def __init__(self, worker: Worker) -> None:
        self._admin, self._prefix = worker.admin, worker.settings.kafka.prefix
        self._existing: set[str] = set()
        self._missing: dict[str, float] = {}
        tolerant = {
            "enable.idempotence": False,
            "allow.auto.create.topics": False,
            "topic.metadata.propagation.max.ms": 1000,
            "on_delivery": self._on_failure,
        }
        self.sender = Sender(worker.settings.kafka, tolerant)

    def topic(self, name: str) -> str:
        """Raises `InvalidEventError` if there is no such topic."""
        topic, now = f"replies.{name}", time.monotonic()
        if topic not in self._existing and self._missing.get(topic, 0) < now:
            with suppress(TidefeedError):
                self._existing = set(self._admin.topics())
            self._missing = {other: until for other, until in self._missing.items() if until > now}
            self._missing[topic] = now + _MISSING_S
        if topic not in self._existing:
            raise InvalidEventError(
                f"reply_to names the topic {self._prefix}{topic}, which does not exist; create it"
            )
        return topic

    def send(self, topic: str, value: bytes, key: str) -> bool:
        """False if the topic has gone."""
        try:
            self.sender.send(topic, value, key)
        except KafkaException:
            return False
        return True

    def _on_failure(self, error: KafkaError | None, message: Message) -> None:
        topic = (message.topic() or "").removeprefix(self._prefix)
        if error and topic in self._existing:
            self._existing.discard(topic)
            log.warning("an answer did not reach %s: %s", message.topic(), error.str())
