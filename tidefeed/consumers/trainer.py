"""Reads transitions, trains, and publishes a version every few seconds while there is something new."""

import logging
import time
from typing import Any

import torch
from confluent_kafka import KafkaException, TopicPartition

from tidefeed.consumers.inbox import Inbox, RefusedError, check_offer
from tidefeed.consumers.lease import Lease
from tidefeed.core.codec import encode
from tidefeed.core.errors import DamagedError
from tidefeed.core.kafka import NEVER_SKIP, Follower
from tidefeed.core.metrics import STEPS, VERSIONS
from tidefeed.core.records import Erasure, Manifest, decode_lesson
from tidefeed.core.versions import Versions, announce, withdraw
from tidefeed.core.worker import Every, Worker
from tidefeed.export.checkpoints import (
    KEPT_CHECKPOINTS,
    Checkpoint,
    SavedSurface,
    load_checkpoint,
    save_checkpoint,
)
from tidefeed.export.gate import Gate
from tidefeed.export.handover import Offer
from tidefeed.export.probation import UnearnedError
from tidefeed.models.training import Training
from tidefeed.serving.bundle import Bundle
from tidefeed.serving.registry import Surface, load_surfaces
from tidefeed.serving.store import ModelStore

_TRAIN_S = 0.05  # between two looks at the topic
log = logging.getLogger(__name__)


class Pupil:
    """One learning surface, and what has been published of it."""

    def __init__(self, surface: Surface, worker: Worker) -> None:
        self.surface = surface
        self.training = Training(surface, worker.settings.learning)
        self.gate = Gate(surface, self.training)
        self.version = self.published_steps = 0
        self.publish_due = Every(worker.settings.learning.publish_every_s)
        self.rejection: str | None = None

    @property
    def unpublished(self) -> bool:
        return self.training.tallies.steps > self.published_steps and len(self.training.recent) > 0

    def save(self) -> SavedSurface:
        return SavedSurface(self.surface.model, self.training.save(), self.gate.saved, self.published_steps)

    def load(self, saved: SavedSurface) -> None:
        fits = saved.model == self.surface.model and self.training.fits(saved.training)
        self.training.load(saved.training, weights=fits)
        self.published_steps = saved.published_steps
        if fits:
            self.gate.saved = saved.gate
        else:
            log.warning("%s has another network now, so it learns afresh from its replay", self.surface.name)

    def adopt(self, offer: Offer) -> None:
        """Take the weights and optimiser that `train` made. The live replay stays."""
        check_offer(offer, self.surface, self.training)
        own, given = self.training.save(), offer.saved.training
        own.learner, own.tallies.lists = given.learner, max(own.tallies.lists, given.tallies.lists)
        self.published_steps = own.tallies.steps = max(own.tallies.steps, given.tallies.steps)
        self.training.load(own)
        self.gate.saved, self.gate.checks = offer.saved.gate, offer.checks
        self.gate.saved.last_good = given.learner


