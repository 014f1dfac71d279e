"""A scorer's copy of the profiles in its own partitions."""

from collections import defaultdict

from tidefeed.core.store import NEVER, Row, Store
from tidefeed.core.topics import home_partition
from tidefeed.features.profile import Profile
from tidefeed.features.state import decode_value, profile_key

_BARE_BYTES = 128  # a forgotten profile is shorter, so a longer one need not be decoded to tell


def is_forgotten(raw: bytes) -> bool:
    return 0 < len(raw) < _BARE_BYTES and decode_value(raw).forgotten


class Profiles:
    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self.held: dict[int, Store] = {}

    def hold(self, partitions: set[int]) -> None:
        for partition in self.held.keys() - partitions:
            self.held.pop(partition).close()
        self.held.update((partition, Store()) for partition in partitions - self.held.keys())

    def write(self, records: list[tuple[int, str, bytes]]) -> None:
        """Partition, key and value, as on the `profiles` topic."""
        rows: dict[int, list[Row]] = defaultdict(list)
        for partition, key, value in records:
            rows[partition].append((key, value, NEVER))
        for partition in rows.keys() & self.held.keys():
            self.held[partition].write(rows[partition])

    def get(self, user: str) -> Profile | None:
        store = self.held.get(home_partition(user, self._partitions))
        raw = store.get(profile_key(user)) if store else None
        return decode_value(raw) if raw else None
