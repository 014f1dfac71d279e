"""Every topic, how it keeps its records, and which partition a user belongs to."""

import zlib
from dataclasses import dataclass

from tidefeed.core.settings import KafkaSettings

MAX_MESSAGE_BYTES = 8 << 20
_DAY_MS = 86_400_000


@dataclass(frozen=True)
class Topic:
    retention_days: float | None  # None: compacted, and kept for good
    single: bool = False  # one partition, since its order matters or every worker reads it all

    @property
    def config(self) -> dict[str, str]:
        config = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": str(MAX_MESSAGE_BYTES)}
        if self.retention_days is None:
            # Only closed segments are compacted, so small ones keep restores short and erasure prompt.
            return config | {
                "cleanup.policy": "compact",
                "segment.bytes": str(64 << 20),
                "max.compaction.lag.ms": str(_DAY_MS),
            }
        retention = int(self.retention_days * _DAY_MS)
        return config | {
            "cleanup.policy": "delete",
            "retention.ms": str(retention),
            "segment.ms": str(min(retention, _DAY_MS)),
        }


TOPICS = {
    "items": Topic(7),
    "users": Topic(7),
    "requests": Topic(7),
    "impressions": Topic(7),
    "clicks": Topic(7),
    "returns": Topic(7),
    "recommendations": Topic(1),
    "dead-letters": Topic(14, single=True),
    "forwards": Topic(7),
    "timeline": Topic(7),
    "transitions": Topic(3),
    "handover": Topic(1, single=True),
    "profiles": Topic(None),
    "joins": Topic(None),
    "counters": Topic(None),
    "progress": Topic(None),
    "catalogue": Topic(None, single=True),
    "models": Topic(None, single=True),
    "clock": Topic(None, single=True),
    "health": Topic(1 / 24, single=True),
}
INTAKE_INPUTS = ("items", "users", "impressions", "clicks", "returns")
SCORER_INPUTS = ("requests", "forwards")


def partitions_of(kafka: KafkaSettings, topic: str) -> int:
    return 1 if TOPICS[topic].single else kafka.partitions


def source_name(topic: str, partition: int) -> str:
    return f"{topic}[{partition}]"


def clock_sources(partitions: int) -> list[str]:
    """The input partitions that must all have been read past a time before a window closes at it."""
    return [source_name(t, p) for t in INTAKE_INPUTS + SCORER_INPUTS for p in range(partitions)]


def home_partition(key: str, partitions: int) -> int:
    """Where a user, or an anonymous request, lives in the internal topics."""
    return zlib.crc32(key.encode()) % partitions
