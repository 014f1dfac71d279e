"""Ids, flags and numbers as people and spreadsheets spell them. Each is read exactly or not at all."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import TypeVar

from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import MAX_ID_LENGTH
from tidefeed.lab.convert.report import UnclearError

N = TypeVar("N", int, float)

MAX_POSITION = 1_000_000
MAX_DWELL_MS = 10**12
MIN_PROPENSITY = 1e-30
BLANKS = frozenset(("", "NULL", "null", "\\N", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>", "NaT", "None"))
_FLAGS = dict.fromkeys(("1", "1,0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0,0", "false", "f", "no", "n"), False
)
_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0")  # pandas writes 7 so in a column with gaps
_SHORTENED = re.compile(r"[0-9](?:[.,]([0-9]+))?[Ee]\+([0-9]{1,3})")
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}'\s][0-9]{{3}})+)(?:[{mark}][0-9]*)?(?:[Ee][-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_EXACT_DIGITS = 11  # a spreadsheet rounds longer numbers when it writes them


def expected(what: str) -> InvalidEventError:
    return InvalidEventError(f"expected {what}")


def check_unrounded(text: str) -> None:
    if (parts := _SHORTENED.fullmatch(text)) and int(parts[2]) >= max(_EXACT_DIGITS, len(parts[1] or "") + 1):
        raise expected("every digit; a spreadsheet has rounded it, so export the column as text")


def identifier(text: str) -> str:
    if len(text) > MAX_ID_LENGTH:
        raise expected(f"an id of at most {MAX_ID_LENGTH} characters")
    if "+" in text and _SHORTENED.fullmatch(text):  # NumPy writes 7 as 7.000e+00
        check_unrounded(text)
        if (exact := Decimal(text.replace(",", "."))) == int(exact):
            return str(int(exact))
    return text[:-2] if text.endswith(".0") and _WHOLE_WITH_POINT.fullmatch(text) else text


def words(text: str) -> str:
    return " ".join(text.split())


def flag(text: str) -> bool:
    if (value := _FLAGS.get(text)) is None and (value := _FLAGS.get(identifier(text.lower()))) is None:
        raise expected("0 or 1, true or false, yes or no")
    return value


def number(text: str, decimal: str | None, *, doubt_point: bool) -> float:
    """`decimal` is the mark, if the user has named it. 1,234 is unclear without, and so may 1.234 be.

    >>> number("1.234,5", None, doubt_point=True), number("0,125", None, doubt_point=True)
    (1234.5, 0.125)
    """
    text = text.replace("\N{MINUS SIGN}", "-")
    if not decimal and (doubt_point or "," in text) and _EITHER.fullmatch(text):
        raise UnclearError("its mark may be decimal or for thousands; add --decimal point or --decimal comma")
    for mark in decimal or ".,":
        if _NUMBER[mark].fullmatch(text):
            try:
                value = float(re.sub(rf"[^-+0-9Ee{mark}]", "", text).replace(",", "."))
            except ValueError:
                break
            if math.isfinite(value):
                return value
    raise expected("a number, with no unit")


def integer(text: str, decimal: str | None) -> int:
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    check_unrounded(text)
    value = number(text, decimal, doubt_point=True)
    if not value.is_integer() or abs(value) > 2**53:
        raise expected("a whole number")
    return int(value)


def within(read: Callable[[str], N], least: float, most: float) -> Callable[[str], N]:
    def bounded(text: str) -> N:
        if not least <= (value := read(text)) <= most:
            raise expected(f"a number from {least:g} to {most:g}")
        return value

    return bounded