class Trainer:
    def __init__(self, worker: Worker, lease: Lease) -> None:
        settings = worker.settings
        self._worker, self._lease = worker, lease
        self._store = ModelStore(settings.store_url)
        self._pupils = {name: Pupil(s, worker) for name, s in load_surfaces(settings).items() if s.learns}
        self._notes: list[str] = []
        self._checkpoints_owed = 0
        checkpoint = load_checkpoint(self._store)
        for name in self._pupils.keys() & checkpoint.surfaces.keys():
            self._pupils[name].load(checkpoint.surfaces.pop(name))
        self._dormant = checkpoint.surfaces  # left out of the settings for now, and not to be lost for that
        self._read_versions()
        self._reader = Follower(settings.kafka, "trainer", NEVER_SKIP)
        self._offsets = self._resume(checkpoint.offsets)
        self._inbox = Inbox(worker, self._adopt)

    def _read_versions(self) -> None:
        """A checkpoint can be older than the last version, and a number must never be used twice."""
        self._versions = Versions(self._worker.settings.kafka).catch_up()
        for name, pupil in self._pupils.items():
            pupil.version = max([self._store.last_number(f"bundles/{name}"), *self._versions.manifests[name]])

    def _resume(self, offsets: dict[int, int]) -> dict[int, int]:
        admin, starts = self._worker.admin, {}
        places = admin.places("transitions")
        ends = admin.offsets(places)
        for place, first in admin.first_offsets(places).items():
            partition = place[1]
            start = starts[partition] = offsets.get(partition, 0)
            if not first <= start <= ends[place]:
                starts[partition] = first
                self._notes.append(
                    f"transitions[{partition}] has no offset {start} any more; went on from {first}"
                )
                log.error(self._notes[-1])
                self._erase(None)  # what was missed may have been a user asking to be forgotten
            self._reader.follow("transitions", [partition], starts[partition])
        return starts

    def run(self) -> None:
        checkpoint_due, commit_due = Every(self._worker.settings.learning.checkpoint_every_s), Every(1.0)
        checkpoint_due()
        while self._worker.running:
            self._lease.require()
            self._inbox.poll()
            self._read(idle=not any(pupil.training.steps_owed for pupil in self._pupils.values()))
            for pupil in self._pupils.values():
                until = time.monotonic() + _TRAIN_S
                while pupil.training.steps_owed and time.monotonic() < until:
                    pupil.training.step()
                    STEPS.labels(pupil.surface.name).inc()
                    self._owe_checkpoints(1)
                if pupil.unpublished and pupil.publish_due():
                    self._publish(pupil)
            if self._checkpoints_owed and checkpoint_due():
                self._checkpoint()
            if commit_due():
                self._show_lag()
            self._worker.beat(self._report)
        if self._checkpoints_owed:
            self._checkpoint()
        self._worker.sender.flush()
        self._reader.close()
        self._versions.close()
        self._inbox.close()

    def _read(self, *, idle: bool) -> None:
        for record in self._reader.poll(2000, 0.05 if idle else 0):
            lesson = decode_lesson(record.value)
            if isinstance(lesson, Erasure):
                self._erase(lesson.user)
            elif lesson.surface in self._pupils:
                self._pupils[lesson.surface].training.take(lesson)
            self._offsets[record.partition] = record.offset + 1
            self._owe_checkpoints(1)

    def _erase(self, user: str | None) -> None:
        """One user's lists, or with None everyone's."""
        for pupil in self._pupils.values():
            pupil.training.erase(user)
        for saved in self._dormant.values():
            saved.training.erase(user)
        self._owe_checkpoints(KEPT_CHECKPOINTS)  # the older ones hold them too

    def _owe_checkpoints(self, count: int) -> None:
        self._checkpoints_owed = max(self._checkpoints_owed, count)

    def _publish(self, pupil: Pupil) -> None:
        name = pupil.surface.name
        pupil.published_steps = pupil.training.tallies.steps
        try:
            bundle = pupil.gate.release()
        except UnearnedError as error:
            pupil.rejection = f"{name}: the fallback serves until the model has earned its traffic: {error}"
            VERSIONS.labels(name, "unearned").inc()
            return
        except DamagedError as error:
            pupil.rejection = f"{name}: the latest version was rejected: {error}"
            log.warning(pupil.rejection)
            VERSIONS.labels(name, "rejected").inc()
            return
        self._announce(pupil, bundle)

    def _adopt(self, name: str, offer: Offer) -> int:
        pupil = self._pupils.get(name)
        if pupil is None:
            raise RefusedError("the deployment learns on no such surface; train with its --config")
        pupil.adopt(offer)
        self._announce(pupil, offer.bundle)
        self._owe_checkpoints(1)
        self._checkpoint()
        return pupil.version

    def _announce(self, pupil: Pupil, bundle: Bundle) -> None:
        name = pupil.surface.name
        pupil.version, pupil.rejection = pupil.version + 1, None
        VERSIONS.labels(name, "promoted").inc()
        path = f"bundles/{name}/{pupil.version:010d}"
        digest, lists = self._store.write(path, encode(bundle)), pupil.training.tallies.lists
        manifest = Manifest(
            name, pupil.surface.model, pupil.version, path, digest, time.time(), lists, pupil.gate.checks
        )
        versions, sender = self._versions, self._worker.sender
        versions.poll()
        versions.manifests[name][pupil.version] = manifest
        outdated = versions.outdated(name)
        announce(sender, manifest)
        withdraw(sender, outdated)
        sender.flush()
        kept = {each.path for each in versions.manifests[name].values() if each not in outdated}
        self._store.keep_only(f"bundles/{name}", kept)

    def _checkpoint(self) -> None:
        surfaces = self._dormant | {name: pupil.save() for name, pupil in self._pupils.items()}
        save_checkpoint(self._store, Checkpoint(self._offsets, surfaces))
        self._checkpoints_owed -= 1

    def _show_lag(self) -> None:
        """The group's offsets are only for monitoring. A restart goes by the checkpoint's."""
        prefix = self._worker.settings.kafka.prefix
        offsets = [
            TopicPartition(prefix + topic, partition, max(offset, self._offsets[partition]))
            for (topic, partition), offset in self._reader.positions().items()
        ]
        try:
            self._reader.consumer.commit(offsets=offsets, asynchronous=True)
        except KafkaException as error:
            log.warning("offsets were not committed: %s", error)

    def _report(self) -> dict[str, Any]:
        pupils = self._pupils.items()
        diagnoses = [f"{name}: {why}" for name, pupil in pupils if (why := pupil.training.diagnosis())]
        return {
            "ready": True,
            "versions": {name: pupil.version for name, pupil in pupils},
            "backlog": sum(pupil.training.steps_owed + pupil.unpublished for _, pupil in pupils),
            "notes": self._notes + diagnoses + [pupil.rejection for _, pupil in pupils if pupil.rejection],
        }


def run(worker: Worker) -> None:
    torch.set_num_threads(1)  # these batches are too small to gain from more
    torch.set_flush_denormal(True)  # the moments of rare embeddings decay into that slow range
    lease = Lease(worker)
    while worker.running and not lease.held:
        lease.poll(0.1)
        worker.beat(
            lambda: {"ready": False, "notes": ["a trainer is standing by"] if lease.held is False else []}
        )
    if worker.running:
        Trainer(worker, lease).run()
    lease.close()
