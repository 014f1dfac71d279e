"""What `tidefeed graph` prepares for DKN: vectors of entities and words, and the entities' names.

It travels in every bundle, so it is flat arrays that need no parsing, with one byte for each number.
"""

from collections.abc import Iterable, Mapping
from hashlib import blake2b
from pathlib import Path

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array, Decoder
from tidefeed.core.errors import DamagedError, TidefeedError


def key_of(text: str) -> int:
    """Stands for an id, a word or a name. Never 0, which means absent."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1 | 1


def keys_of(texts: Iterable[str]) -> Array:
    return np.fromiter(map(key_of, texts), np.int64)


def _find(ordered: Array, keys: Array) -> tuple[Array, Array]:
    """Where each key is, and whether it is there."""
    rows = ordered.searchsorted(keys).clip(max=len(ordered) - 1)
    return rows, ordered.take(rows) == keys


class Vectors(Struct, frozen=True):
    keys: Array  # [n] sorted
    values: Array  # [n, width] int8
    scales: Array  # [n]

    @classmethod
    def of(cls, texts: Iterable[str], vectors: Array) -> "Vectors":
        """At least one. Of two vectors for one text, the first is kept."""
        keys, rows = np.unique(keys_of(texts), return_index=True)
        scales = (np.abs(vectors[rows]).max(1) / 127).astype(np.float32)
        values = np.round(vectors[rows] / np.where(scales, scales, 1)[:, None])
        return cls(keys, values.astype(np.int8), scales)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def take(self, keys: Array) -> Array:
        """[..., width], zero for a key that is absent or unknown."""
        rows, found = _find(self.keys, keys)
        return self.values.take(rows, 0) * (self.scales.take(rows) * found)[..., None]


class Names(Struct, frozen=True):
    keys: Array  # [n] sorted; each is of a name's words, joined by spaces
    entities: Array  # [n] keys
    longest: int  # words

    @classmethod
    def of(cls, entities: Mapping[tuple[str, ...], str]) -> "Names":
        keys = keys_of(map(" ".join, entities))
        order = keys.argsort()
        return cls(keys[order], keys_of(entities.values())[order], max(map(len, entities)))

    def take(self, keys: Array) -> Array:
        """The entity that bears each name, or 0."""
        rows, found = _find(self.keys, keys)
        return self.entities.take(rows) * found


class Knowledge(Struct, frozen=True, tag="knowledge", forbid_unknown_fields=True):
    entities: Vectors | None = None
    contexts: Vectors | None = None  # as wide as `entities`
    words: Vectors | None = None
    names: Names | None = None


decode_knowledge = Decoder[Knowledge](Knowledge)


def read_knowledge(path: Path) -> bytes:
    """The file's content, once it is known to decode."""
    try:
        packed = path.read_bytes()
        decode_knowledge(packed)
    except OSError as error:
        raise TidefeedError(f"graph {path}: cannot be read: {error.strerror}") from None
    except DamagedError as error:
        raise TidefeedError(f"graph {path}: {error}; give a file that `tidefeed graph` wrote") from None
    return packed
