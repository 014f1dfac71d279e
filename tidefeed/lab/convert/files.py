"""Finds a log's files, and reads them a line or a batch at a time."""

import gzip
import io
import os
import unicodedata
import zlib
from collections.abc import Iterator
from datetime import date
from pathlib import Path

import msgspec

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.lab.convert.report import PROGRESS_EVERY, Report

NOT_UTF8 = "is not UTF-8 text; unpack it, or save it in UTF-8"
_PARQUET_BATCH = 20_000


def find(folder: Path, pattern: str) -> list[Path]:
    """The files that match in any letter case, gzipped or not. A file hides its own gzipped copy."""
    either = "".join(f"[{c.lower()}{c.upper()}]" if c.isalpha() else c for c in pattern)
    plain = set(folder.glob(either))
    packed = {path for path in folder.glob(either + ".[gG][zZ]") if path.with_suffix("") not in plain}
    return sorted(path for path in plain | packed if not path.name.startswith("."))


def find_logs(path: Path, *patterns: str) -> list[Path]:
    """The file itself, or what the first fruitful pattern finds in the folder."""
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where the parent is unreadable
        return [path]
    for pattern in patterns:
        if found := find(path, pattern):
            return found
    raise TidefeedError(f"{path}: no {' or '.join(patterns)} here; give the unpacked folder, or one file")


def read_lines(path: Path, report: Report) -> Iterator[tuple[int, str]]:
    """Numbered lines. Bytes that are not UTF-8 are kept for `checked`, so that they cost only their line."""
    try:
        with path.open("rb") as raw:
            report.rows[path] += 0
            size = os.fstat(raw.fileno()).st_size
            source = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
            with io.TextIOWrapper(source, "utf-8-sig", "surrogateescape") as text:
                for number, line in enumerate(text, 1):
                    if size and number % PROGRESS_EVERY == 1:
                        report.progress(f"reading {path.name}", raw.tell(), size)
                    yield number, line if line.isascii() else unicodedata.normalize("NFC", line)
    except OSError as error:
        raise TidefeedError(f"{path}: cannot be read: {error.strerror or error}") from error
    except (EOFError, zlib.error) as error:
        raise TidefeedError(f"{path}: is cut short or damaged ({error}); fetch it again") from error


def checked(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidEventError(NOT_UTF8) from None


def read_parquet(path: Path, report: Report) -> Iterator[tuple[int, list[str]]]:
    """The column names, then numbered rows as text, so that they are read just as a CSV file's are."""
    import polars as pl

    try:
        frame = pl.scan_parquet(path, glob=False)
        yield 0, frame.collect_schema().names()
        total = frame.select(pl.len()).collect().item()
        for start in range(0, total, _PARQUET_BATCH):
            report.progress(f"reading {path.name}", start, total)
            for number, row in enumerate(frame.slice(start, _PARQUET_BATCH).collect().iter_rows(), start + 1):
                yield number, list(map(_as_text, row))
    except (OSError, pl.exceptions.PolarsError) as error:
        raise TidefeedError(f"{path}: cannot be read as Parquet: {str(error).splitlines()[0]}") from error


def _as_text(value: object) -> str:
    if isinstance(value, list):
        return msgspec.json.encode([str(each) for each in value if each is not None]).decode()
    if isinstance(value, date):
        return value.isoformat()
    return "" if value is None else unicodedata.normalize("NFC", str(value))
