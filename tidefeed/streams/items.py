"""The streams role's view of the items, for lists that the scorer took no snapshot of."""

from tidefeed.core.kafka import Follower, Record
from tidefeed.core.settings import Settings
from tidefeed.features.catalogue import Catalogue
from tidefeed.serving.registry import new_catalogue

_WAITING_BYTES = 32 << 20


class Items:
    """Most deployments seldom need it, so records wait undecoded, and a later one replaces an earlier."""

    def __init__(self, settings: Settings) -> None:
        self.reader = Follower(settings.kafka).follow("catalogue").follow("counters")
        self._catalogue = new_catalogue(settings)
        self._waiting: dict[tuple[str, int, bytes], Record] = {}
        self._bytes = 0
        self._sweep_at = 0.0

    def poll(self, timeout: float, clock: float) -> None:
        self._sweep_at = clock
        for record in self.reader.poll(2000, timeout):
            key = record.topic, record.partition, record.key
            if replaced := self._waiting.pop(key, None):
                self._bytes -= len(replaced.value)
            self._waiting[key] = record
            self._bytes += len(record.value)
        if self._bytes > _WAITING_BYTES:
            self.catalogue()

    def catalogue(self) -> Catalogue:
        self._catalogue.apply_all(self._waiting.values())
        self._waiting, self._bytes = {}, 0
        self._catalogue.sweep(self._sweep_at)
        return self._catalogue
