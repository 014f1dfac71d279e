"""Finds the user of feedback that names only its request, so that it joins in that user's partition."""

import time

from tidefeed.core.admin import Place
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.parsing import address_of
from tidefeed.core.store import Store
from tidefeed.core.worker import Worker

_TOPICS = ("requests", "impressions")


class Owners:
    """Starts reading only when first asked, so it costs nothing where feedback always has a `user_id`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        learning = worker.settings.learning
        self._memory_s = learning.click_window_s + learning.revise_s
        self._store = Store()
        self._reader: Follower | None = None
        self._since = self._oldest = 0.0
        self._asked = 0.0
        self._starts: dict[Place, int] = {}

    def find(self, wanted: list[tuple[str, float]]) -> list[str]:
        """For each request id and the arrival of its feedback, the user, or "" for none."""
        if not wanted:
            return []
        self._oldest, self._asked = min(arrived for _, arrived in wanted), time.monotonic()
        if self._reader is None or self._oldest - self._memory_s < self._since:
            self._start(self._oldest - 2 * self._memory_s)
        if any(self._store.get(request_id) is None for request_id, _ in wanted):
            self._catch_up()
        return [(self._store.get(request_id) or b"")[1:].decode() for request_id, _ in wanted]

    def _start(self, since: float) -> None:
        self.close()
        admin, self._since = self._worker.admin, since
        self._reader = Follower(self._worker.settings.kafka)
        self._starts = admin.offsets_since(admin.places(*_TOPICS), since)
        for (topic, partition), offset in self._starts.items():
            self._reader.follow(topic, [partition], offset)

    def _catch_up(self) -> None:
        """A request comes before its feedback, so it lies before the end offsets as they are now."""
        assert self._reader
        ends = self._worker.admin.offsets(self._starts)
        while any(
            max(at, self._starts[place]) < ends[place] for place, at in self._reader.positions().items()
        ):
            self._note(self._reader.poll(2000, 0.02))
            self._worker.beat()

    def _note(self, records: list[Record]) -> None:
        rows = []
        for record in records:
            request_id, user_id, _ = address_of(record.value)
            # A request without a user settles that it has none. An impression without one says nothing.
            if request_id and (user_id or (record.topic == "requests" and not self._store.get(request_id))):
                rows.append((request_id, b"=" + (user_id or "").encode(), record.arrived + self._memory_s))
        self._store.write(sorted(rows, key=lambda row: len(row[1])))

    def tend(self) -> None:
        if self._reader is None:
            return
        if time.monotonic() - self._asked > self._memory_s:
            self.close()
            return
        self._note(self._reader.poll(2000))
        if expired := self._store.due(self._oldest - self._memory_s):
            self._since = max(self._since, self._oldest - 2 * self._memory_s)
            self._store.write((key, b"", 0) for key, _ in expired)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._store.close()
            self._reader, self._store = None, Store()
