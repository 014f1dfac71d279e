"""The trainer's checkpoint: weights, optimiser, replay and offsets in one file, so that they always agree."""

import logging

from msgspec import Struct

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.errors import DamagedError
from tidefeed.export.gate import SavedGate
from tidefeed.models.training import SavedTraining
from tidefeed.serving.store import ModelStore

_FOLDER = "checkpoints"
KEPT_CHECKPOINTS = 3
log = logging.getLogger(__name__)


class SavedSurface(Struct):
    model: str
    training: SavedTraining
    gate: SavedGate
    published_steps: int


class Checkpoint(Struct):
    offsets: dict[int, int] = {}
    surfaces: dict[str, SavedSurface] = {}


_decode = Decoder[Checkpoint](Checkpoint)


def save_checkpoint(store: ModelStore, checkpoint: Checkpoint) -> None:
    store.write(f"{_FOLDER}/{store.last_number(_FOLDER) + 1:010d}", encode(checkpoint))
    store.prune(_FOLDER, KEPT_CHECKPOINTS)


def has_checkpoint(store: ModelStore) -> bool:
    return bool(store.newest_first(_FOLDER))


def load_checkpoint(store: ModelStore) -> Checkpoint:
    """The newest that is whole. What an older one lacks is read again from the topic."""
    paths = store.newest_first(_FOLDER)
    for path in paths:
        try:
            content = store.read(path)
        except DamagedError as error:
            log.error("%s; trying an older checkpoint", error)
        else:
            return _decode(
                content
            )  # whole but unreadable means another format, which must not be overwritten
    if paths:
        raise DamagedError(f"no checkpoint in the model store is whole; move {_FOLDER}/ away to train afresh")
    return Checkpoint()
