"""DEERS's state, two streams of items, with the side inputs that a new user or item needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from tidefeed.core.codec import Array
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.cards import read_card
from tidefeed.features.counters import CLICKED, SHOWN, WINDOWS
from tidefeed.features.past import Past
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import PROPERTIES

STREAMS = 2  # positive, and skipped
_FADING = np.array([[-1 / (HOUR / 2)], [-1 / (30 * DAY)]], np.float32)  # about this visit, and nearly all
_AGEING = np.array([[-1 / (6 * HOUR)], [-1 / (7 * DAY)]], np.float32)
HORIZONS = len(_FADING)
STANDING = 2 * len(WINDOWS) + len(_AGEING)
MATCHES = HORIZONS * PROPERTIES


@dataclass(slots=True)
class Inputs:
    """One state and n candidates. Each stream is padded to the same length t.

    Candidates are on the last axis, since NumPy and ONNX Runtime are slow over many short rows.
    """

    cards: Array  # [n + m] the candidates, then the past
    rows: Array  # [STREAMS, t] places in `cards`
    lengths: Array  # [STREAMS]
    recency: Array  # [STREAMS, HORIZONS, t] from 1 down, and 0 for padding
    tokens: Array  # the user's features and the context; at least one, which may be the absent token
    standing: Array  # [STANDING, n] counters and freshness
    matches: Array  # [STREAMS, MATCHES, n] how often, and how lately, each property occurs in the stream

    @property
    def count(self) -> int:
        return self.standing.shape[1]


@lru_cache(1 << 14)
def _properties(card: bytes) -> bytes:
    return read_card(card).tokens[: 2 * PROPERTIES]


def properties(cards: Sequence[bytes] | Array) -> Array:
    return np.frombuffer(b"".join(map(_properties, cards)), np.uint16).reshape(-1, PROPERTIES)


def encode(snapshot: Snapshot, length: int) -> Inputs:
    past, count = snapshot.past, len(snapshot.ages)
    rows = np.zeros((STREAMS, length), np.int64)
    lengths = np.zeros(STREAMS, np.int64)
    recency = np.zeros((STREAMS, HORIZONS, length), np.float32)
    known = np.zeros((STREAMS, length, PROPERTIES), np.uint16)
    for stream, part in enumerate((past.clicked, past.skipped)):
        part = slice(max(part.start, part.stop - length), part.stop)
        lengths[stream] = size = part.stop - part.start
        rows[stream, :size] = range(count + part.start, count + part.stop)
        recency[stream, :, :size] = np.exp(_FADING * past.ages[part])
        known[stream, :size] = properties(past.cards[part])
    return Inputs(
        np.concatenate([snapshot.cards(), past.cards]),
        rows,
        lengths,
        recency,
        np.frombuffer(snapshot.tokens or bytes(2), np.uint16).astype(np.int32),
        _standing(snapshot),
        _matches(snapshot.properties, known, recency),
    )


def _standing(snapshot: Snapshot) -> Array:
    counts = snapshot.counts.T.copy()
    clicked, shown = counts[CLICKED], counts[SHOWN]
    fresh = np.fmax(np.exp(np.maximum(snapshot.ages, 0) * _AGEING), 0)  # an unknown age is old
    return np.concatenate([clicked / (np.maximum(shown, clicked) + 5), np.log1p(shown) / 4, fresh])


def _matches(candidates: Array, known: Array, recency: Array) -> Array:
    wanted = np.where(candidates, candidates, np.uint16(0xFFFF)).T.ravel()  # what is absent matches nothing
    same = known.repeat(len(candidates), 2) == wanted  # [STREAMS, t, PROPERTIES * n]
    sums = recency @ same.astype(np.float32)
    return np.log1p(sums).reshape(STREAMS, MATCHES, -1)


def with_rivals(snapshot: Snapshot, rivals: dict[int, bytes]) -> Snapshot:
    """Adds each item's competitor as a candidate. Its own counters are not kept, so it takes the item's."""
    if not rivals:
        return snapshot
    cards = np.array(list(rivals.values()), object)
    return replace(
        snapshot.select([*range(len(snapshot.ages)), *rivals]),
        item_cards=np.concatenate([snapshot.cards(), cards]),
        properties=np.concatenate([snapshot.properties, properties(cards)]),
    )


def advanced(past: Past, card: bytes, reward: float) -> Past:
    """The paper's transition: the item joins one stream, and the other is unchanged."""
    clicks, skips = past.ends[0] + (reward > 0), past.ends[1] + 1
    place = (clicks if reward > 0 else skips) - 1
    cards = np.concatenate([past.cards[:place], np.array([card], object), past.cards[place:]])
    ends = clicks, skips, skips, skips
    return Past(cards[:skips], np.insert(past.ages, place, 0)[:skips], ends, past.pages[:0])
