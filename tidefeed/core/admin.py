"""Creating topics, checking existing ones, and asking the cluster for offsets."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import (
    OFFSET_INVALID,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewTopic

from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import client_config
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.topics import MAX_MESSAGE_BYTES, TOPICS, Topic, partitions_of, source_name

Place = tuple[str, int]  # a topic without its prefix, and a partition
_REQUIRED_CONFIG = ("cleanup.policy", "message.timestamp.type")
log = logging.getLogger(__name__)


def failed(answer: Future[Any]) -> bool:
    """While a partition has no leader, librdkafka can answer with no error and no offset."""
    return bool(answer.exception()) or answer.result().offset == OFFSET_INVALID


class Admin:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._problem = "no answer"
        self._refreshing = threading.Lock()
        self._client = self._connect()

    def _connect(self) -> AdminClient:
        config: dict[str, Any] = client_config(self._kafka) | {"error_cb": self._on_error}
        return AdminClient(config)

    def _on_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._problem = error.str()

    def cluster(self, timeout: float = 10) -> Any:
        try:
            return self._client.list_topics(timeout=timeout)
        except KafkaException:
            self._client.poll(0)
            raise TidefeedError(
                f"cannot reach Kafka at {self._kafka.bootstrap} ({self._problem}); "
                "start `tidefeed up`, or check --bootstrap and the [kafka] settings"
            ) from None

    def require_topics(self) -> None:
        """For commands that look at a deployment. Takes its partition count from what is there."""
        timeline = self.cluster(5).topics.get(self._kafka.prefix + "timeline")
        if timeline is None:
            raise TidefeedError(
                f"Kafka at {self._kafka.bootstrap} has no topics that start with {self._kafka.prefix!r}; "
                "start `tidefeed up` or a worker first"
            )
        self._kafka.partitions = len(timeline.partitions)

    def ensure_topics(self) -> None:
        """Create what is missing. Refuse to start on a topic that would lose or misroute records."""
        self.create_topics(TOPICS)
        if problems := self._problems():
            raise TidefeedError("existing topics do not fit:\n  " + "\n  ".join(problems))

    def topics(self) -> dict[str, int]:
        """The topics under the prefix, without it, and how many partitions each has."""
        prefix = self._kafka.prefix
        found = self.cluster().topics.items()
        return {name.removeprefix(prefix): len(t.partitions) for name, t in found if name.startswith(prefix)}

    def create_topics(self, topics: Mapping[str, Topic]) -> None:
        """Those that exist are left as they are."""
        kafka, cluster = self._kafka, self.cluster(30)
        replication = kafka.replication or min(3, len(cluster.brokers))
        durable = {"min.insync.replicas": "2" if replication > 2 else "1"}
        missing = [
            NewTopic(
                kafka.prefix + name,
                1 if topic.single else kafka.partitions,
                replication,
                config=topic.config | durable,
            )
            for name, topic in topics.items()
            if kafka.prefix + name not in cluster.topics
        ]
        for name, created in (self._client.create_topics(missing) if missing else {}).items():
            error: Any = created.exception()
            if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise TidefeedError(f"cannot create the topic {name}: {error.args[0].str()}")

    def delete_topics(self, topics: list[str]) -> None:
        """A failure is only logged, since a topic that is left over harms nothing."""
        names = [self._kafka.prefix + name for name in topics]
        for name, deleted in (self._client.delete_topics(names, request_timeout=5) if names else {}).items():
            error: Any = deleted.exception()
            if error and error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                log.warning("the topic %s was not deleted: %s", name, error.args[0].str())

    def _problems(self) -> list[str]:
        names = {self._kafka.prefix + name: name for name in TOPICS}
        for _ in range(100):  # new topics take a moment to reach every broker
            found = self.cluster().topics
            asked = self._client.describe_configs([ConfigResource(ResourceType.TOPIC, n) for n in names])
            if not any(answer.exception() for answer in asked.values()) and names.keys() <= found.keys():
                break
            time.sleep(0.1)
        problems = []
        for resource, answer in asked.items():
            name, config = names[resource.name], answer.result()
            has, needs = len(found[resource.name].partitions), partitions_of(self._kafka, name)
            if has != needs:
                problems.append(f"{resource.name} has {has} partitions and needs {needs} (kafka.partitions)")
            problems += [
                f"{resource.name} has {key}={config[key].value} and needs {value} (kafka-configs --alter)"
                for key in _REQUIRED_CONFIG
                if config[key].value != (value := TOPICS[name].config[key])
            ]
            if int(config["max.message.bytes"].value) < MAX_MESSAGE_BYTES:
                problems.append(
                    f"{resource.name} needs max.message.bytes={MAX_MESSAGE_BYTES} (kafka-configs --alter)"
                )
        return sorted(problems)

    def places(self, *topics: str) -> list[Place]:
        return [(topic, p) for topic in topics for p in range(partitions_of(self._kafka, topic))]

    def ask_offsets(self, places: Iterable[Place], spec: Any = None) -> dict[Place, Future[Any]]:
        """The end offsets, or those that `spec` names, without waiting for them."""
        prefix = self._kafka.prefix
        wanted = {TopicPartition(prefix + topic, p): spec or OffsetSpec.latest() for topic, p in places}
        if not wanted:
            return {}
        asked = self._client.list_offsets(
            wanted, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=10
        )
        for answer in asked.values():
            answer.add_done_callback(self._refresh_on_failure)
        return {(tp.topic.removeprefix(prefix), tp.partition): answer for tp, answer in asked.items()}

    def _refresh_on_failure(self, answer: Future[Any]) -> None:
        """After a leader changes, librdkafka asks with the old epoch until it reads the metadata again."""
        if failed(answer) and self._refreshing.acquire(blocking=False):
            threading.Thread(target=self._refresh, daemon=True).start()

    def _refresh(self) -> None:
        with suppress(KafkaException):
            self._client.list_topics(timeout=5)
        self._refreshing.release()

    def offsets(self, places: Iterable[Place], spec: Any = None) -> dict[Place, int]:
        places, pause = list(places), 0.02
        deadline = time.monotonic() + 60  # a partition has no leader when new, or while a broker restarts
        while any(map(failed, (asked := self.ask_offsets(places, spec)).values())):
            if time.monotonic() > deadline:
                lacking = ", ".join(source_name(*place) for place, answer in asked.items() if failed(answer))
                raise TidefeedError(f"Kafka gives no offsets for {lacking}; check that its brokers are up")
            time.sleep(pause := min(2 * pause, 0.25))
        return {place: answer.result().offset for place, answer in asked.items()}

    def first_offsets(self, places: Iterable[Place]) -> dict[Place, int]:
        return self.offsets(places, OffsetSpec.earliest())

    def offsets_since(self, places: Iterable[Place], since: float) -> dict[Place, int]:
        """The first offset appended at or after `since`, or else the end."""
        ends = self.offsets(places)
        found = self.offsets(ends, OffsetSpec.for_timestamp(max(0, int(since * 1000))))
        return {place: offset if offset >= 0 else ends[place] for place, offset in found.items()}

    def newest_time(self, place: Place) -> Future[Any]:
        return self.ask_offsets([place], OffsetSpec.max_timestamp())[place]

    def committed(self, group: str) -> dict[Place, int]:
        prefix = self._kafka.prefix
        for _ in range(3):
            asked = [ConsumerGroupTopicPartitions(prefix + group)]
            (answer,) = self._client.list_consumer_group_offsets(asked, request_timeout=10).values()
            if not answer.exception():
                break
            # After a broker restart, librdkafka can wait for the group's old coordinator for good.
            self._client = self._connect()
        return {
            (tp.topic.removeprefix(prefix), tp.partition): tp.offset
            for tp in answer.result().topic_partitions
        }
