"""Times are epoch seconds, rounded to the millisecond so that every spelling of an instant is equal."""

from datetime import UTC, datetime

from tidefeed.core.errors import InvalidEventError

HOUR = 3600.0
DAY = 24 * HOUR
_MILLISECONDS_FROM = 1e11  # the year 5138 in seconds, 1973 in milliseconds
_END_OF_9999 = 253_402_300_799.9995


def parse_time(value: float | str, field: str = "ts") -> float:
    """Read RFC 3339, or an epoch number in seconds or milliseconds.

    >>> parse_time("2026-03-01T18:00:00+08:00") == parse_time(1772359200000) == parse_time("1772359200")
    True
    """
    try:
        seconds = float(value)
        if seconds >= _MILLISECONDS_FROM:
            seconds /= 1000
    except ValueError:
        seconds = _parse_date(str(value), field)
    if not 0 <= seconds < _END_OF_9999:
        raise InvalidEventError(
            f"{field} {value!r:.60} is not between 1970 and 9999; give epoch seconds or milliseconds"
        )
    return round(seconds * 1000) / 1000


def _parse_date(text: str, field: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise InvalidEventError(
            f'{field} "{text:.60}" is not a time; give RFC 3339, epoch seconds or milliseconds'
        ) from None
    if moment.tzinfo is None:
        raise InvalidEventError(f'{field} "{text:.60}" has no time zone; add Z or an offset')
    return moment.timestamp()


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
