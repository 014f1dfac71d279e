"""`POST /v1/recommend` and `POST /v1/events`: the topics' JSON, for applications that cannot speak Kafka."""

import asyncio
import time
from typing import Any

import msgspec
from fastapi import APIRouter, HTTPException
from fastapi import Request as HttpRequest
from fastapi.responses import Response
from msgspec import Raw, Struct
from prometheus_client import Counter, Histogram

from tidefeed.core.client import new_request_id
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import MAX_RECORD_BYTES, TOPIC_OF, AnyEvent, Recommendation, Request
from tidefeed.core.metrics import BUCKETS_S, REGISTRY
from tidefeed.core.parsing import Parser
from tidefeed.core.receipts import Receipts, UndeliveredError
from tidefeed.core.replies import Replies
from tidefeed.core.settings import Settings
from tidefeed.web.fallback import Fallback
from tidefeed.web.guard import as_json, read_json

MAX_BATCH_BYTES, MAX_BATCH = 8_000_000, 10_000
LONGEST_WAIT_S = 60
_TURN = 100  # events that are checked between two turns of the event loop
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_batch = msgspec.json.Decoder(list[Raw]).decode
_NULL = Raw(b"null")

WAITS = Histogram(
    "tidefeed_gateway_seconds",
    "From reading a request's body to having its answer.",
    buckets=BUCKETS_S,
    registry=REGISTRY,
)
FALLBACKS = Counter(
    "tidefeed_gateway_fallbacks", "Requests that the gateway answered itself.", ["reason"], registry=REGISTRY
)
PUBLISHED = Counter("tidefeed_gateway_events", "Events that came over HTTP.", ["outcome"], registry=REGISTRY)
# A series that starts at its first increase shows no rate for it.
for _reason in ("late", "unavailable"):
    FALLBACKS.labels(_reason)
for _outcome in ("accepted", "refused", "undelivered"):
    PUBLISHED.labels(_outcome)


class Refused(Struct):
    index: int  # in the batch, from 0
    error: str


class Receipt(Struct):
    accepted: int  # Kafka has these
    errors: list[Refused]


class Gateway:
    def __init__(self, settings: Settings, replies: Replies, receipts: Receipts, fallback: Fallback) -> None:
        self._parser = Parser(settings.surfaces, settings.learning.rewards)
        self._replies, self._receipts, self._fallback = replies, receipts, fallback
        self.router = APIRouter()
        # Plain routes: the bodies are msgspec's, so FastAPI's models and dependencies would only cost time.
        self.router.add_route("/v1/recommend", self.recommend, ["POST"])
        self.router.add_route("/v1/events", self.publish, ["POST"])

    async def recommend(self, http: HttpRequest) -> Response:
        raw = await read_json(http, MAX_RECORD_BYTES)
        began = time.perf_counter()
        try:
            request, _ = self._parse(Request, _completed(raw), time.time())
        except InvalidEventError as error:
            raise HTTPException(_status_of(error), str(error)) from None
        answer = await self._answer(request)
        if answer.error:  # the scorers' settings differ from this role's
            raise HTTPException(409, answer.error)
        WAITS.observe(time.perf_counter() - began)
        return as_json(answer)

    def _parse(self, kind: Any, raw: bytes, now: float) -> tuple[Any, bytes]:
        """Also returns the bytes to publish. JSON Schema counts 7.0 as an integer; the parser does not."""
        try:
            return self._parser.record(kind, raw, now), raw
        except InvalidEventError as error:
            if not isinstance(error.__context__, msgspec.ValidationError) or "`float`" not in str(error):
                raise
        raw = msgspec.json.encode(msgspec.json.Decoder(float_hook=_whole).decode(raw))
        return self._parser.record(kind, raw, now), raw

    async def _answer(self, request: Request) -> Recommendation:
        reason = "unavailable"
        if self._replies.reachable:
            try:
                with self._replies.ask(request) as answer:
                    async with asyncio.timeout(min(request.deadline_ms / 1000, LONGEST_WAIT_S)):
                        return await asyncio.wrap_future(answer)
            except TimeoutError:
                reason = "late"
        if not self._fallback.whole:
            raise HTTPException(503, "no scorer answered, and this gateway is still loading the catalogue")
        FALLBACKS.labels(reason).inc()
        return self._fallback.answer(request, reason)

    async def publish(self, http: HttpRequest) -> Response:
        """As on a topic, a bad event stops no other."""
        events = _split(await read_json(http, MAX_BATCH_BYTES))
        records, errors, status, now = [], [], 200, time.time()
        for index, raw in enumerate(events):
            try:
                event, value = self._parse(AnyEvent, raw, now)
                records.append((TOPIC_OF[type(event)], value))
            except InvalidEventError as error:
                errors.append(Refused(index, str(error)))
                status = max(status, _status_of(error))
            if index % _TURN == _TURN - 1:
                await asyncio.sleep(0)
        PUBLISHED.labels("refused").inc(len(errors))
        try:
            if records and not self._replies.reachable:
                raise UndeliveredError("Kafka cannot be reached; send the events again later")
            await self._receipts.send(records)
        except UndeliveredError as error:
            PUBLISHED.labels("undelivered").inc(len(records))
            raise HTTPException(503, str(error), {"Retry-After": "1"}) from None
        PUBLISHED.labels("accepted").inc(len(records))
        return as_json(Receipt(len(records), errors), status)


def _status_of(error: InvalidEventError) -> int:
    """422 for what the schema rules out. 409 for a clash with the settings, the clock or another field."""
    return 422 if isinstance(error.__context__, msgspec.DecodeError) else 409


def _whole(number: str) -> int | Raw:
    return int(float(number)) if float(number).is_integer() else Raw(number)


def _decoded(decode: Any, raw: bytes) -> Any:
    try:
        return decode(raw)
    except msgspec.ValidationError as error:
        raise HTTPException(422, str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise HTTPException(400, f"the body is not UTF-8 JSON: {error}") from None


def _completed(raw: bytes) -> bytes:
    fields = _decoded(_decode_fields, raw)
    if fields.get("request_id", _NULL) != _NULL:
        return raw
    return msgspec.json.encode(fields | {"request_id": new_request_id()})


def _split(raw: bytes) -> list[bytes]:
    if not raw.lstrip().startswith(b"["):
        _decoded(_decode_fields, raw)
        return [raw]
    events = _decoded(_decode_batch, raw)
    if len(events) > MAX_BATCH:
        raise HTTPException(422, f"the batch has {len(events):,} events; the limit is {MAX_BATCH:,}")
    return list(map(bytes, events))
