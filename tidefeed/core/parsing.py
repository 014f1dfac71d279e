"""From a producer's bytes to a checked event with string ids and a time in seconds."""

import json
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec

from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import (
    DEFAULT_SURFACE,
    MAX_FEATURES,
    MAX_ID_LENGTH,
    MAX_RECORD_BYTES,
    TOPIC_OF,
    UNSET_TIME,
    AnyEvent,
    Click,
    Entity,
    Event,
    Features,
    Impression,
    Item,
    Pin,
    Request,
    User,
)
from tidefeed.core.times import format_time, parse_time

E = TypeVar("E", bound=Event)

MAX_AHEAD_S = 300
_LARGEST_NUMBER = 1e19  # above any 64-bit count: larger values are sentinels or faults
_READABLE_ID = 16 * MAX_ID_LENGTH  # an id that is too long is still answered, with that error
_DECODERS: dict[Any, Any] = {kind: msgspec.json.Decoder(kind) for kind in (*TOPIC_OF, AnyEvent)}
_ID_FIELDS = {kind: [name for name in kind.__struct_fields__ if name.endswith("_id")] for kind in TOPIC_OF}


class Parser:
    """Reads events for a deployment with these surfaces and kinds of click."""

    def __init__(self, surfaces: Collection[str], kinds: Collection[str]) -> None:
        self._surfaces = surfaces
        self._kinds = kinds

    def record(self, kind: type[E], raw: bytes, arrived: float) -> E:
        """One record of a topic. `arrived` is the broker's time, which stands in for a missing `ts`."""
        event: E = _decode(kind, raw)
        event.ts = arrived if event.ts == UNSET_TIME else parse_time(event.ts)
        check_not_ahead(event.ts, arrived)
        self._normalise(event)
        return event

    def line(self, raw: bytes) -> AnyEvent:
        """One line of an event file, where `type` and `ts` are required."""
        event: AnyEvent = _decode(AnyEvent, raw)
        if event.ts == UNSET_TIME:
            raise InvalidEventError("ts is missing; in a file every event needs one")
        event.ts = parse_time(event.ts)
        self._normalise(event)
        return event

    def _normalise(self, event: Event) -> None:
        for name in _ID_FIELDS[type(event)]:
            if type(value := getattr(event, name)) is int:
                setattr(event, name, _string(value))
        match event:
            case Request():
                self._check_surface(event.surface)
                _check_features(event.context, "context")
                event.exclude = _strings(event.exclude)
                if event.candidates:
                    ids = _strings(event.candidates)
                    event.candidates = ids if len(set(ids)) == len(ids) else list(dict.fromkeys(ids))
                if event.categories or event.pinned or event.ads or event.similar_to is not None:
                    _normalise_wishes(event)
            case Impression():
                self._check_surface(event.surface)
                _check_features(event.context, "context")
                event.items = _strings(event.items)
                for name, given in (("positions", event.positions), ("propensities", event.propensities)):
                    if given is not None and len(given) != len(event.items):
                        raise InvalidEventError(
                            f"{len(given)} {name} for {len(event.items)} items; give one for each"
                        )
            case Click():
                if event.kind not in self._kinds:
                    raise InvalidEventError(
                        f'kind "{event.kind:.60}" has no reward; use one of {", ".join(self._kinds)}, '
                        "or add it to [learning.rewards]"
                    )
                if event.request_id is None and event.user_id is None:
                    raise InvalidEventError("a click needs a request_id, a user_id or both")
            case Item():
                event.category, event.topic, event.provider = map(
                    str, (event.category, event.topic, event.provider)
                )
                event.entities = [
                    Entity(_string(each.id), each.mention) if isinstance(each, Entity) else _string(each)
                    for each in event.entities
                ]
                _check_features(event.features, "features")
                if event.published_at is not None:
                    event.published_at = parse_time(event.published_at, "published_at")
                if event.expires_at is not None:
                    event.expires_at = parse_time(event.expires_at, "expires_at")
            case User():
                _check_features(event.features, "features")
                event.history = _strings(event.history)
                merged = event.merge_from if isinstance(event.merge_from, list) else [event.merge_from]
                event.merge_from = list(dict.fromkeys(_strings(merged)))

    def _check_surface(self, surface: str | None) -> None:
        if surface is not None and surface not in self._surfaces:
            raise InvalidEventError(
                f'surface "{surface:.60}" is not in the settings, which have {", ".join(self._surfaces)}'
            )


