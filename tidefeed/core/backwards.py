"""Reading a partition from its end, for look-ups that most often find what they want near there."""

import time
from collections.abc import Generator

from tidefeed.core.admin import Admin, Place
from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.settings import KafkaSettings

_FIRST_SPAN, _LONGEST_SPAN = 64, 1 << 17  # offsets
_SPAN_BYTES = 16 << 20
_SILENT_S = 15
# Each span waits for the fetch before it, so fetches must be short.
_BRISK = {"fetch.wait.max.ms": 5, "queued.max.messages.kbytes": 4096}


def backwards(
    kafka: KafkaSettings, admin: Admin, place: Place, end: int | None = None
) -> Generator[Record, None, None]:
    """The records before the offset `end`, newest first. Close it if you stop early."""
    first, span = admin.first_offsets([place])[place], _FIRST_SPAN
    end = admin.offsets([place])[place] if end is None else end
    reader = Follower(kafka, extra=_BRISK)
    try:
        while end > first:
            start = max(first, end - span)
            records, end = _read(reader, place, start, end)
            size = sum(len(record.value) for record in records)
            yield from reversed(records)
            span = max(1, min(4 * span, _LONGEST_SPAN, span * _SPAN_BYTES // max(size, 1)))
    finally:
        reader.close()


def _read(reader: Follower, place: Place, start: int, end: int) -> tuple[list[Record], int]:
    """The newest records of the span that fit in memory, and the offset at which they start."""
    reader.follow(place[0], [place[1]], start)
    kept: list[Record] = []
    size, heard = 0, time.monotonic()
    while reader.behind:
        records = reader.poll(2000, 0.1)
        kept += [record for record in records if record.offset < end]
        size += sum(len(record.value) for record in records)
        while size > 2 * _SPAN_BYTES and len(kept) > 1:  # compaction makes offsets a poor guide to size
            kept = kept[len(kept) // 2 :]
            start, size = kept[0].offset, sum(len(record.value) for record in kept)
        if records:
            heard = time.monotonic()
            if records[-1].offset >= end - 1:
                break
        elif time.monotonic() - heard > _SILENT_S:
            raise TidefeedError(f"Kafka sent nothing of {place[0]} in {_SILENT_S} s; check that it is up")
    reader.drop(*place)
    return kept, start
