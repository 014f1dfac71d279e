"""A worker's local copy of a compacted topic. It spills to disk, so memory stays flat as it grows."""

import math
import sqlite3
from collections.abc import Iterable

NEVER = math.inf
Row = tuple[str, bytes, float]  # key, value, and the time at which it needs attention


class Store:
    """Scratch space: SQLite deletes the file when the process ends, and Kafka holds the lasting copy."""

    def __init__(self, cache_mb: int = 16) -> None:
        self._db = sqlite3.connect("", check_same_thread=False, isolation_level=None)
        self._db.executescript(f"""
            PRAGMA journal_mode = OFF;
            PRAGMA page_size = 8192;
            PRAGMA cache_size = -{cache_mb * 1024};
            CREATE TABLE state (key TEXT PRIMARY KEY, due REAL, value BLOB);
            CREATE INDEX by_due ON state (due, key) WHERE due IS NOT NULL;
            BEGIN;  -- never committed, so a page is written out only when the cache has no room for it
        """)
        self._reader = self._db.cursor()

    def get(self, key: str) -> bytes | None:
        row = self._reader.execute("SELECT value FROM state WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def write(self, rows: Iterable[Row]) -> None:
        """Apply in order. An empty value deletes, like a tombstone."""
        latest = {row[0]: row for row in rows}.values()
        self._db.executemany(
            "INSERT INTO state (key, value, due) VALUES (?, ?, nullif(?, 9e999)) "  # 9e999 is `NEVER`
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value, due = excluded.due",
            [row for row in latest if row[1]],
        )
        self._db.executemany("DELETE FROM state WHERE key = ?", [row[:1] for row in latest if not row[1]])

    def due(self, now: float, limit: int = 1000) -> list[Row]:
        query = "SELECT key, value, due FROM state WHERE due <= ? ORDER BY due, key LIMIT ?"
        return self._db.execute(query, (now, limit)).fetchall()

    def keys(self, prefix: str = "") -> list[str]:
        query = "SELECT key FROM state WHERE key >= ? AND key < ? ORDER BY key"
        return [key for (key,) in self._db.execute(query, (prefix, prefix + chr(0x10FFFF)))]

    def close(self) -> None:
        self._db.close()
