"""DEAR's states as batches, in which each distinct card is encoded once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.dear import encode_request, item_arrays, location
from tidefeed.features.snapshot import Snapshot

_PER_AD = "crosses", "counts", "beside"
_ROWS = "browsed", "ads_browsed", "in_list", "ads"
_TIME_FIRST = "tokens", "browsed", "ads_browsed"


@dataclass(slots=True)
class Situation:
    cards: list[bytes]  # the past's, then the candidates'
    feed: dict[str, Array]
    last: int  # the location after the list's last item

    def with_an_ad(self) -> "Situation":
        """A graph cannot be checked on no ads, so the last card stands in for one."""
        if len(self.feed["ads"]):
            return self
        facts = {name: np.zeros((1, self.feed[name].shape[1]), np.float32) for name in _PER_AD}
        return Situation(self.cards, self.feed | facts | {"ads": np.array([len(self.cards)])}, self.last)


def situation(snapshot: Snapshot, length: int) -> Situation:
    cards = [*snapshot.past.cards, *snapshot.cards()]
    return Situation(cards, encode_request(snapshot, length), location(snapshot.listed, length))


def _side_by_side(columns: list[Array]) -> Array:
    table = np.zeros((max(map(len, columns)), len(columns)), columns[0].dtype)
    for place, column in enumerate(columns):
        table[: len(column), place] = column[:, 0]
    return table


def collate(situations: Sequence[Situation]) -> dict[str, Array]:
    deck: dict[bytes, int] = {}
    feeds = []
    for each in situations:
        rows = np.array([0] + [deck.setdefault(card, len(deck) + 1) for card in each.cards])  # 0 is padding
        feeds.append(each.feed | {name: rows[each.feed[name]] for name in _ROWS})
    batch = {
        name: (_side_by_side if name in _TIME_FIRST else np.concatenate)([feed[name] for feed in feeds])
        for name in feeds[0]
    }
    states = np.arange(len(feeds))
    batch["owner"] = np.concatenate([states, states.repeat([len(feed["ads"]) for feed in feeds])])
    batch["last"] = np.array([each.last for each in situations])
    return batch | item_arrays(deck)
