"""A scorer's copy of the profiles in its own partitions."""

from collections import defaultdict
from collections.abc import Iterator

from tidefeed.core.store import NEVER, Row, Store
from tidefeed.core.topics import home_partition
from tidefeed.features.profile import Profile
from tidefeed.features.state import PROFILE_PREFIX, decode_value, profile_key

_BARE_BYTES = 128  # a forgotten profile is shorter, so a longer one need not be decoded to tell


def is_forgotten(raw: bytes) -> bool:
    return 0 < len(raw) < _BARE_BYTES and decode_value(raw).forgotten


class _Partition(Store):
    def before(self, number: int) -> list[tuple[int, str]]:
        """A page of keys with their numbers, the latest to be added first."""
        query = "SELECT rowid, key FROM state WHERE rowid < ? ORDER BY rowid DESC LIMIT 32"
        return self._db.execute(query, (number,)).fetchall()


class Profiles:
    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self.held: dict[int, _Partition] = {}

    def hold(self, partitions: set[int]) -> None:
        for partition in self.held.keys() - partitions:
            self.held.pop(partition).close()
        self.held.update((partition, _Partition()) for partition in partitions - self.held.keys())

    def write(self, records: list[tuple[int, str, bytes]]) -> None:
        """Partition, key and value, as on the `profiles` topic."""
        rows: dict[int, list[Row]] = defaultdict(list)
        for partition, key, value in records:
            rows[partition].append((key, value, NEVER))
        for partition in rows.keys() & self.held.keys():
            self.held[partition].write(rows[partition])

    def users(self) -> Iterator[str]:
        """A page of each partition in turn. Profiles and partitions may change while it is read."""
        cursors = dict.fromkeys(self.held, 1 << 62)
        while cursors:
            for partition in list(cursors):
                number = cursors.pop(partition)
                if partition in self.held and (page := self.held[partition].before(number)):
                    cursors[partition] = page[-1][0]
                    yield from (key.removeprefix(PROFILE_PREFIX) for _, key in page)

    def get(self, user: str) -> Profile | None:
        store = self.held.get(home_partition(user, self._partitions))
        raw = store.get(profile_key(user)) if store else None
        return decode_value(raw) if raw else None
