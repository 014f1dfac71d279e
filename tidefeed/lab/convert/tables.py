"""The one reader of CSV, TSV and Parquet. A row is either understood exactly or refused, with its line."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.lab.convert import cells
from tidefeed.lab.convert.files import checked, read_lines, read_parquet
from tidefeed.lab.convert.report import Report, UnclearError
from tidefeed.lab.convert.spelling import Spelling

T = TypeVar("T")
Reading = tuple[int, list[str], str]  # a line's number, its cells, and the separator that gives them

_HEAD = 200  # the rows in which to look for the header, and from which to judge a column
_SEPARATORS = "\t,;|"
_DECIMAL_COMMA = re.compile(r"-?[0-9.]+,[0-9]+")
_SURELY_QUOTED = re.compile(r'^"|\t"[^"\t]*(?:""[^"\t]*)+"(?:\t|$)')


def column_key(name: str) -> str:
    """`User ID`, `userId` and `user_id` are one name."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass(frozen=True)
class Column:
    names: Sequence[str]  # the first that the header has is taken
    required: bool = False
    hint: str = ""  # what to do if it is missing


def named(required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Column]:
    return {name: Column([name], name in required) for name in (*required, *optional)}


@dataclass(frozen=True)
class Source:
    """What every reader is given."""

    spelling: Spelling = field(default_factory=Spelling)
    report: Report = field(default_factory=Report)
    parquet: bool = False  # whatever the file's name says


class Row:
    __slots__ = ("_cells", "_table", "line")

    def __init__(self, table: "Table", line: int, cells: list[str]) -> None:
        self._table, self.line, self._cells = table, line, cells

    @property
    def where(self) -> str:
        return self._table.where(self.line)

    def text(self, column: str) -> str | None:
        index = self._table.places.get(column)
        return None if index is None or (cell := self._cells[index].strip()) in cells.BLANKS else cell

    def get(self, column: str, read: Callable[[str], T]) -> T | None:
        if (text := self.text(column)) is None:
            return None
        try:
            return read(text)
        except (InvalidEventError, UnclearError) as error:
            raise type(error)(f"{self._table.name(column)} is {text[:60]!r}; {error}") from None

    def need(self, column: str, read: Callable[[str], T]) -> T:
        if (value := self.get(column, read)) is None:
            raise InvalidEventError(f"{self._table.name(column)} is empty; expected a value in every row")
        return value


