"""Finds the user of feedback that names only its request, so that it joins in that user's partition."""

import time

import msgspec

from tidefeed.core.admin import Place
from tidefeed.core.events import Id
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.store import Store
from tidefeed.core.times import HOUR
from tidefeed.core.worker import Worker
from tidefeed.features.transitions import REPEATS_S

_TOPICS = ("requests", "impressions")


class _Ids(msgspec.Struct):
    request_id: Id
    user_id: Id | None = None


_decode_ids = msgspec.json.Decoder(_Ids).decode


class Owners:
    """Starts reading only when first asked, so it costs nothing where feedback always has a `user_id`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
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
        ids = [request_id for request_id, _ in wanted]
        # Nearly all feedback is prompt, so the whole two days are read only if the last hour does not tell.
        for since in (self._oldest - HOUR, self._oldest - REPEATS_S):
            if all(map(self._store.get, ids)):
                break
            if self._reader is None or since < self._since:
                self._start(since - HOUR)
            self._catch_up()
        return [(self._store.get(request_id) or b"")[1:].decode() for request_id in ids]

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
            try:
                ids = _decode_ids(record.value)
            except (ValueError, RecursionError):
                continue
            # A request without a user settles that it has none. An impression without one says nothing.
            request_id, user = str(ids.request_id), "" if ids.user_id is None else str(ids.user_id)
            if user or (record.topic == "requests" and not self._store.get(request_id)):
                rows.append((request_id, b"=" + user.encode(), record.arrived))
        self._store.write(sorted(rows, key=lambda row: len(row[1])))

    def tend(self) -> None:
        if self._reader is None:
            return
        if time.monotonic() - self._asked > HOUR:
            self.close()
            return
        self._note(self._reader.poll(2000))
        if expired := self._store.due(before := self._oldest - REPEATS_S - HOUR):
            self._since = max(self._since, before)
            self._store.write((key, b"", 0) for key, _, _ in expired)

    def close(self) -> None:
        if self._reader:
            self._reader.close()
            self._store.close()
            self._reader, self._store = None, Store()
