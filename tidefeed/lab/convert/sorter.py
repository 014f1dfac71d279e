"""Sorts and groups on disk, so that memory does not grow with a log."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Any, Generic, TypeVar

import msgspec

from tidefeed.lab.convert.report import PROGRESS_EVERY, Report

T = TypeVar("T")
Key = str | int | float

_CACHE_KB = 8192  # also bounds each run of SQLite's merge sort


class Sorter(Generic[T]):
    """Take values, then give them back once, by key, by order within a key, and last as they came."""

    def __init__(self, kind: Any, report: Report, stage: str) -> None:
        self._report, self._stage = report, stage
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._waiting: list[tuple[Key, Key, bytes]] = []
        self._count = 0
        self._db = sqlite3.connect("")  # a scratch file, deleted however the process ends
        self._db.executescript(f"""
            PRAGMA journal_mode = OFF;
            PRAGMA cache_size = -{_CACHE_KB};
            CREATE TABLE rows (key, place, value);
        """)

    def add(self, key: Key, order: Key, value: T) -> None:
        self._waiting.append((key, order, self._encode(value)))
        if len(self._waiting) >= PROGRESS_EVERY:
            self._flush()

    def _flush(self) -> None:
        with self._db:
            self._db.executemany("INSERT INTO rows VALUES (?, ?, ?)", self._waiting)
        self._count += len(self._waiting)
        self._waiting.clear()

    def __iter__(self) -> Iterator[tuple[Any, T]]:
        self._flush()
        self._report.progress(self._stage, 0, self._count)
        with closing(self._db):
            rows = self._db.execute("SELECT key, value FROM rows ORDER BY key, place, rowid")
            for done, (key, value) in enumerate(rows, 1):
                if not done % PROGRESS_EVERY:
                    self._report.progress(self._stage, done, self._count)
                yield key, self._decode(value)

    def groups(self) -> Iterator[tuple[Any, Iterator[T]]]:
        for key, rows in groupby(self, itemgetter(0)):
            yield key, map(itemgetter(1), rows)