class Table:
    """Finds the header and the separator. With `headless`, the columns are in the order given."""

    def __init__(
        self, path: Path, source: Source, columns: Mapping[str, Column], *, headless: bool = False
    ) -> None:
        self._path, self._report, self._headless = path, source.report, headless
        self._parquet = source.parquet or path.suffix.lower() in (".parquet", ".pq")
        self._separator = ","
        if self._parquet:
            rows = read_parquet(path, source.report)
            self.header = self._choose_header([(*next(rows), ",")], columns)[1]
        else:
            rows = self._open_text(columns)
        self.places = dict(zip(columns, range(len(columns)), strict=True)) if headless else {}
        self.locate({} if headless else columns)
        head = list(islice(rows, _HEAD))
        self._rows = chain(head, rows)
        self.sample = [Row(self, *row) for row in head]
        # Where commas may be decimal, 1.234 may be over a thousand.
        doubt = self._separator == ";" or (
            self._separator != "," and any(_DECIMAL_COMMA.fullmatch(c) for _, row in head for c in row)
        )
        self.number = partial(cells.number, decimal=source.spelling.decimal, doubt_point=doubt)
        self.integer = partial(cells.integer, decimal=source.spelling.decimal)

    def where(self, line: int) -> str:
        return f"{self._path}, {'row' if self._parquet else 'line'} {line}"

    def name(self, column: str) -> str:
        return self.header[self.places[column]].strip()

    def locate(self, columns: Mapping[str, Column]) -> None:
        keys = [column_key(name) for name in self.header]
        for role, column in columns.items():
            if key := next((key for key in map(column_key, column.names) if key in keys), None):
                self.places[role] = keys.index(key)
                if keys.count(key) > 1:
                    raise TidefeedError(f"{self._path}: column {self.name(role)} appears twice; keep one")

    def read(self, parse: Callable[[Row], T]) -> Iterator[T]:
        """What `parse` makes of each row. It refuses one by raising InvalidEventError."""
        for line, row in self._rows:
            self._report.rows[self._path] += 1
            try:
                value = parse(Row(self, line, row))
            except InvalidEventError as error:
                self._report.refuse(self.where(line), error)
            except UnclearError as error:
                raise UnclearError(f"{self.where(line)}: {error}") from None
            else:
                yield value

    def _open_text(self, columns: Mapping[str, Column]) -> Iterator[tuple[int, list[str]]]:
        lines = read_lines(self._path, self._report)
        head = list(islice(lines, _HEAD))
        if not any(line.strip() for _, line in head):
            raise TidefeedError(f"{self._path}: is empty")
        if self._headless:
            least = sum(column.required for column in columns.values())
            self.header, start = list(columns), 0
            self._separator = next(
                (s for s in _SEPARATORS if any(line.count(s) + 1 >= least for _, line in head)), "\t"
            )
        else:
            readings = ((n, _loosely(line, s), s) for n, line in head for s in _SEPARATORS)
            start, self.header, self._separator = self._choose_header(readings, columns)
            if any(line.strip() for _, line in head[: start - 1]):
                self._report.note(f"{self.where(start)} is the header, and the lines above it were left out")
        return self._split_all(chain(head[start:], lines))

    def _choose_header(self, readings: Iterable[Reading], columns: Mapping[str, Column]) -> Reading:
        wanted = [(set(map(column_key, each.names)), each) for each in columns.values() if each.required]
        misses = []
        for reading in readings:
            keys = set(map(column_key, reading[1]))
            missing = [column for names, column in wanted if not names & keys]
            misses.append((missing, reading))
            if not missing:
                break
        missing, best = min(misses, key=lambda miss: (len(miss[0]), len(miss[1][1]) < 2))
        line, names, _ = best
        try:
            checked("".join(names))
        except InvalidEventError as error:
            raise TidefeedError(f"{self._path}: {error}") from None
        if not missing:
            return best
        wants = ", ".join(each.names[0] + (each.hint and f" ({each.hint})") for each in missing)
        found = ", ".join(name.strip() for name in names)
        raise TidefeedError(
            f"{self.where(line) if line else self._path}: no column {wants} in {found[:300]!r}"
        )

    def _split_all(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str]]]:
        width = len(self.header)
        again: deque[tuple[int, str]] = deque()  # lines that a stray quote ran on into
        taken: list[tuple[int, str]] = []

        def following() -> Iterator[str]:
            while line := again.popleft() if again else next(lines, None):
                taken.append(line)
                yield line[1]

        while entry := again.popleft() if again else next(lines, None):
            number, line = entry
            try:
                if '"' not in line:
                    row = line.split(self._separator)
                elif (quoted := self._unquote(line, following, taken)) is not None:
                    row = quoted
                else:
                    again.extendleft(reversed(taken))
                    if self._separator != "\t":
                        raise InvalidEventError("a quote is unclosed or out of place; check its quotes")
                    row = line.split("\t")  # many writers of TSV never quote
                if not (joined := "".join(row)).isascii():
                    checked(joined)
                if len(row) == 1 < width and joined.strip():
                    raise InvalidEventError(
                        f"{joined.strip()[:60]!r} is not a row: it has no {self._separator!r}"
                    )
                if len(row) > width and "".join(row[width:]).strip():
                    raise InvalidEventError(
                        f"{len(row)} cells, not {width}; quote any that holds {self._separator!r}"
                    )
            except InvalidEventError as error:
                self._report.rows[self._path] += 1
                self._report.refuse(self.where(number), error)
                continue
            if joined.strip():
                yield number, row + [""] * (width - len(row))

    def _unquote(
        self, line: str, following: Callable[[], Iterator[str]], taken: list[tuple[int, str]]
    ) -> list[str] | None:
        taken.clear()
        if self._headless and self._separator == "\t" and not _SURELY_QUOTED.search(line):
            return None  # these formats have no quoting until a spreadsheet has saved them
        rows = csv.reader(
            chain([line], following()), delimiter=self._separator, skipinitialspace=True, strict=True
        )
        with suppress(csv.Error):
            row = next(rows)
            if len(row) == len(self.header) or not taken:
                return row
        return None


def _loosely(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
