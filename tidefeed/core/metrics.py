"""What each process counts. The samples travel in its heartbeats, so only the web role opens a port."""

from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector

from tidefeed.core.codec import Decoder, encode

REGISTRY = CollectorRegistry()
BUCKETS_S = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2, 5)

# A label's values come from the settings or the code, never from an event, or their number has no bound.
ANSWERS = Counter(
    "tidefeed_answers",
    "Requests that a scorer answered. `fallback` is the reason, or empty if the model ranked.",
    ["surface", "fallback"],
    registry=REGISTRY,
)
LATENCY = Histogram(
    "tidefeed_answer_seconds",
    "From a request's arrival at the broker to its answer.",
    buckets=BUCKETS_S,
    registry=REGISTRY,
)
EVENTS = Counter("tidefeed_events", "Records read, repeats included.", ["topic"], registry=REGISTRY)
STEPS = Counter("tidefeed_training_steps", "Gradient steps.", ["surface"], registry=REGISTRY)
VERSIONS = Counter(
    "tidefeed_versions", "Versions that the gate judged.", ["surface", "outcome"], registry=REGISTRY
)
ProcessCollector("tidefeed", registry=REGISTRY)

_Families = list[tuple[str, str, str, list[tuple[str, dict[str, str], float]]]]
_decode = Decoder[_Families](_Families)


def pack_metrics() -> bytes:
    """This process's samples, for its heartbeat."""
    return encode(
        [
            (f.name, f.documentation, f.type, [s[:3] for s in f.samples if not s.name.endswith("_created")])
            for f in REGISTRY.collect()
            if f.samples
        ]
    )


def merge_metrics(workers: Iterable[tuple[dict[str, str], bytes]]) -> Iterator[Metric]:
    """The families of several workers, each sample with its worker's labels added."""
    families: dict[str, Metric] = {}
    for worker, packed in workers:
        for name, documentation, kind, samples in _decode(packed) if packed else ():
            family = families.setdefault(name, Metric(name, documentation, kind))
            for sample, labels, value in samples:
                family.add_sample(sample, labels | worker, value)
    return iter(families.values())
