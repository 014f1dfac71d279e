"""The streams role: one Faust agent applies the timeline, and a timer checkpoints it.

Faust acknowledges a record only after the checkpoint that holds it. Its offsets can therefore only lag the
state's, and a record that comes again is skipped.
"""

import asyncio
from itertools import cycle
from typing import Any

import uvloop

from tidefeed.core.errors import TidefeedError
from tidefeed.core.worker import Every, Worker
from tidefeed.streams.app import new_app
from tidefeed.streams.items import Items
from tidefeed.streams.shard import Shard

CHECKPOINT_S = 0.25
CHECKPOINT_BYTES = 8 << 20
_LOOK_S = 0.02
_TURNS = 4  # shards checkpoint in turn, as one burst from all of them holds up the broker and the scorer


class Streams:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._items = Items(worker.settings)
        self._shards: dict[int, Shard] = {}
        self._assigned: set[int] | None = None
        self._unacked: dict[int, list[Any]] = {}
        self._unacked_bytes = 0
        self._clock_moved = False
        self._lock = asyncio.Lock()
        self._failure: BaseException | None = None

    async def run(self) -> None:
        kafka = self._worker.settings.kafka
        while self._items.reader.behind:
            self._items.poll(0.1, 0)
            self._worker.beat()
        app = new_app(kafka, "streams")
        app.agent(app.topic(kafka.prefix + "timeline", value_serializer="raw"), name="join")(self._agent)
        app.on_partitions_assigned.connect(self._on_assigned)
        app.finalize()
        service = asyncio.ensure_future(app.start())
        try:
            await self._tend(app, service)
        except Exception as error:  # not left to the event loop, whose tidying up waits for Faust's tasks
            self._worker.fail(error)
        self._items.reader.close()
        await app.stop()

    async def _agent(self, stream: Any) -> None:
        async for event in stream.noack().events():
            if self._failure or not self._worker.running:
                continue
            try:
                async with self._lock:
                    await self._apply(event)
            except Exception as error:  # Faust would restart the agent, and go on with half-applied state
                self._failure = error

    async def _apply(self, event: Any) -> None:
        message = event.message
        await self._follow_assignment()
        shard = self._shards.get(message.partition)
        if shard is None:
            return  # revoked while it waited in Faust's queue
        clock = shard.timeline.progress.clock
        shard.apply(message.offset, message.value)
        self._clock_moved |= shard.timeline.progress.clock > clock
        self._unacked.setdefault(message.partition, []).append(event)
        self._unacked_bytes += len(message.value)
        if self._unacked_bytes > CHECKPOINT_BYTES:
            await self._checkpoint()

    async def _on_assigned(self, *sent: Any, **_: Any) -> None:
        self._assigned = {tp.partition for tp in sent[1]}

    async def _follow_assignment(self) -> None:
        """A partition that stays keeps its state. If another worker had it meanwhile, we are fenced."""
        while self._assigned is not None and self._assigned != self._shards.keys():
            assigned = self._assigned
            for partition in self._shards.keys() - assigned:
                self._shards.pop(partition).close()
                self._unacked_bytes -= sum(
                    len(event.message.value) for event in self._unacked.pop(partition, [])
                )
            added = list(assigned - self._shards.keys())
            opening = (
                asyncio.to_thread(Shard, self._worker, partition, self._items.catalogue)
                for partition in added
            )
            self._shards.update(zip(added, await asyncio.gather(*opening), strict=True))

    async def _tend(self, app: Any, service: "asyncio.Future[Any]") -> None:
        turn_due, turns = Every(CHECKPOINT_S / _TURNS), cycle(range(_TURNS))
        while self._worker.running:
            await asyncio.sleep(_LOOK_S)
            if self._failure:
                raise self._failure
            if app.should_stop or (service.done() and service.exception()):
                raise TidefeedError(f"Faust has stopped: {app.crash_reason or service.exception()!r}")
            async with self._lock:
                await self._follow_assignment()
                self._items.poll(
                    0, max((s.timeline.progress.clock for s in self._shards.values()), default=0)
                )
                if self._clock_moved and self._worker.settings.driven_clock:
                    await self._checkpoint()
                elif turn_due():
                    await self._checkpoint(sorted(self._shards)[next(turns) :: _TURNS])
            self._worker.beat(lambda: {"ready": self._assigned is not None and not app.rebalancing})
        async with self._lock:
            if not self._failure:
                await self._checkpoint()

    async def _checkpoint(self, partitions: list[int] | None = None) -> None:
        if self._failure:
            raise self._failure
        if partitions is None:
            partitions, self._clock_moved = list(self._shards), False
        changed = [self._shards[partition] for partition in partitions if self._shards[partition].changed]
        for shard in changed:
            shard.stage()
        await asyncio.gather(*(asyncio.to_thread(shard.commit) for shard in changed))
        for partition in partitions:
            for event in self._unacked.pop(partition, []):
                self._unacked_bytes -= len(event.message.value)
                event.ack()


def run(worker: Worker) -> None:
    uvloop.run(Streams(worker).run())
