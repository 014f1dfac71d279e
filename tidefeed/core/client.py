"""Two small clients, blocking and async. Any Kafka client will do instead: the topics carry plain JSON."""

import asyncio
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack

import msgspec

from tidefeed.core.admin import Admin
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import (
    TOPIC_OF,
    UNSET_TIME,
    AnyEvent,
    Click,
    Features,
    Impression,
    Pin,
    Recommendation,
    Request,
    Return,
)
from tidefeed.core.kafka import Follower, Sender
from tidefeed.core.receipts import Receipts
from tidefeed.core.replies import Replies
from tidefeed.core.settings import KafkaSettings

Sent = TypeVar("Sent")


def follow_recommendations(kafka: KafkaSettings, admin: Admin) -> Follower:
    """Starts at today's end offsets, which are fetched first so that no later answer can be missed."""
    answers = Follower(kafka)
    for (topic, partition), end in admin.offsets(admin.places("recommendations")).items():
        answers.follow(topic, [partition], end)
    return answers


class Wishes(TypedDict, total=False):
    """The fields of a request. Without a `request_id`, one is made."""

    request_id: str
    surface: str
    k: int | None
    candidates: Sequence[str] | None
    context: Features | None
    exclude: Sequence[str]
    categories: Sequence[str]
    pinned: Mapping[str, int]  # item → position
    similar_to: str | None
    ads: Sequence[str] | None


def new_request_id() -> str:
    return uuid.uuid4().hex


def _request(user_id: str | None, timeout: float, wishes: Wishes) -> Request:
    fields: dict[str, Any] = {name: value for name, value in wishes.items() if value is not None}
    for name in fields.keys() & {"candidates", "exclude", "categories", "ads"}:
        if isinstance(fields[name], str):
            raise TypeError(f"{name} is one string; give a list of them")
        fields[name] = list(fields[name])
    fields["pinned"] = [Pin(*pin) for pin in fields.get("pinned", {}).items()]
    # An answer spells its ids as strings, and is matched by them.
    request_id = str(fields.pop("request_id", None) or new_request_id())
    user = None if user_id is None else str(user_id)
    if user == "":
        raise InvalidEventError("user_id is empty; give None for an anonymous reader")
    return Request(request_id, user, deadline_ms=timeout * 1000, ts=time.time(), **fields)


def _record(event: AnyEvent) -> tuple[str, bytes]:
    """It is stamped now, so that time spent in a queue does not move it."""
    if event.ts == UNSET_TIME:
        event = msgspec.structs.replace(event, ts=time.time())
    return TOPIC_OF[type(event)], msgspec.json.encode(event)


def _unless_refused(answer: Recommendation) -> Recommendation:
    if answer.error:
        raise InvalidEventError(answer.error)
    return answer


class _Base(ABC, Generic[Sent]):
    def __init__(self, kafka: KafkaSettings | str, reply_to: str | None) -> None:
        self._kafka = KafkaSettings(bootstrap=kafka) if isinstance(kafka, str) else kafka.model_copy()
        self._replies = Replies(self._kafka, reply_to)

    @contextmanager
    def _ask(self, user_id: str | None, timeout: float, wishes: Wishes) -> Iterator[Future[Recommendation]]:
        try:
            with self._replies.ask(_request(user_id, timeout, wishes)) as answer:
                yield answer
        except TimeoutError:
            raise TimeoutError(f"no recommendation in {timeout:g} s; see `tidefeed status`") from None

    @abstractmethod
    def publish(self, *events: AnyEvent) -> Sent: ...

    def shown(
        self,
        answer: Recommendation,
        items: Sequence[str] | None = None,
        positions: Sequence[int] | None = None,
    ) -> Sent:
        """Report the items that entered the viewport: by default, all of them."""
        shown = [item.item_id for item in answer.items] if items is None else list(items)
        slots = None if positions is None else list(positions)
        return self.publish(
            Impression(answer.request_id, shown, answer.user_id, slots, surface=answer.surface)
        )

    def clicked(
        self,
        answer: Recommendation,
        item_id: str,
        kind: str = "click",
        *,
        value: float | None = None,
        dwell_ms: float | None = None,
    ) -> Sent:
        return self.publish(Click(item_id, answer.request_id, answer.user_id, kind, value, dwell_ms))

    def returned(self, user_id: str) -> Sent:
        return self.publish(Return(user_id))


class Client(_Base[None]):
    """Safe to share between threads. Close it, or use `with`, so that the last events are delivered."""

    def __init__(self, kafka: KafkaSettings | str = "localhost:9092", reply_to: str | None = None) -> None:
        """Answers come through a topic that it makes and deletes, or the existing `replies.<reply_to>`."""
        super().__init__(kafka, reply_to)
        self._sender = Sender(self._kafka)

    def publish(self, *events: AnyEvent) -> None:
        """Queue any events."""
        for event in events:
            self._sender.send(*_record(event))
        self._sender.poll()

    def recommend(
        self, user_id: str | None = None, *, timeout: float = 5.0, **wishes: Unpack[Wishes]
    ) -> Recommendation:
        """Raises `TimeoutError` if no answer comes, and `InvalidEventError` if the request is refused."""
        with self._ask(user_id, timeout, wishes) as answer:
            return _unless_refused(answer.result(timeout))

    def flush(self, timeout: float = 30.0) -> None:
        """Wait until Kafka has every event published so far."""
        self._sender.flush(timeout)

    def close(self) -> None:
        self._replies.close()
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()


class AsyncClient(_Base[Awaitable[None]]):
    """The same verbs, awaited. Making one blocks while it connects, so do that at start-up."""

    def __init__(self, kafka: KafkaSettings | str = "localhost:9092", reply_to: str | None = None) -> None:
        super().__init__(kafka, reply_to)
        self._receipts = Receipts(self._kafka)

    async def publish(self, *events: AnyEvent) -> None:
        """Returns once Kafka has the events, and raises `UndeliveredError` if it does not confirm them."""
        await self._receipts.send(list(map(_record, events)))

    async def recommend(
        self, user_id: str | None = None, *, timeout: float = 5.0, **wishes: Unpack[Wishes]
    ) -> Recommendation:
        with self._ask(user_id, timeout, wishes) as answer:
            return _unless_refused(await asyncio.wait_for(asyncio.wrap_future(answer), timeout))

    async def close(self) -> None:
        await asyncio.gather(*(asyncio.to_thread(part.close) for part in (self._replies, self._receipts)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: Any) -> None:
        await self.close()
