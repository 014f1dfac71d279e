"""The `models` topic: the versions that are kept of each surface, and the one that it is pinned to."""

from collections import defaultdict
from collections.abc import Iterable

from tidefeed.core.codec import encode
from tidefeed.core.kafka import Follower, Record, Sender
from tidefeed.core.records import Manifest, Pinning, decode_notice
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.times import DAY, HOUR

LATEST_KEPT = 5
_SPANS_KEPT = ((600, 6), (HOUR, 6), (DAY, 7))  # the first version in each of the latest spans of each length


class Versions:
    def __init__(self, kafka: KafkaSettings) -> None:
        self.reader = Follower(kafka).follow("models")
        self.manifests: dict[str, dict[int, Manifest]] = defaultdict(dict)
        self.pins: dict[str, int] = {}

    def poll(self, timeout: float = 0) -> set[str]:
        """Returns the surfaces of which there is news."""
        return {self._apply(record) for record in self.reader.poll(2000, timeout)}

    def catch_up(self) -> "Versions":
        while self.reader.behind:
            self.poll(0.1)
        return self

    def _apply(self, record: Record) -> str:
        surface, _, number = record.key.decode().rpartition("/")
        notice = decode_notice(record.value) if record.value else None
        if isinstance(notice, Manifest):
            self.manifests[surface][notice.version] = notice
        elif notice:
            self.pins[surface] = notice.version
        elif number == "pin":
            self.pins.pop(surface, None)
        else:
            self.manifests[surface].pop(int(number), None)
        return surface

    def newest_first(self, surface: str) -> list[Manifest]:
        return sorted(self.manifests[surface].values(), key=lambda manifest: -manifest.version)

    def wanted(self, surface: str) -> list[Manifest]:
        """What a scorer should try, in order. Under a pin, that is never a later version."""
        return [
            each
            for each in self.newest_first(surface)
            if each.version <= self.pins.get(surface, each.version)
        ]

    def outdated(self, surface: str) -> list[Manifest]:
        """Versions come every few seconds, so older ones are thinned out to leave something to go back to."""
        manifests = self.newest_first(surface)
        kept = {self.pins.get(surface), *(each.version for each in manifests[:LATEST_KEPT])}
        for length, count in _SPANS_KEPT:
            firsts = {each.created // length: each.version for each in manifests}
            kept.update(list(firsts.values())[:count])
        return [each for each in manifests if each.version not in kept]

    def close(self) -> None:
        self.reader.close()


def announce(sender: Sender, manifest: Manifest) -> None:
    sender.send("models", encode(manifest), f"{manifest.surface}/{manifest.version}")


def withdraw(sender: Sender, manifests: Iterable[Manifest]) -> None:
    for manifest in manifests:
        sender.send("models", None, f"{manifest.surface}/{manifest.version}")


def pin(sender: Sender, surface: str, version: int | None) -> None:
    """None lets the surface follow its newest version again."""
    sender.send("models", None if version is None else encode(Pinning(surface, version)), f"{surface}/pin")
