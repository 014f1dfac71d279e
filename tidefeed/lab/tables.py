"""Reads the CSV files of public logs. A cell is either understood exactly or refused, with its line."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from tidefeed.core.errors import TidefeedError


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, null where blank. Each method checks one column and returns it typed."""

    path: Path
    cells: pl.DataFrame
    lines: pl.Series

    def text(self, column: str, pattern: str = ".*", expected: str = "text on one line") -> pl.Series:
        cells = self.cells[column]
        self.check(column, cells.str.contains(f"^(?:{pattern})$"), expected)
        return cells

    def integers(self, column: str) -> pl.Series:
        # pandas writes 7 as 7.0 in a column with gaps. 7.000 may mean thousands; 1.65E+12 has lost digits.
        cells = self.text(column, r"-?[0-9]{1,18}(\.0)?", "a whole number in plain digits")
        return cells.str.strip_suffix(".0").cast(pl.Int64)

    def flags(self, column: str) -> pl.Series:
        return self.text(column, r"[01](\.0)?", "0 or 1").str.starts_with("1")

    def dates(self, column: str) -> pl.Series:
        expected = "a date written as 2022-04-25 or 20220425"
        cells = self.text(column, "[0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{8}", expected)
        dates = cells.str.replace_all("-", "").str.to_date("%Y%m%d", strict=False)
        self.check(column, dates.is_not_null() | cells.is_null(), expected)
        return dates

    def check(self, column: str, valid: pl.Series, expected: str) -> None:
        """Refuse the first row where `valid` is false. Null passes."""
        wrong = valid.not_().arg_true()
        if len(wrong):
            cell = self.cells[column][wrong[0]]
            found = "is empty" if cell is None else f"is {cell[:60]!r}"
            raise TidefeedError(
                f"{self.path}, line {self.lines[wrong[0]]}: {column} {found}; expected {expected}"
            )


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Read comma-separated UTF-8. Required columns must be filled in; an absent optional one is all null."""
    try:
        header = _read_header(path, required, optional)
        cells = _read_rows(path, header)
    except OSError as error:
        raise TidefeedError(f"{path}: cannot be read: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise TidefeedError(f"{path}: is not UTF-8 text; unpack it, or save it as CSV in UTF-8") from error

    cells = cells.select(pl.all().str.strip_chars().replace("", None))
    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
    named = cells.filter(filled).select(
        (pl.nth(header.index(name)) if name in header else pl.lit(None, pl.String)).alias(name)
        for name in (*required, *optional)
    )
    table = Table(path, named, filled.arg_true() + 2)
    for name in required:
        table.check(name, named[name].is_not_null(), "a value in every row")
    return table


def _read_header(path: Path, required: Sequence[str], optional: Sequence[str]) -> list[str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        line = file.readline(65_536)
    if line.endswith("\r"):
        raise TidefeedError(
            f"{path}, line 1: ends in a bare carriage return; save it with LF or CRLF line ends"
        )
    header = [name.strip().lower() for name in next(csv.reader([line]), [])]
    if missing := [name for name in required if name not in header]:
        raise TidefeedError(
            f"{path}, line 1: no column {', '.join(missing)} in {line.rstrip()[:60]!r}; "
            "the first line must be the header, with commas between the names"
        )
    if repeated := [name for name in (*required, *optional) if header.count(name) > 1]:
        raise TidefeedError(f"{path}, line 1: column {repeated[0]} appears more than once; keep one")
    return header


def _read_rows(path: Path, header: list[str]) -> pl.DataFrame:
    schema = {str(index): pl.String for index in range(len(header))}
    try:
        return pl.read_csv(path, has_header=False, schema=schema, glob=False).slice(1)
    except pl.exceptions.PolarsError as error:
        raise TidefeedError(_locate(path, len(header)) or f"{path}: {str(error).splitlines()[0]}") from error


def _locate(path: Path, width: int) -> str | None:
    """Polars does not say which line is malformed, so a refused file is read again, slowly."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows, line = csv.reader(file, strict=True), 1
        try:
            for row in rows:
                if len(row) > width:
                    return f"{path}, line {line}: {len(row)} cells, not {width}; quote any with a comma"
                line = rows.line_num + 1
        except csv.Error as error:
            return f"{path}, line {line}: {error}; check its quotes"
    return None
