"""How a log spells its times. They come out as epoch milliseconds."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from tidefeed.core.errors import TidefeedError
from tidefeed.core.parsing import check_not_ahead
from tidefeed.lab.convert.cells import check_unrounded, expected, identifier
from tidefeed.lab.convert.report import UnclearError

_EPOCH = re.compile(r"[0-9]+([.,][0-9]*)?([Ee]\+?[0-9]{1,2})?")
_COMPACT = re.compile(r"(?:19|20)[0-9]{2}[01][0-9][0-3][0-9]([0-2][0-9][0-5][0-9](?:[0-5][0-9])?)?")
_YEAR_LAST = re.compile(r"([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})\b")
_NAMED_OFFSET = re.compile(r"(?:GMT|UTC)(?=[-+])")  # dateutil would turn the sign round, as POSIX does
_LIKELY_EPOCH_S = 1e8  # 1973. A smaller number is more often a count, or a spreadsheet's days.
_A_TIME = "a time such as 2024-03-01T10:00:00Z, or give its form with --time-format"


@dataclass(frozen=True)
class Spelling:
    """The user's answers to what a file cannot say for itself."""

    zone: tzinfo | None = None
    day_first: bool | None = None
    time_format: str | None = None  # for strptime, or "epoch"
    decimal: str | None = None  # "." or ","

    def time(self, text: str) -> int:
        ms = self._epoch(text)
        if ms is None:
            moment = self._moment(text)
            if moment.tzinfo is None and self.zone is None:
                raise UnclearError("it has no time zone; add --timezone UTC, or a name such as Europe/Paris")
            try:
                ms = round(moment.replace(tzinfo=moment.tzinfo or self.zone).timestamp() * 1000)
            except (ValueError, OverflowError):
                raise expected(_A_TIME) from None
        if not 0 <= ms < 1e14:
            raise expected("a time between 1970 and now")
        check_not_ahead(ms / 1000, time.time())
        return ms

    @lru_cache(maxsize=4096)  # noqa: B019 - a run has one Spelling, and a log has few days
    def day(self, text: str) -> date:
        return self._moment(identifier(text)).date()

    def _epoch(self, text: str) -> int | None:
        if not _EPOCH.fullmatch(text):
            return None
        if self.time_format != "epoch" and (self.time_format or _COMPACT.fullmatch(text)):
            return None
        check_unrounded(text)
        value = float(text.replace(",", ".")[:40])
        if value < _LIKELY_EPOCH_S and self.time_format != "epoch":
            raise expected("a date or an epoch time; if it is a count of seconds, add --time-format epoch")
        while value >= 1e14:  # microseconds or nanoseconds
            value /= 1000
        return round(value if value >= 1e11 else value * 1000)

    def _moment(self, text: str) -> datetime:
        if self.time_format and self.time_format != "epoch":
            try:
                return datetime.strptime(text, self.time_format)
            except (ValueError, re.error):
                raise expected(f"the form {self.time_format}") from None
        if parts := _YEAR_LAST.match(text):
            text = self._year_first(*map(int, parts.groups())) + text[parts.end() :]
        with suppress(ValueError):
            return datetime.fromisoformat(text.upper())
        return _in_words(text)

    def _year_first(self, first: int, second: int, year: int) -> str:
        if self.day_first is None and (year < 100 or (first != second and max(first, second) <= 12)):
            raise UnclearError("the day or the month may come first; add --day-first or --month-first")
        day_first = first > 12 if self.day_first is None else self.day_first
        day, month = (first, second) if day_first else (second, first)
        if month > 12:
            raise expected(f"the {'day' if day_first else 'month'} first")
        return f"{year if year > 99 else 2000 + year}-{month:02}-{day:02}"


def _in_words(text: str) -> datetime:
    from dateutil.parser import parse  # type: ignore[import-untyped]

    def zone(name: str | None, offset: int | None) -> tzinfo | None:
        if name and offset is None:
            raise expected(f"an offset such as +01:00 in place of {name}, which several zones may share")
        return None if offset is None else timezone(timedelta(seconds=offset))

    text = _NAMED_OFFSET.sub("", text)
    try:
        moment = parse(text, default=datetime(1, 1, 1), tzinfos=zone)
        # The parser fills in what is missing from the default, so a first day or month is looked at again.
        if moment.year > 1 and (
            min(moment.day, moment.month) > 1
            or moment == parse(text, default=datetime(2, 3, 2), tzinfos=zone)
        ):
            return moment
    except (ValueError, ArithmeticError):
        pass
    raise expected(_A_TIME)


def find_zone(name: str) -> tzinfo:
    with suppress(ValueError):
        return datetime.strptime(name, "%z").tzinfo or UTC
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise TidefeedError(f'--timezone "{name}" is unknown; give UTC, +08:00 or Europe/Paris') from None
