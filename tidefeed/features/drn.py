"""DRN's four feature groups over its five windows, computed from a snapshot.

    news         item_tokens, and the counts and freshness in `action`
    user         the user's features and clicks in `tokens`, summed by `bags`, and the totals in `state`
    user × news  the crosses in `action`
    context      the request's context, hour and weekday in `tokens`

The paper's one-hot slots are hashed tokens here, since no vocabulary is declared.
"""

import math
from collections.abc import Sequence

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.counters import CLICKED, SHOWN, WINDOWS
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import PROPERTIES, VOCABULARY, pack_tokens, token

_SPANS = len(WINDOWS)
_EDGES = WINDOWS[:-1]
# A trail entry falls in one of ten buckets: clicked or shown, by the shortest window that holds it.
_WITHIN = np.triu(np.ones((_SPANS, _SPANS), np.float32))  # [bucket, window]
_TOTALS = np.kron(np.eye(2, dtype=np.float32), _WITHIN)  # [10, 10]
_CROSSED = np.ascontiguousarray(
    _TOTALS[:, [0, 1, 2, 3, 4, 5, 9]]
)  # clicks by window; shown lately; shown at all
_CLOCK = [pack_tokens([token(f"hour={h % 24}"), token(f"weekday={h // 24}")]) for h in range(7 * 24)]
_NUMBERS = np.arange(1, VOCABULARY, dtype=np.int16)
_FRESHNESS = np.array([-1 / (6 * HOUR), -1 / (2 * DAY), -1 / (30 * DAY)], np.float32)

BAGS = 1 + _SPANS
STATE_WIDTH = 2 * _SPANS + 4
ACTION_WIDTH = PROPERTIES * _CROSSED.shape[1] + 3 * _SPANS + len(_FRESHNESS)


def pad_tokens(tokens: Sequence[bytes] | Array) -> Array:
    """[n, longest], filled with the absent token."""
    return np.array(list(tokens), np.bytes_).view(np.uint16).reshape(len(tokens), -1).astype(np.int32)


def encode_request(snapshot: Snapshot) -> dict[str, Array]:
    """One state and its n candidates, less the item tokens. Arrays of the state have a batch axis of 1."""
    clicks = snapshot.clicks
    buckets = _EDGES.searchsorted(snapshot.trail_ages)  # [h]
    buckets[clicks:] += _SPANS
    totals = np.bincount(buckets, minlength=2 * _SPANS).astype(np.float32) @ _TOTALS
    # Six bags over one row of tokens: the user's own with the context's, then the clicks' in each window.
    own = snapshot.tokens + _CLOCK[int(snapshot.ts // HOUR) % len(_CLOCK)]
    tokens, count = np.frombuffer(own + snapshot.trail[:clicks].tobytes(), np.uint16), len(own) // 2
    bags = np.zeros((1, BAGS, len(tokens)), np.float32)
    bags[0, 0, :count] = (count + 1) ** -0.5
    if clicks:
        shares = _WITHIN / np.sqrt(np.maximum(totals[:_SPANS], 1))
        bags[0, 1:, count:] = shares.T.take(buckets[:clicks].repeat(PROPERTIES), 1)
    return {
        "tokens": tokens.astype(np.int32)[None],  # [1, t]
        "bags": bags,  # [1, BAGS, t]
        "state": _state(snapshot, totals.tolist()),  # [1, STATE_WIDTH]
        "action": _action(snapshot, buckets),  # [n, ACTION_WIDTH]
    }


def _state(snapshot: Snapshot, totals: list[float]) -> Array:
    clicked, shown = totals[_SPANS - 1] + snapshot.older[0], totals[-1] + snapshot.older[1]
    counts = [math.log1p(count) / 2 for count in (*totals, clicked, shown)]
    return np.array([[*counts, min(1.0, clicked / (shown + 2)), snapshot.activeness]], np.float32)


def _action(snapshot: Snapshot, buckets: Array) -> Array:
    counts = snapshot.counts
    columns = (
        _crosses(snapshot, buckets),
        np.log1p(counts) / 4,
        counts[:, CLICKED] / (np.maximum(counts[:, SHOWN], counts[:, CLICKED]) + 5),
        np.fmax(
            np.exp(np.maximum(snapshot.ages, 0)[:, None] * _FRESHNESS), 0
        ),  # fmax makes an unknown age old
    )
    return np.concatenate(columns, axis=1)


def _crosses(snapshot: Snapshot, buckets: Array) -> Array:
    """How often each property of each candidate occurs in the trail: [n, PROPERTIES * 7]."""
    trail = snapshot.trail
    # Number the trail's distinct tokens, so that the counts fit a small table. 0 is for all other tokens.
    numbers = np.zeros(VOCABULARY, np.int16)
    numbers.put(trail, _NUMBERS[: trail.size])
    numbers[0] = 0
    cells = numbers.take(trail).astype(np.intp) * (2 * _SPANS) + buckets[:, None]
    table = np.bincount(cells.ravel(), minlength=(trail.size + 1) * 2 * _SPANS).astype(np.float32)
    table[: 2 * _SPANS] = 0
    logs = np.log1p(table.reshape(-1, 2 * _SPANS) @ _CROSSED)
    return logs.take(numbers.take(snapshot.properties), 0).reshape(len(snapshot.ages), -1)
