"""The one writer of event files: events go in in any order, and come out by time."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.core.events import DEFAULT_SURFACE
from tidefeed.core.parsing import Parser
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.sorter import Sorter

Fields = dict[str, Any]  # an event's `ts` is in whole milliseconds
Description = tuple[int, Fields | None, str]  # ts, what became known then, and the line that says so

# Within a millisecond: what a request may refer to or learn from comes before it.
_RANKS = {"item": 0, "user": 1, "impression": 2, "click": 2, "return": 2, "request": 3}
_UNDATED = -2
_USES_HELD = 50_000
_PARSER = Parser([DEFAULT_SURFACE], [])


def present(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value not in (None, "", {}, [])}


def stamp(ms: int) -> int | float:
    """Before 1973, milliseconds would be read back as seconds."""
    return ms if ms >= 1e11 else max(ms, 0) / 1000


def check(event: Fields) -> None:
    """Raise unless a deployment would take it."""
    _PARSER.line(msgspec.json.encode(event | {"ts": 0}))


class Writer:
    def __init__(self, report: Report) -> None:
        self.report = report
        self._events = Sorter[bytes](bytes, report, "writing")
        self._descriptions = Sorter[Description](Description, report, "placing items and users")
        self._uses: dict[tuple[str, str], int] = {}

    def add(self, event: Fields, tie: str = "") -> None:
        """`tie` orders the events of one millisecond, so that the order of a log's rows need not."""
        kind, ms = event["type"], event["ts"]
        self.report.events[kind] += 1
        if kind == "click":
            self.report.kinds[event.get("kind", "click")] += 1
        line = msgspec.json.encode(event if ms >= 1e11 else event | {"ts": stamp(ms)})
        self._events.add(4 * ms + _RANKS[kind], tie, line)

    def use(self, kind: str, ids: list[str], ms: int) -> None:
        """An item or user gets its event just before its first use, unless it has had one by then."""
        uses = self._uses
        for each in ids:
            if ms < uses.get((kind, each), ms + 1):
                uses[kind, each] = ms
        if len(uses) > _USES_HELD:
            self._flush_uses()

    def describe(self, kind: str, name: str, fields: Fields, where: str, ms: int = _UNDATED) -> None:
        """What is known of an item or user from `ms` on, or else always. Blank fields stay as they were."""
        self._descriptions.add(_key(kind, name), ms, (ms, present(fields), where))

    def _flush_uses(self) -> None:
        for (kind, name), ms in self._uses.items():
            self._descriptions.add(_key(kind, name), ms, (ms, None, ""))
        self._uses.clear()

    def _place(self, key: str, descriptions: Iterator[Description]) -> None:
        """Write an event for the first use and for each change, so that no list sees a later value."""
        kind, _, name = key.split(" ", 2)
        head = {"type": kind, "ts": 0, f"{kind}_id": name}
        known: Fields = {}
        written: Fields | None = None
        born: Fields = {}
        for ms, moment in groupby(descriptions, itemgetter(0)):
            described = False
            for _, fields, where in moment:
                if fields is None:
                    continue
                merged = known | fields
                if "features" in known:
                    merged["features"] = known["features"] | merged["features"]
                try:
                    if ms == _UNDATED and described and fields != known:
                        raise InvalidEventError(f"{kind} {name} has an earlier row that differs; keep one")
                    if merged != known:
                        check(head | merged)
                    known, described = merged, True
                except InvalidEventError as error:
                    self.report.refuse(where, error)
            if ms != _UNDATED and known != written:
                at = ms if described else ms - 1
                self.add(head | {"ts": at} | born | known, key)
                written = known
                if kind == "item":  # or an edit would make it new again
                    born = born or {"published_at": stamp(at)}

    def write(self, file: BinaryIO) -> None:
        self._flush_uses()
        for key, descriptions in self._descriptions.groups():
            self._place(key, descriptions)
        first, last = None, 0
        for last, line in self._events:
            first = last if first is None else first
            file.write(line + b"\n")
        self.report.span = max(first or 0, 0) // 4 / 1000, last // 4 / 1000


def _key(kind: str, name: str) -> str:
    return f"{kind} {len(name):03} {name}"  # with the length, 9 comes before 10


@contextmanager
def writing(output: Path, report: Report) -> Iterator[Writer]:
    """The file appears whole when the block ends. If the block fails, an earlier one is left as it was."""
    try:
        # The rename below would replace a device or a pipe instead of writing to it.
        if output.exists() and not output.is_file():
            raise TidefeedError(f"{output}: is not a regular file; give a file name such as events.jsonl")
        target = output.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                yield (writer := Writer(report))
                if target in {path.resolve() for path in report.rows}:
                    raise TidefeedError(f"{output}: is one of the input files; choose another name")
                writer.write(file)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TidefeedError(f"{output}: cannot be written: {error.strerror or error}") from error
    except sqlite3.OperationalError as error:
        raise TidefeedError(f"cannot sort on disk: {error}; set TMPDIR to a folder with room") from error
