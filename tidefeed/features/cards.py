"""A card is all that is fixed about an item, for the models that read more than its tokens."""

from functools import lru_cache

import msgspec
import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.events import Entity, Item

VECTOR = 50
_TITLE_CHARACTERS = 200
_ENTITIES = 16


class Card(msgspec.Struct, array_like=True, gc=False):
    tokens: bytes
    title: str = ""
    entities: list[tuple[str, str]] = []  # id, and its mention or ""
    vector: bytes = b""  # [VECTOR] float16 of length 1, or empty
    ad_value: float | None = None


pack_card = msgspec.msgpack.Encoder().encode
read_card = msgspec.msgpack.Decoder(Card).decode


@lru_cache(8)
def _projection(width: int) -> Array:
    # RandomState's stream is frozen, so stored cards agree with new ones under any NumPy.
    return np.linalg.qr(np.random.RandomState(width).normal(size=(width, VECTOR)))[0]


def fit_vector(given: list[float]) -> bytes:
    """A shorter vector is padded. A longer one is projected at random, which roughly keeps its angles."""
    vector = np.array(given)
    vector = (
        vector @ _projection(len(given)) if len(given) > VECTOR else np.pad(vector, (0, VECTOR - len(given)))
    )
    length = np.linalg.norm(vector)
    return (vector / length).astype(np.float16).tobytes() if length else b""


def card_of(item: Item, tokens: bytes) -> bytes:
    entities = [
        (e.id, e.mention[:_TITLE_CHARACTERS]) if isinstance(e, Entity) else (e, "") for e in item.entities
    ]
    vector = fit_vector(item.vector) if item.vector else b""
    value = item.ad.value if item.ad else None
    return pack_card(Card(tokens, item.title[:_TITLE_CHARACTERS], entities[:_ENTITIES], vector, value))
