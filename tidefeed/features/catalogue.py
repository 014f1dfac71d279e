"""Every item that a worker knows of, as arrays indexed by row."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import compress, groupby
from typing import Protocol

import numpy as np

from tidefeed.core.codec import Array, Decoder, encode
from tidefeed.core.events import Item
from tidefeed.core.settings import Settings
from tidefeed.features.cards import VECTOR, Card, card_of, fit_vector, pack_card
from tidefeed.features.counters import KEPT_S, Block, Counters, decode_block, grown
from tidefeed.features.ids import ABSENT, RowMap, pack_ids, unpack_ids
from tidefeed.features.rows import Groups, Log
from tidefeed.features.tokens import PROPERTIES, id_token, item_tokens, pack_tokens

decode_item = Decoder[Item](Item)
_SWEEP_AFTER, _SWEEP_ROWS = 100_000, 1024
# Copying a large catalogue would stop the worker, so past a small size room is set aside in one leap. The
# system gives it memory only as it is written.
_SMALL, _ROOMY = 1 << 12, 1 << 21
_STEP = 1 << 13
_OBJECTS = "ids", "tokens", "cards"
_NUMBERS = (
    *("properties", "categories", "ad_values", "vectors", "serials", "born"),
    *("published", "expires", "listed", "debuts", "_edited"),
)


def precedence(item: Item) -> tuple[float, bool, bytes]:
    """Of two records for an item the greater wins. The bytes settle a tie the same way everywhere."""
    return item.ts, item.hidden, encode(item)


class Update(Protocol):
    """A record of the `catalogue` or `counters` topic."""

    topic: str
    partition: int
    key: bytes
    value: bytes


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
        self.vectors: Array = np.zeros((0, VECTOR), np.int8)  # the team's own, of length 127, or zeros
        self.serials: Array = np.zeros(0, np.int64)  # changes whenever a row's tokens may have
        self.born: Array = np.zeros(0, np.int64)  # the first serial after its id got the row; 0 while free
        self.published: Array = np.zeros(0)  # NaN if unknown
        self.expires: Array = np.zeros(0)  # minus infinity if hidden
        self.listed: Array = np.zeros(0, bool)  # published on the items topic
        self.debuts: Array = np.zeros(0, np.uint8)  # slots that this worker has kept for it as a new item
        self._edited: Array = np.zeros(0)
        # A list is joined a click window after its request, and must still find counts from before it.
        self.counters = Counters(settings.kafka.partitions, 2 * settings.learning.click_window_s + 60)
        self.changes = 0
        self.size = self.capacity = 0  # rows that have been used, and that there is room for
        self.stock = Groups()  # by category: listed, and not hidden, an ad or retired
        self.arrivals = Log()  # rows that came into stock
        self.edits = Log()  # rows that got a serial, which is one more than the entry's number
        self._room = {name: getattr(self, name) for name in _NUMBERS}
        self._rows = RowMap()
        self._free = array("i")
        self._strays = self._strays_seen = self._unswept = 0

    def find(self, ids: Sequence[str]) -> Array:
        """As `rows`, but an id that has no row is `ABSENT`."""
        return self._rows.find(pack_ids(ids))[0]

    def rows(self, ids: Sequence[str] | bytes) -> Array:
        """The ids may be packed."""
        packed = ids if isinstance(ids, bytes) else pack_ids(ids)
        rows, whole = self._rows.find(packed)
        if whole:
            return rows
        unknown = compress(unpack_ids(packed), (rows == ABSENT).tolist())
        self._unlist(self._add(list(dict.fromkeys(unknown))))
        return self._rows.find(packed)[0]

    def _add(self, ids: list[str]) -> Array:
        reused = [self._free.pop() for _ in range(min(len(ids), len(self._free)))]
        first, self.size = self.size, self.size + len(ids) - len(reused)
        if self.size > len(self.ids):
            self._grow()
        self._rows.add(ids, rows := np.array([*reused, *range(first, self.size)], np.intp))
        self.ids[rows], self.born[rows] = np.array(ids, object), self.edits.end + 1
        self._edited[rows], self.expires[rows], self.debuts[rows] = -np.inf, np.inf, 0
        return rows

    def _grow(self) -> None:
        length = self.size + min(self.size, _STEP)
        if length > self.capacity:
            self.capacity = length if length <= _SMALL else max(_ROOMY, 2 * length)
            self._room = {name: grown(column, self.capacity) for name, column in self._room.items()}
            self.counters.reserve(self.capacity)
        for name, column in self._room.items():
            setattr(self, name, column[:length])
        for name in _OBJECTS[: 3 if self._keeps_cards else 2]:
            try:
                getattr(self, name).resize(length)  # in place, where a copy would touch every object
            except ValueError:  # someone holds the array
                setattr(self, name, grown(getattr(self, name), length)[:length].copy())
        self.stock.reserve(length)

    def _unlist(self, rows: Array) -> None:
        tokens = [pack_tokens([id_token(item_id), *[0] * (PROPERTIES - 1)]) for item_id in self.ids[rows]]
        if self._keeps_cards:
            self.cards[rows] = np.array([pack_card(Card(each)) for each in tokens], object)
        self._set_tokens(rows, tokens)
        self.categories[rows], self.ad_values[rows] = 0, np.nan
        self.ad_rows.difference_update(rows.tolist())
        self.published[rows], self.expires[rows] = np.nan, np.inf
        self.listed[rows], self._edited[rows] = False, -np.inf
        self.retire(rows)
        self._strays += len(rows)

    def retire(self, rows: Array) -> None:
        """Take these out of `stock`, until their next record."""
        self.stock.move(rows.tolist(), [ABSENT] * len(rows))

    def _set_tokens(self, rows: Array, tokens: list[bytes]) -> None:
        """It also clears the vectors, and writes only to those that are set, as the rest take no memory."""
        self.tokens[rows] = np.array(tokens, object)
        heads = b"".join([each[: 2 * PROPERTIES] for each in tokens])
        self.properties[rows] = np.frombuffer(heads, np.uint16).reshape(-1, PROPERTIES)
        self.vectors[rows[self.vectors.take(rows, 0).any(axis=1)]] = 0
        self.serials[rows] = np.arange(self.edits.end + 1, self.edits.end + 1 + len(rows))
        self.edits.extend(rows)

    def put(self, item: Item) -> None:
        self.put_all([item])

    def put_all(self, items: Iterable[Item]) -> None:
        """The same as `put` for each in turn, and many times quicker."""
        latest: dict[str, Item] = {}
        for item in items:
            held = latest.setdefault(item.item_id, item)
            if held is not item and (item.ts, item.hidden) >= (held.ts, held.hidden):
                latest[item.item_id] = item
        rows = self.find(list(latest))
        if (new := rows == ABSENT).any():
            rows[new] = self._add(list(compress(latest, new.tolist())))
        held_as = zip(self._edited[rows].tolist(), (self.expires[rows] == -np.inf).tolist(), strict=True)
        wins = [(item.ts, item.hidden) >= each for item, each in zip(latest.values(), held_as, strict=True)]
        if any(wins):
            self._write(rows[wins], list(compress(latest.values(), wins)))

    def _write(self, rows: Array, items: list[Item]) -> None:
        tokens, numbers = list(map(item_tokens, items)), self.category_numbers
        if self._keeps_cards:
            self.cards[rows] = np.array(list(map(card_of, items, tokens)), object)
        self._set_tokens(rows, tokens)
        if vectors := [
            (row, fitted)
            for row, item in zip(rows.tolist(), items, strict=True)
            if item.vector and (fitted := fit_vector(item.vector))
        ]:
            places, parts = zip(*vectors, strict=True)
            units = np.frombuffer(b"".join(parts), np.float16).reshape(-1, VECTOR)
            self.vectors[list(places)] = np.rint(127 * units.astype(np.float32))
        self.categories[rows] = groups = [numbers.setdefault(str(i.category), len(numbers)) for i in items]
        self.ad_values[rows] = [item.ad.value if item.ad else np.nan for item in items]
        self.ad_rows.difference_update(rows.tolist())
        self.ad_rows.update(compress(rows.tolist(), [item.ad and not item.hidden for item in items]))
        self.published[rows] = [item.ts if item.published_at is None else item.published_at for item in items]
        self.expires[rows] = [
            -np.inf if item.hidden else np.inf if item.expires_at is None else item.expires_at
            for item in items
        ]
        self.listed[rows], self._edited[rows] = True, [item.ts for item in items]
        groups = [ABSENT if i.hidden or i.ad else group for i, group in zip(items, groups, strict=True)]
        self.arrivals.extend(np.array(self.stock.move(rows.tolist(), groups), np.intp))
        self.changes += len(items)

    def count(self, partition: int, block: Block) -> None:
        self.counters.apply(partition, self.rows(block.items), block)
        self.changes += 1

    def apply(self, topic: str, partition: int, key: bytes, value: bytes) -> None:
        """Take one record of the `catalogue` or `counters` topic."""
        if topic == "counters":
            self.count(partition, decode_block(value))
        elif value:
            self.put(decode_item(value))
        elif (rows := self.find([key.decode()]))[0] != ABSENT:
            self._unlist(rows)
            self.changes += 1

    def apply_all(self, records: Iterable[Update]) -> None:
        """The same as `apply` for each in turn."""
        for are_items, run in groupby(records, lambda each: each.topic != "counters" and bool(each.value)):
            if are_items:
                self.put_all(decode_item(record.value) for record in run)
            else:
                for record in run:
                    self.apply(record.topic, record.partition, record.key, record.value)

    def sweep(self, now: float) -> None:
        """Free the rows of unlisted ids that have no recent feedback. Call it between requests.

        One call looks at a slice of the rows, which is large enough to keep ahead of new ids.
        """
        added, self._strays_seen = self._strays - self._strays_seen, self._strays
        if not self._unswept:
            if self._strays < max(_SWEEP_AFTER, (self.size - len(self._free)) // 2):
                return
            self._unswept, self._strays, self._strays_seen = self.size, 0, 0
        end, self._unswept = self._unswept, max(0, self._unswept - max(_SWEEP_ROWS, 4 * added))
        rows = np.arange(self._unswept, end)
        rows = rows[~self.listed[rows] & (self.born[rows] > 0)]
        idle = rows[self.counters.last_counted(rows) < max(now - KEPT_S, 1e-9)]
        self._rows.remove(self.ids[idle])
        self.counters.clear(idle[self.counters.last_counted(idle) > 0])
        self.born[idle] = 0
        self._free.extend(idle.tolist())
