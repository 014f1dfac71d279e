"""Cards and sequences of them as arrays, for the models that read a user's past in order."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.cards import VECTOR, read_card
from tidefeed.features.drn import pad_tokens
from tidefeed.features.snapshot import Snapshot

CARD_AXES = {"item_tokens": [0, 1], "item_vectors": [0]}  # those of `card_arrays` that vary
WINDOW = 5
Pair = tuple[bytes, bytes]
_NO_VECTOR = bytes(2 * VECTOR)


def card_arrays(cards: Iterable[bytes]) -> dict[str, Array]:
    """The inputs of an item graph, for at least one card. An item with no `vector` has zeros."""
    read = list(map(read_card, cards))
    vectors = np.frombuffer(b"".join([card.vector or _NO_VECTOR for card in read]), np.float16)
    return {
        "item_tokens": pad_tokens([card.tokens for card in read]),  # [n, t]
        "item_vectors": vectors.reshape(-1, VECTOR).astype(np.float32),  # [n, VECTOR]
    }


class Deck:
    """The distinct cards of a batch, so that each is encoded once however often it occurs."""

    def __init__(self) -> None:
        self._rows: dict[bytes, int] = {}

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._rows)

    def rows(self, cards: Iterable[bytes]) -> list[int]:
        """Where these cards are in the deck."""
        rows = self._rows
        return [rows.setdefault(card, len(rows)) for card in cards]

    def arrays(self) -> dict[str, Array]:
        return card_arrays(self._rows)


def pad(sequences: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Rows [longest, b], time first and filled up with row 0, and lengths [b]. `longest` is at least 1."""
    lengths = np.array([len(sequence) for sequence in sequences], np.int64)
    rows = np.zeros((max(1, lengths.max()), len(sequences)), np.int64)
    rows.T[mask(lengths, len(rows)).T] = [row for sequence in sequences for row in sequence]
    return rows, lengths


def mask(lengths: Array, longest: int) -> Array:
    """[longest, b] True where a padded sequence has an entry."""
    return np.arange(longest)[:, None] < lengths


def click_pairs(snapshot: Snapshot, rewards: Sequence[float]) -> list[Pair]:
    """Skip-gram's pairs from one shown list: each new click, with each of the `WINDOW` clicks before it."""
    past = snapshot.past
    clicks = [*past.cards[past.clicked], *past.cards[past.paged][past.pages[:, 2] > 0]]
    pairs = []
    for card, reward in zip(snapshot.cards(), rewards, strict=True):
        if reward > 0:
            pairs += [(card, other) for other in clicks[-WINDOW:] if other != card]
            clicks.append(card)
    return pairs
