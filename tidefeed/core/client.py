"""A small blocking client. Any Kafka client will do in its place: the topics carry plain JSON."""

import threading
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, Self

import msgspec

from tidefeed.core.admin import Admin
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import (
    DEFAULT_SURFACE,
    TOPIC_OF,
    UNSET_TIME,
    AnyEvent,
    Click,
    Features,
    Impression,
    Recommendation,
    Request,
    Return,
)
from tidefeed.core.kafka import Follower, Sender
from tidefeed.core.settings import KafkaSettings

_decode = msgspec.json.Decoder(Recommendation).decode


def follow_recommendations(kafka: KafkaSettings, admin: Admin) -> Follower:
    """Starts at today's end offsets, which are fetched first so that no later answer can be missed."""
    answers = Follower(kafka)
    for (topic, partition), end in admin.offsets(admin.places("recommendations")).items():
        answers.follow(topic, [partition], end)
    return answers


class Client:
    """Safe to share between threads. Close it, or use `with`, so that the last events are delivered."""

    def __init__(self, kafka: KafkaSettings | str = "localhost:9092") -> None:
        kafka = KafkaSettings(bootstrap=kafka) if isinstance(kafka, str) else kafka.model_copy()
        admin = Admin(kafka)
        admin.require_topics()
        self._sender = Sender(kafka)
        self._answers = follow_recommendations(kafka, admin)
        self._waiting: dict[str, Future[Recommendation]] = {}
        self._closed = threading.Event()
        self._reader = threading.Thread(target=self._read_answers, daemon=True)
        self._reader.start()

    def _read_answers(self) -> None:
        while not self._closed.is_set():
            for record in self._answers.poll(timeout=0.1):
                if self._waiting:
                    answer = _decode(record.value)
                    if waiting := self._waiting.pop(answer.request_id, None):
                        waiting.set_result(answer)

    def publish(self, event: AnyEvent) -> None:
        """Queue any event. It is stamped now, so that time spent in the queue does not move it."""
        if event.ts == UNSET_TIME:
            event = msgspec.structs.replace(event, ts=time.time())
        self._sender.send(TOPIC_OF[type(event)], msgspec.json.encode(event))
        self._sender.poll()

    def recommend(
        self,
        user_id: str | None = None,
        *,
        k: int = 10,
        candidates: Sequence[str] | None = None,
        surface: str = DEFAULT_SURFACE,
        context: Features | None = None,
        exclude: Sequence[str] = (),
        timeout: float = 5.0,
    ) -> Recommendation:
        """Raises `TimeoutError` if no answer comes, and `InvalidEventError` if the request is refused."""
        request = Request(
            uuid.uuid4().hex,
            user_id,
            surface,
            k,
            None if candidates is None else list(candidates),
            context or {},
            list(exclude),
            deadline_ms=timeout * 1000,
        )
        waiting = self._waiting[request.request_id] = Future()
        try:
            self.publish(request)
            answer = waiting.result(timeout)
        except TimeoutError:
            raise TimeoutError(f"no recommendation in {timeout:g} s; see `tidefeed status`") from None
        finally:
            self._waiting.pop(request.request_id, None)
        if answer.error:
            raise InvalidEventError(answer.error)
        return answer

    def shown(self, answer: Recommendation, items: Sequence[str] | None = None) -> None:
        """Report the items that entered the viewport: by default, all of them."""
        shown = [item.item_id for item in answer.items] if items is None else list(items)
        self.publish(Impression(answer.request_id, shown, answer.user_id, surface=answer.surface))

    def clicked(self, answer: Recommendation, item_id: str, kind: str = "click") -> None:
        self.publish(Click(item_id, answer.request_id, answer.user_id, kind))

    def returned(self, user_id: str) -> None:
        self.publish(Return(user_id))

    def flush(self, timeout: float = 30.0) -> None:
        """Wait until Kafka has every event published so far."""
        self._sender.flush(timeout)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._reader.join()
            self._answers.close()
            self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()
