"""An event file, read in time order whatever order its lines are in. Only an index is held in memory."""

import codecs
import gzip
import shutil
import tempfile
import time
import zlib
from array import array
from collections.abc import Iterator
from pathlib import Path

import msgspec
import numpy as np

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.core.events import MAX_RECORD_BYTES, TOPIC_OF, AnyEvent
from tidefeed.core.parsing import Parser, check_not_ahead
from tidefeed.core.times import parse_time

_STEP_EVENTS = 5000
_TYPES = [kind.__name__.lower() for kind in TOPIC_OF]


class _Head(msgspec.Struct):
    type: str
    ts: float | str


class EventFile:
    """Indexes only `type` and `ts`. The rest of each event is judged by whatever it is sent to.

    At one instant items come first, then users, requests and feedback, so shuffling a file changes no cause.
    """

    def __init__(self, path: Path) -> None:
        self.path = self._plain = path
        self._problems: dict[int, str] = {}
        self._starts, self._numbers, self._types = array("q"), array("q"), array("b")
        try:
            if path.suffix.lower() == ".gz":
                self._unpack()
            times = self._index()
        except (OSError, EOFError, zlib.error) as error:
            raise TidefeedError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
        self._order = np.lexsort((self._types, times))
        self._times = np.asarray(times)[self._order]

    def _unpack(self) -> None:
        """Lines are read out of order, which a compressed stream does not allow."""
        self._scratch = tempfile.NamedTemporaryFile(prefix="tidefeed-")  # noqa: SIM115 - lives as long as self
        with gzip.open(self.path) as packed:
            shutil.copyfileobj(packed, self._scratch)
        self._scratch.flush()
        self._plain = Path(self._scratch.name)

    def _index(self) -> "array[float]":
        times, start, now = array("d"), 0, time.time()
        with self._plain.open("rb") as file:
            if not file.seekable():
                raise TidefeedError(f"{self.path} is a pipe, and events are read more than once; give a file")
            for number, line in enumerate(file, 1):
                try:
                    if body := _body(line):
                        kind, ts = _read_head(body, now)
                        times.append(ts)
                        self._starts.append(start)
                        self._numbers.append(number)
                        self._types.append(kind)
                except InvalidEventError as error:
                    self._problems[number] = str(error)
                start += len(line)
        return times

    @property
    def problems(self) -> list[str]:
        """The lines that have been skipped so far, and why."""
        return [f"{self.path}, line {number}: {why}" for number, why in sorted(self._problems.items())]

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
        with self._plain.open("rb") as file:
            while begin < len(self):
                start = float(self._times[begin])
                end = min(int(self._times.searchsorted(start + step_s)), begin + _STEP_EVENTS)
                events = []
                for index in self._order[begin:end].tolist():
                    file.seek(self._starts[index])
                    events.append((_TYPES[self._types[index]], _body(file.readline())))
                yield start, events
                begin = end

    def events(self, parser: Parser) -> Iterator[AnyEvent]:
        """Every event that the parser accepts. The others join `problems`."""
        with self._plain.open("rb") as file:
            for index in self._order:
                file.seek(self._starts[index])
                try:
                    yield parser.line(_body(file.readline()))
                except InvalidEventError as error:
                    self._problems[self._numbers[index]] = str(error)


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
