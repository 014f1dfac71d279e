"""Keeps the compacted catalogue, in which the last record for an item must be its winner."""

import time

from tidefeed.core.events import Item
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.store import NEVER, Store
from tidefeed.core.times import DAY
from tidefeed.core.worker import Worker
from tidefeed.features.catalogue import decode_item, precedence

EXPIRED_KEPT_S = 30 * DAY


class Curator:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._winners = Store()
        self._reader = Follower(worker.settings.kafka).follow("catalogue")
        for records in self._reader.to_end(worker.beat):
            for record in records:
                self._on_published(record)

    def offer(self, item: Item, arrived: float) -> None:
        held, offered = self._held(item.item_id), precedence(item)
        if held is None or offered > held:
            self._hold(item, offered[2], arrived)
            self._worker.sender.send("catalogue", offered[2], item.item_id)

    def _held(self, item_id: str) -> tuple[float, bool, bytes] | None:
        raw = self._winners.get(item_id)
        return precedence(decode_item(raw)) if raw else None

    def _hold(self, item: Item, raw: bytes, arrived: float) -> None:
        due = NEVER if item.expires_at is None else max(item.expires_at, arrived) + EXPIRED_KEPT_S
        self._winners.write([(item.item_id, raw, due)])

    def _on_published(self, record: Record) -> None:
        item_id = record.key.decode()
        if not record.value:
            self._winners.write([(item_id, b"", 0)])
            return
        item, held = decode_item(record.value), self._held(item_id)
        if held is None or precedence(item) > held:
            self._hold(item, record.value, record.arrived)
        elif record.value != held[2]:
            # Two intakes raced, or one was stale. Compaction would keep the loser, so the winner goes again.
            self._worker.sender.send("catalogue", held[2], item_id)

    def tend(self) -> None:
        for record in self._reader.poll(2000):
            self._on_published(record)
        for item_id, _, _ in self._winners.due(time.time()):
            self._winners.write([(item_id, b"", 0)])
            self._worker.sender.send("catalogue", None, item_id)

    def close(self) -> None:
        self._reader.close()
