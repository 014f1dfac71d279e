"""`tidefeed tail`: any record as one line that is safe to print on a terminal."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from tidefeed.core.admin import Admin
from tidefeed.core.backwards import backwards
from tidefeed.core.codec import Decoder
from tidefeed.core.errors import DamagedError, TidefeedError
from tidefeed.core.events import TOPIC_OF
from tidefeed.core.kafka import Follower, Record
from tidefeed.core.records import decode_forward, decode_lesson, decode_pack
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.times import format_time
from tidefeed.core.topics import TOPICS
from tidefeed.features.counters import decode_block
from tidefeed.features.state import decode_value

_PUBLIC = {*TOPIC_OF.values(), "recommendations", "dead-letters"}
# Records that are stored as arrays need their types to get their names back. The rest name their own fields.
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    "forwards": decode_forward,
    "timeline": decode_pack,
    "transitions": decode_lesson,
    "profiles": decode_value,
    "joins": decode_value,
    "counters": decode_block,
}
_decode_named = Decoder[Any](Any)


def tail_records(kafka: KafkaSettings, name: str, last: int, *, follow: bool) -> Iterator[Record]:
    admin = Admin(kafka)
    admin.require_topics()
    topics = admin.topics()
    topic = name if name in topics else name.removeprefix(kafka.prefix)
    if topic not in topics:
        raise TidefeedError(f'there is no topic "{name}"; choose one of {", ".join(sorted(topics))}')
    ends = admin.offsets((topic, partition) for partition in range(topics[topic]))
    latest: list[Record] = []
    for place, end in ends.items():
        with closing(backwards(kafka, admin, place, end)) as records:
            latest += islice(records, last)
    yield from sorted(latest, key=lambda r: (r.arrived, r.partition, r.offset))[max(0, len(latest) - last) :]
    if follow:
        with closing(Follower(kafka)) as reader:
            for (_, partition), end in ends.items():
                reader.follow(topic, [partition], end)
            while True:
                yield from reader.poll(timeout=0.2)


def as_text(record: Record) -> str:
    key = f" {_line(_text(record.key))}" if record.key else ""
    return f"{format_time(record.arrived)} [{record.partition}]@{record.offset}{key} {_line(_value(record))}"


def as_json(record: Record) -> str:
    place = {"time": record.arrived, "partition": record.partition, "offset": record.offset}
    return _line(place | {"key": _text(record.key) or None, "value": _value(record)})


def _value(record: Record) -> Any:
    if not record.value:
        return None
    try:
        if record.topic in _PUBLIC or record.topic not in TOPICS:
            return msgspec.json.decode(record.value)
        return _plain(_DECODERS.get(record.topic, _decode_named)(record.value))
    except (DamagedError, ValueError, RecursionError):
        return _text(record.value)


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    match value:
        case msgspec.Struct():
            tag = value.__struct_config__.tag
            return _plain(({"type": tag} if tag else {}) | msgspec.structs.asdict(value))
        case dict():
            return {str(name): _plain(inner) for name, inner in value.items()}
        case list() | tuple():
            return list(map(_plain, value))
        case np.ndarray():
            return _plain(value.tolist())
        case bytes():
            return _text(value) if value.startswith(b'{"') else f"({len(value)} bytes)"
        case float() if not math.isfinite(value):
            return str(value)
    return value


def _line(value: Any) -> str:
    """JSON in which every character that could move the cursor or reorder the text is an escape."""
    text = json.dumps(value, ensure_ascii=False)
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
    )
