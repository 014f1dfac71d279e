"""An event file, read in time order whatever order its lines are in. Only an index is held in memory."""

import codecs
import time
from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.core.events import MAX_RECORD_BYTES, TOPIC_OF
from tidefeed.core.parsing import check_not_ahead
from tidefeed.core.times import parse_time

_STEP_EVENTS = 5000
_TYPES = [kind.__name__.lower() for kind in TOPIC_OF]


class _Head(msgspec.Struct):
    type: str
    ts: float | str


class EventFile:
    """Reads only `type` and `ts`. The rest of each event is judged by whatever it is sent to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.problems: list[str] = []
        times, self._starts, self._types = array("d"), array("q"), array("b")
        start, now = 0, time.time()
        try:
            with path.open("rb") as file:
                for number, line in enumerate(file, 1):
                    try:
                        if body := _body(line):
                            kind, ts = _read_head(body, now)
                            times.append(ts)
                            self._starts.append(start)
                            self._types.append(kind)
                    except InvalidEventError as error:
                        self.problems.append(f"{path}, line {number}: {error}")
                    start += len(line)
        except OSError as error:
            raise TidefeedError(f"cannot read {path}: {error.strerror}") from None
        self._order = np.argsort(times, kind="stable")
        self._times = np.asarray(times)[self._order]

    def __len__(self) -> int:
        return len(self._times)

    @property
    def first(self) -> float:
        return float(self._times[0])

    @property
    def last(self) -> float:
        return float(self._times[-1])

    def steps(self, step_s: float) -> Iterator[tuple[float, list[tuple[str, bytes]]]]:
        """The first time in each step, and the type and line of each of its events."""
        begin = 0
        with self._path.open("rb") as file:
            while begin < len(self):
                start = float(self._times[begin])
                end = min(int(self._times.searchsorted(start + step_s)), begin + _STEP_EVENTS)
                events = []
                for index in self._order[begin:end].tolist():
                    file.seek(self._starts[index])
                    events.append((_TYPES[self._types[index]], _body(file.readline())))
                yield start, events
                begin = end


def _body(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip()


def _read_head(body: bytes, now: float) -> tuple[int, float]:
    if len(body) > MAX_RECORD_BYTES:
        raise InvalidEventError(f"it has {len(body):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    try:
        head = msgspec.json.decode(body, type=_Head)
    except (ValueError, RecursionError) as error:
        raise InvalidEventError(f"not a UTF-8 JSON object with `type` and `ts`: {error}") from None
    if head.type not in _TYPES:
        raise InvalidEventError(f'type "{head.type:.60}" is not one of {", ".join(_TYPES)}')
    ts = parse_time(head.ts)
    check_not_ahead(ts, now)
    return _TYPES.index(head.type), ts
