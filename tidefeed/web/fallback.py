"""The gateway's own answer, for when no scorer's comes in time."""

import secrets
from typing import Any

from msgspec.structs import replace

from tidefeed.core.events import Recommendation, Request
from tidefeed.core.kafka import Record
from tidefeed.core.settings import Settings
from tidefeed.features.catalogue import Catalogue, decode_item
from tidefeed.features.profile import Profile
from tidefeed.serving.ranker import Ranker

_STRANGER = Profile(forgotten=True)  # so that nothing is kept about anyone
_UNREAD: dict[str, Any] = {
    "title": "",
    "topic": "",
    "provider": "",
    "entities": [],
    "features": {},
    "vector": [],
}


class Fallback:
    """A scorer's `late` answer, from the same code, over a copy of the catalogue that has no counters."""

    def __init__(self, settings: Settings) -> None:
        self._catalogue = Catalogue(settings)
        self._ranker = Ranker(settings, self._catalogue, lambda _: _STRANGER, secrets.randbits(64))
        self.whole = False  # until then, a hidden item could be served

    def update(self, records: list[Record], now: float) -> None:
        self._catalogue.rows([record.key.decode() for record in records])  # new rows are cheaper in bulk
        for record in records:
            if record.value:  # what only models read would cost time and memory here
                self._catalogue.put(replace(decode_item(record.value), **_UNREAD))
            else:
                self._catalogue.apply(record.topic, record.partition, record.key, record.value)
        self._catalogue.sweep(now)

    def answer(self, request: Request, reason: str) -> Recommendation:
        return self._ranker.answer(request, request.ts, reason)[0]
