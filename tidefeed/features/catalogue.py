"""Every item that a worker knows of, as arrays indexed by row."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from tidefeed.core.codec import Array, Decoder, encode
from tidefeed.core.events import Item
from tidefeed.core.settings import Settings
from tidefeed.features.cards import Card, card_of, pack_card
from tidefeed.features.counters import KEPT_S, Block, Counters, decode_block, grown
from tidefeed.features.tokens import PROPERTIES, id_token, item_tokens, pack_tokens

decode_item = Decoder[Item](Item)
_SWEEP_AFTER = 100_000
_COLUMNS = (
    *("ids", "tokens", "cards", "properties", "categories", "ad_values"),
    *("serials", "published", "expires", "listed", "_edited"),
)


def precedence(item: Item) -> tuple[float, bool, bytes]:
    """Of two records for an item the greater wins. The bytes settle a tie the same way everywhere."""
    return item.ts, item.hidden, encode(item)


class Catalogue:
    """An id that was never published gets a row too, since it can be ranked and counted like any other."""

    def __init__(self, settings: Settings, *, cards: bool = False) -> None:
        self._keeps_cards = cards
        self.cards: Array = np.zeros(0, object)  # only if asked for
        self.categories: Array = np.zeros(0, np.int32)  # 0 if unknown; exact, where tokens can collide
        self.category_numbers = {"": 0}
        self.ad_values: Array = np.zeros(0, np.float32)  # NaN unless it is an ad
        self.ad_rows: set[int] = set()
        self.ids: Array = np.zeros(0, object)
        self.tokens: Array = np.zeros(0, object)
        self.properties: Array = np.zeros((0, PROPERTIES), np.uint16)
        self.serials: Array = np.zeros(0, np.int64)  # changes whenever a row's tokens may have
        self.published: Array = np.zeros(0)  # NaN if unknown
        self.expires: Array = np.zeros(0)  # minus infinity if hidden
        self.listed: Array = np.zeros(0, bool)  # published on the items topic
        self._edited: Array = np.zeros(0)
        # A list is joined a click window after its request, and must still find counts from before it.
        self.counters = Counters(settings.kafka.partitions, 2 * settings.learning.click_window_s + 60)
        self.changes = 0
        self._rows: dict[str, int] = {}
        self._free: list[int] = []
        self._serial = self._added = 0

    def rows(self, ids: Sequence[str]) -> Array:
        try:
            # One call lets the look-ups' cache misses overlap. It gives a tuple only for several ids.
            found = itemgetter(*ids)(self._rows) if len(ids) > 1 else [self._rows[each] for each in ids]
            return np.fromiter(found, np.intp, len(ids))
        except KeyError:
            self._add([item_id for item_id in dict.fromkeys(ids) if item_id not in self._rows])
            return self.rows(ids)

    def _add(self, ids: list[str]) -> None:
        for item_id in ids:
            self._rows[item_id] = self._free.pop() if self._free else len(self._rows)
        size = len(self._rows) + len(self._free)
        for name in _COLUMNS:
            setattr(self, name, grown(getattr(self, name), size))
        self.counters.reserve(size)
        self._added += len(ids)
        self._unlist(ids)

    def _unlist(self, ids: list[str]) -> None:
        rows = self.rows(ids)
        self.ids[rows] = np.array(ids, object)
        tokens = [pack_tokens([id_token(item_id), *[0] * (PROPERTIES - 1)]) for item_id in ids]
        if self._keeps_cards:
            self.cards[rows] = np.array([pack_card(Card(each)) for each in tokens], object)
        self._set_tokens(rows, tokens)
        self.categories[rows], self.ad_values[rows] = 0, np.nan
        self.ad_rows.difference_update(rows.tolist())
        self.published[rows], self.expires[rows] = np.nan, np.inf
        self.listed[rows], self._edited[rows] = False, -np.inf

    def _set_tokens(self, rows: Array, tokens: list[bytes]) -> None:
        self.tokens[rows] = np.array(tokens, object)
        heads = b"".join(each[: 2 * PROPERTIES] for each in tokens)
        self.properties[rows] = np.frombuffer(heads, np.uint16).reshape(-1, PROPERTIES)
        self.serials[rows] = np.arange(self._serial + 1, self._serial + 1 + len(rows))
        self._serial += len(rows)

    def put(self, item: Item) -> None:
        rows = self.rows([item.item_id])
        row = rows[0]
        if (item.ts, item.hidden) < (self._edited[row], self.expires[row] == -np.inf):
            return
        tokens, numbers = item_tokens(item), self.category_numbers
        if self._keeps_cards:
            self.cards[row] = card_of(item, tokens)
        self._set_tokens(rows, [tokens])
        self.categories[row] = numbers.setdefault(str(item.category), len(numbers))
        self.ad_values[row] = item.ad.value if item.ad else np.nan
        (self.ad_rows.add if item.ad and not item.hidden else self.ad_rows.discard)(int(row))
        self.published[row] = item.ts if item.published_at is None else item.published_at
        self.expires[row] = -np.inf if item.hidden else np.inf if item.expires_at is None else item.expires_at
        self.listed[row], self._edited[row] = True, item.ts
        self.changes += 1

    def count(self, partition: int, block: Block) -> None:
        self.counters.apply(partition, self.rows(block.items), block)
        self.changes += 1

    def apply(self, topic: str, partition: int, key: bytes, value: bytes) -> None:
        """Take one record of the `catalogue` or `counters` topic."""
        if topic == "counters":
            self.count(partition, decode_block(value))
        elif value:
            self.put(decode_item(value))
        else:
            self._unlist([key.decode()])
            self._added += 1
            self.changes += 1

    def sweep(self, now: float) -> None:
        """Free the rows of unlisted ids that have no recent feedback. Call it between requests."""
        if self._added < max(_SWEEP_AFTER, len(self._rows) // 2):
            return
        rows = np.fromiter(self._rows.values(), np.intp)
        idle = rows[~self.listed[rows] & (self.counters.last_counted(rows) < max(now - KEPT_S, 1e-9))]
        for item_id in self.ids[idle]:
            del self._rows[item_id]
        self.counters.clear(idle)
        self._free += idle.tolist()
        self._added = 0
