"""Checks every event but requests, and re-keys it by user into the timeline."""

from tidefeed.consumers.curator import Curator
from tidefeed.consumers.inputs import Inputs
from tidefeed.consumers.owners import Owners
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import TOPIC_OF, Click, Impression, Item, Return, User
from tidefeed.core.kafka import Record
from tidefeed.core.parsing import Parser
from tidefeed.core.records import Entry
from tidefeed.core.topics import INTAKE_INPUTS
from tidefeed.core.worker import Worker

_KIND_OF = {topic: kind for kind, topic in TOPIC_OF.items()}


class Intake:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._parser = Parser(worker.settings.surfaces, worker.settings.learning.rewards)
        self._curator = Curator(worker)
        self._owners = Owners(worker)
        self._inputs = Inputs(worker, INTAKE_INPUTS)

    def run(self) -> None:
        while self._worker.running:
            self._handle(self._inputs.read(1000))
            self._curator.tend()
            self._owners.tend()
            self._inputs.tend()
            self._worker.beat(lambda: {"ready": self._inputs.ready})
        for part in (self._inputs, self._curator, self._owners):
            part.close()

    def _handle(self, records: list[Record]) -> None:
        inputs = self._inputs
        ownerless: list[tuple[str, float, Impression | Click]] = []
        for record in records:
            try:
                event = self._parser.record(_KIND_OF[record.topic], record.value, record.arrived)
            except InvalidEventError as error:
                inputs.dead_letter(record, str(error))
                continue
            if isinstance(event, Item):
                self._curator.offer(event, record.arrived)
            elif isinstance(event, Impression | Click | Return | User) and event.user_id:
                inputs.emit(
                    Entry(inputs.arrival(record.arrived, event.ts), event.user_id, event), event.user_id
                )
            elif isinstance(event, Impression | Click) and event.request_id:
                ownerless.append((event.request_id, record.arrived, event))
        users = self._owners.find([(request_id, arrived) for request_id, arrived, _ in ownerless])
        for user, (request_id, arrived, feedback) in zip(users, ownerless, strict=True):
            inputs.emit(Entry(inputs.arrival(arrived, feedback.ts), user, feedback), user or request_id)


def run(worker: Worker) -> None:
    Intake(worker).run()