def _normalise_wishes(request: Request) -> None:
    request.categories = list(map(str, request.categories))
    request.ads = request.ads and list(dict.fromkeys(_strings(request.ads)))
    if request.similar_to is not None:
        request.similar_to = _string(request.similar_to)
    pins = request.pinned = [Pin(_string(pin.item_id), pin.position) for pin in request.pinned]
    if len({pin.position for pin in pins}) < len(pins) or len({pin.item_id for pin in pins}) < len(pins):
        raise InvalidEventError("pinned names one position or one item twice")


def check_not_ahead(ts: float, now: float) -> None:
    if ts > now + MAX_AHEAD_S:
        raise InvalidEventError(
            f"ts {format_time(ts)} is more than five minutes ahead of {format_time(now)}; "
            "check the producer's clock"
        )


def _decode(kind: Any, raw: bytes) -> Any:
    if not raw:
        raise InvalidEventError("the record is empty; send one JSON object")
    if len(raw) > MAX_RECORD_BYTES:
        raise InvalidEventError(f"the record has {len(raw):,} bytes; the limit is {MAX_RECORD_BYTES:,}")
    try:
        try:
            return _DECODERS[kind].decode(raw)
        except msgspec.ValidationError:
            # null means absent. Few records have one, so only those pay for a second pass.
            return msgspec.convert(_without_nulls(msgspec.json.decode(raw)), kind)
    except msgspec.ValidationError as error:
        raise InvalidEventError(f"{error!s:.300}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidEventError(f"not UTF-8 JSON (which has no NaN or Infinity): {error}") from None
    except RecursionError:
        raise InvalidEventError("the JSON is nested too deeply") from None


def _string(given: str | int) -> str:
    if len(text := str(given)) > MAX_ID_LENGTH:
        raise InvalidEventError(
            f"the id {text:.20}... has {len(text)} characters; the limit is {MAX_ID_LENGTH}"
        )
    return text


def _strings(ids: list[str]) -> list[str]:
    try:
        "".join(ids)  # the quickest way to find that none is an integer
    except TypeError:
        return list(map(_string, ids))
    return ids


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [_without_nulls(inner) for inner in value] if isinstance(value, list) else value


def _check_features(features: Features, field: str) -> None:
    count = len(features)
    for name, value in features.items():
        if isinstance(value, list):
            count += len(value) - 1
        elif isinstance(value, float) and abs(value) > _LARGEST_NUMBER:
            raise InvalidEventError(
                f"{field}.{name:.60} is {value:g}; numbers must lie within ±{_LARGEST_NUMBER:g}"
            )
    if count > MAX_FEATURES:
        raise InvalidEventError(f"{field} has {count} values; the limit is {MAX_FEATURES}")


def _readable(raw: bytes, *names: str) -> list[str | None]:
    """These fields of a record, as far as they can be read, valid or not."""
    try:
        # The standard library also reads the NaN that its own encoder writes, so that mistake gets an answer.
        fields = json.loads(raw.decode(errors="replace"))
        found = [fields.get(name) for name in names]
    except (ValueError, AttributeError, RecursionError):
        return [None] * len(names)
    texts = [
        str(value).encode(errors="replace").decode() if type(value) in (str, int) else "" for value in found
    ]
    return [text if 0 < len(text) <= _READABLE_ID else None for text in texts]


def address_of(raw: bytes) -> tuple[str | None, str | None, str]:
    """A request's id, user id and surface."""
    request_id, user_id, surface = _readable(raw, "request_id", "user_id", "surface")
    return request_id, user_id, surface or DEFAULT_SURFACE


def reply_name_of(raw: bytes) -> str | None:
    return _readable(raw, "reply_to")[0]
