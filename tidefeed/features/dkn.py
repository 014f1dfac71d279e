"""DKN's view of an item: its title as aligned words and entities, with their ready-made vectors."""

from array import array
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.cards import read_card
from tidefeed.features.drn import pad_tokens
from tidefeed.features.knowledge import Vectors, decode_knowledge, key_of
from tidefeed.features.linking import link, words_of
from tidefeed.features.tokens import PROPERTIES, VOCABULARY

ATTRIBUTES = PROPERTIES - 2  # id, category, topic, provider
_KEPT_TITLES = 1 << 16


class TitleReader:
    """Turns cards into the item graph's inputs. A title is padded to at least `shortest` positions."""

    def __init__(self, knowledge: bytes, most_words: int, shortest: int, *, linking: bool = True) -> None:
        self.knowledge = decode_knowledge(knowledge)
        self._most_words, self._shortest, self._linking = most_words, shortest, linking
        self._read = lru_cache(_KEPT_TITLES)(self._parse)

    def _parse(self, packed: bytes) -> tuple[bytes, bytes]:
        """Keys [positions, 2] of word and entity, and the card's tokens less those of its entities."""
        card = read_card(packed)
        words = words_of(card.title)
        linked, unplaced = (
            link(words, card.entities, self.knowledge.names) if self._linking else link(words, [], None)
        )
        kept = linked[: self._most_words]
        # An entity that has no word, or whose words were cut off, gets a position of its own after the title.
        after = dict.fromkeys(each for each in linked + unplaced if each and each not in kept)
        pairs = [*zip(map(key_of, words), kept, strict=False), *((0, entity) for entity in after)]
        keys = array("q", [key for pair in pairs for key in pair]).tobytes()
        rest = ATTRIBUTES + max(PROPERTIES - ATTRIBUTES, len(card.entities))
        tokens = card.tokens[: 2 * ATTRIBUTES] + card.tokens[2 * rest :]
        return keys.ljust(16 * self._shortest, b"\0"), tokens.ljust(2 * ATTRIBUTES + 2, b"\0")

    def arrays(self, cards: Iterable[bytes]) -> dict[str, Array]:
        """For n cards, at least one, whose longest title has t positions."""
        packed, tokens = zip(*map(self._read, cards), strict=True)
        keys = np.array(packed, np.bytes_).view(np.int64).reshape(len(packed), -1, 2)
        present = (keys[..., 0] | keys[..., 1]) != 0
        present[:, : self._shortest] = True
        hashed = np.where(keys, 1 + (keys >> 1) % (VOCABULARY // 2 - 1), 0).astype(np.int32)
        words, entities, known = keys[..., 0], keys[..., 1], self.knowledge
        return {
            "present": present.astype(np.float32),  # [n, t]
            "word_tokens": np.ascontiguousarray(hashed[..., 0]),  # [n, t]
            "entity_tokens": np.ascontiguousarray(hashed[..., 1]),
            "item_tokens": pad_tokens(tokens),  # [n, more than ATTRIBUTES]
            **_vectors("words", known.words, words),  # [n, t, width], each only if the file has them
            **_vectors("entities", known.entities, entities),
            **_vectors("contexts", known.contexts, entities),
        }


def _vectors(name: str, table: Vectors | None, keys: Array) -> dict[str, Array]:
    return {name: table.take(keys)} if table else {}


# A version arrives every few seconds with the same knowledge, and its titles need not be linked again.
title_reader = lru_cache(4)(TitleReader)
