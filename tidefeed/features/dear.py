"""DEAR's inputs other than cards, computed from a snapshot whose first `listed` candidates are organic.

A location is 0 for no ad, and otherwise the ad's slot plus 1. A network for lists of L has L + 2 of them, and
the last also stands for any later slot of a longer list.
"""

from collections.abc import Iterable
from functools import cache

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.cards import read_card
from tidefeed.features.sequences import CARD_AXES, card_arrays
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import VOCABULARY

_RATES = -1 / np.array([120, 900, HOUR, DAY], np.float32)
_COMPARED = 4  # id, category, topic, provider
_NEVER = np.uint16(VOCABULARY)  # stands for an ad's unknown property, so that it matches nothing
_COUNTS = np.array([1, 3, 6, 8])  # clicks in six hours and a week, then showings

ITEM_AXES = CARD_AXES | {"item_values": [0]}
MOOD_WIDTH = 3 * len(_RATES) + 2
CROSS_WIDTH = 3 * _COMPARED
WINDOWS = len(_COUNTS) // 2


def location(slot: int, length: int) -> int:
    return min(slot, length) + 1


def item_arrays(cards: Iterable[bytes]) -> dict[str, Array]:
    """The inputs of the item graph. An item with no stated value has 0."""
    cards = list(cards)
    values = [read_card(card).ad_value or 0 for card in cards]
    return card_arrays(cards) | {"item_values": np.array(values, np.float32)[:, None]}


def _rows(snapshot: Snapshot, length: int) -> dict[str, Array]:
    """Where each part is in a table of one row of padding, the past's cards and the candidates'.

    An empty history is one step of padding, since a GRU cannot take none.
    """
    past, listed = snapshot.past, min(snapshot.listed, length)
    first = 1 + len(past.cards)
    rows = np.arange(first + len(snapshot.ages))
    column, in_list = rows[1:, None], np.zeros((1, length), np.int64)
    browsed, ads = column[past.browsed], column[past.ads]
    in_list[0, :listed] = rows[first : first + listed]
    return {
        "browsed": browsed if len(browsed) else rows[:1, None],
        "browsed_count": rows[len(browsed), None],
        "ads_browsed": ads if len(ads) else rows[:1, None],
        "ads_count": rows[len(ads), None],
        "in_list": in_list,
        "ads": rows[first + snapshot.listed :],
    }


@cache
def _neighbours(length: int) -> Array:
    """[L, L + 2] 1 at the locations before and after each item."""
    return np.eye(length, length + 2, 1, np.float32) + np.eye(length, length + 2, 2, np.float32)


def encode_request(snapshot: Snapshot, length: int) -> dict[str, Array]:
    """One state, with a batch axis of 1, and its n ads."""
    listed, properties, past = snapshot.listed, snapshot.properties, snapshot.past
    trail, clicks = len(snapshot.trail), snapshot.clicks
    seen = np.concatenate([snapshot.trail, properties[:listed]]).T[:_COMPARED].copy()  # [4, h + listed]
    parts = np.zeros((3, trail + listed), np.float32)  # clicked, shown, in this list
    parts[0, :clicks] = parts[1, clicks:trail] = parts[2, trail:] = 1
    ads = properties[listed:, :_COMPARED, None]
    same = (np.where(ads, ads, _NEVER) == seen).astype(np.float32)  # [n, 4, h + listed]
    near = same[:, 1, trail : trail + length]  # the list's items of the ad's category

    decays = np.exp(np.concatenate([snapshot.trail_ages, past.ages[past.ads]])[:, None] * _RATES)
    lately = np.log1p(parts[:2, :trail] @ decays[:trail]).ravel() / 4
    mood = [*lately.tolist(), *np.log1p(decays[trail:].sum(0)).tolist()]
    mood += snapshot.activeness, min(listed / length, 2) - 1
    tokens = np.frombuffer(snapshot.tokens or bytes(2), np.uint16).astype(np.int32)
    return (
        {
            "tokens": tokens[:, None],  # [t, 1]
            "mood": np.array([mood], np.float32),
            "crosses": np.log1p(same.reshape(len(ads) * _COMPARED, trail + listed) @ parts.T).reshape(
                -1, CROSS_WIDTH
            )
            / 2,
            "counts": snapshot.counts[listed:].take(_COUNTS, 1),  # [n, 2 * WINDOWS]
            "beside": np.minimum(near @ _neighbours(length)[: near.shape[1]], 1),  # [n, L + 2]
        }
        | _rows(snapshot, length)
    )
