"""`/metrics`: every worker's own samples, and the figures of the whole deployment."""

from collections.abc import Iterator

from msgspec import structs
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tidefeed.core.experiments import MEASURES
from tidefeed.core.metrics import merge_metrics
from tidefeed.core.records import Heartbeat
from tidefeed.core.status import Status

_TOTALS = {
    "requests": "Requests, less repeats.",
    "shown": "Shown items, less repeats.",
    "clicks": "Clicks, less repeats.",
    "returns": "Returns, less repeats.",
    "dead_letters": "Records that were refused.",
    "over_limit": "Lists that were not learned from, because their users were over the limit.",
    "lost": "Timeline records that expired unread.",
}


def _gauge(name: str, documentation: str, labels: list[str], values: dict[tuple[str, ...], float]) -> Metric:
    family = GaugeMetricFamily(f"tidefeed_{name}", documentation, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class Exposition(Collector):
    def __init__(self, status: Status | None, beats: list[Heartbeat], now: float) -> None:
        """Without a `status`, Kafka is out of reach, and figures that would be stale are left out."""
        self._status, self._beats, self._now = status, beats, now

    def collect(self) -> Iterator[Metric]:
        yield _gauge("kafka_up", "Whether the web role can read from Kafka.", [], {(): bool(self._status)})
        yield from merge_metrics(({"role": b.role, "worker": b.worker}, b.metrics) for b in self._beats)
        if not (status := self._status):
            return
        totals = structs.asdict(status.totals)
        for name, documentation in _TOTALS.items():
            yield CounterMetricFamily(f"tidefeed_{name}", documentation, totals[name])
        for name, documentation, by_role in (
            ("workers", "Workers with a heartbeat in the last ten seconds.", status.workers),
            ("lag_records", "Records that a role has yet to read.", status.lag),
        ):
            yield _gauge(name, documentation, ["role"], {(role,): value for role, value in by_role.items()})
        yield _gauge(
            "model_version",
            "The latest trained version, and the oldest that a scorer serves.",
            ["surface", "stage"],
            {
                (surface, stage): version
                for surface, versions in status.models.items()
                for stage, version in structs.asdict(versions).items()
            },
        )
        if status.clock and not status.driven_clock:
            delay = max(0, self._now - status.clock)
            yield _gauge("window_delay_seconds", "How late click windows close.", [], {(): delay})
        arms = {(arm.surface, arm.arm): arm for arm in status.arms}
        for measure in MEASURES:
            values: dict[tuple[str, ...], float] = {key: getattr(a, measure).value for key, a in arms.items()}
            yield _gauge(f"arm_{measure}", "Over the experiment so far.", ["surface", "arm"], values)

    def text(self) -> bytes:
        return generate_latest(self)
