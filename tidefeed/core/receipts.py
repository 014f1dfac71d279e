"""Publishing from an event loop, and waiting until Kafka has each record."""

import asyncio
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from confluent_kafka import KafkaError, Message

from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import Sender
from tidefeed.core.settings import KafkaSettings

PATIENCE_S = 10


class UndeliveredError(TidefeedError):
    """Kafka did not confirm a record. It may have it all the same, and a repeat is harmless."""


class Receipts:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._prefix = kafka.prefix
        reporting = {"delivery.report.only.error": False, "message.timeout.ms": PATIENCE_S * 1000}
        self._producer = Sender(kafka, reporting).producer
        self._closed = threading.Event()
        self._reporter = threading.Thread(target=self._report, daemon=True)
        self._reporter.start()

    def _report(self) -> None:
        while not self._closed.is_set():
            self._producer.poll(0.1)

    async def send(self, records: Sequence[tuple[str, bytes]]) -> None:
        """A record is a topic and a value."""
        if not records:
            return
        left, outcome = len(records), Future[KafkaError | None]()
        outcome.set_running_or_notify_cancel()  # so that a caller who gives up cannot cancel it

        def on_delivery(error: KafkaError | None, _message: Message) -> None:
            nonlocal left
            left -= 1
            if (error or not left) and not outcome.done():
                outcome.set_result(error)

        try:
            for topic, value in records:
                self._producer.produce(self._prefix + topic, value, on_delivery=on_delivery)
        except BufferError:
            raise UndeliveredError("too many events are waiting for Kafka; send them again later") from None
        try:
            error = await asyncio.wait_for(asyncio.wrap_future(outcome), PATIENCE_S)
        except TimeoutError:  # the producer's own limit does not cut short a request that is in flight
            error = KafkaError(KafkaError._MSG_TIMED_OUT)
        if error:
            raise UndeliveredError(f"Kafka did not confirm the events ({error.str()}); send them again")

    def close(self) -> None:
        self._closed.set()
        self._reporter.join()
        self._producer.flush(PATIENCE_S + 1)
