"""DEAR's inputs other than cards, computed from a snapshot whose first `listed` candidates are organic.

A location is 0 for no ad, and otherwise the ad's slot plus 1. A network for lists of L has L + 2 of them, and
the last also stands for any later slot of a longer list.
"""

from collections.abc import Iterable

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.cards import read_card
from tidefeed.features.sequences import CARD_AXES, card_arrays
from tidefeed.features.snapshot import Snapshot

_RATES = -1 / np.array([120, 900, HOUR, DAY], np.float32)
_COMPARED = 4  # id, category, topic, provider
_COUNTS = [1, 3, 6, 8]  # clicks in six hours and a week, then showings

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
    rows = np.arange(1, 1 + len(past.cards) + len(snapshot.ages))
    browsed, ads, candidates = rows[past.browsed], rows[past.ads], rows[len(past.cards) :]
    in_list, nothing = np.zeros((1, length), np.int64), np.zeros(1, np.int64)
    in_list[0, :listed] = candidates[:listed]
    return {
        "browsed": (browsed if len(browsed) else nothing)[:, None],
        "browsed_count": np.array([len(browsed)]),
        "ads_browsed": (ads if len(ads) else nothing)[:, None],
        "ads_count": np.array([len(ads)]),
        "in_list": in_list,
        "ads": candidates[snapshot.listed :],
    }


def encode_request(snapshot: Snapshot, length: int) -> dict[str, Array]:
    """One state, with a batch axis of 1, and its n ads."""
    listed, properties = snapshot.listed, snapshot.properties
    trail, clicks = len(snapshot.trail), snapshot.clicks
    seen = np.concatenate([snapshot.trail, properties[:listed]])[:, :_COMPARED].T  # [4, h + listed]
    parts = np.zeros((3, seen.shape[1]), np.float32)  # clicked, shown, in this list
    parts[0, :clicks] = parts[1, clicks:trail] = parts[2, trail:] = 1
    ads = properties[listed:, :_COMPARED, None]
    same = ((ads == seen) & (ads > 0)).astype(np.float32)  # [n, 4, h + listed]

    # Whether the item before each location, or the one after, is of the ad's category.
    beside, near = np.zeros((len(ads), length + 2), np.float32), same[:, 1, trail : trail + length]
    beside[:, 1 : near.shape[1] + 1] = near
    beside[:, 2 : near.shape[1] + 2] += near

    mood = np.empty((1, MOOD_WIDTH), np.float32)
    lately = parts[:2, :trail] @ np.exp(snapshot.trail_ages[:, None] * _RATES)  # [2, rates]
    mood[0, : lately.size] = np.log1p(lately.ravel()) / 4
    mood[0, lately.size : -2] = np.log1p(np.exp(snapshot.past.ages[snapshot.past.ads, None] * _RATES).sum(0))
    mood[0, -2:] = snapshot.activeness, min(listed / length, 2) - 1
    return (
        {
            "tokens": np.frombuffer(snapshot.tokens or bytes(2), np.uint16).astype(np.int32)[
                :, None
            ],  # [t, 1]
            "mood": mood,
            "crosses": np.log1p(same @ parts.T).reshape(len(ads), CROSS_WIDTH) / 2,
            "counts": snapshot.counts[listed:].take(_COUNTS, 1),  # [n, 2 * WINDOWS]
            "beside": np.minimum(beside, 1),
        }
        | _rows(snapshot, length)
    )
