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
from tidefeed.features.counters import SHOWN, WINDOWS
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import PROPERTIES, VOCABULARY, pack_tokens, token

_SPANS = len(WINDOWS)
_EDGES = WINDOWS[:-1]
# A trail entry falls in one of ten buckets: clicked or shown, by the shortest window that holds it.
_WITHIN = np.triu(np.ones((_SPANS, _SPANS), np.float32))  # [bucket, window]
_TOTALS = np.kron(np.eye(2, dtype=np.float32), _WITHIN)  # [10, 10]
# Clicks by window, shown lately, and shown at all.
_CROSSED = np.ascontiguousarray(_TOTALS[:, [0, 1, 2, 3, 4, 5, 9]])
_CLOCK = [pack_tokens([token(f"hour={h % 24}"), token(f"weekday={h // 24}")]) for h in range(7 * 24)]
_NUMBERS = np.arange(1, VOCABULARY, dtype=np.int16)
_FRESHNESS = np.array([[-1 / (6 * HOUR), -1 / (2 * DAY), -1 / (30 * DAY)]], np.float32)
# A rate drawn towards any prior p is c / (s + m) + p · (1 − s / (s + m)), so the network gets both terms.
_PRIORS = np.array([10, 10, 15, 15, 150] * 2, np.float32)  # m, for each window
_SHOWN_TWICE = np.tile(np.eye(2 * _SPANS, dtype=np.float32)[:, SHOWN], 2)
_USER_PRIORS = 3, 20

BAGS = 2 + _SPANS
CROSSES = PROPERTIES * _CROSSED.shape[1]
STATE_WIDTH = 2 * _SPANS + 2 + 2 * len(_USER_PRIORS) + 1
RATES = slice(
    CROSSES + 2 * _SPANS, CROSSES + 4 * _SPANS
)  # of `action`: the clicks' terms, then the showings'
ACTION_WIDTH = RATES.stop + _FRESHNESS.size


def pad_tokens(tokens: Sequence[bytes] | Array) -> Array:
    """[n, longest], filled with the absent token."""
    return (
        np.array(tokens.tolist() if isinstance(tokens, np.ndarray) else tokens, np.bytes_)
        .view(np.uint16)
        .reshape(len(tokens), -1)
        .astype(np.int32)
    )


def own_tokens(snapshot: Snapshot) -> bytes:
    """The user's, the context's, the hour and the weekday."""
    return snapshot.tokens + _CLOCK[int(snapshot.ts // HOUR) % len(_CLOCK)]


def encode_request(snapshot: Snapshot) -> dict[str, Array]:
    """One state and its n candidates, less the item tokens. Arrays of the state have a batch axis of 1."""
    clicks = snapshot.clicks
    buckets = _EDGES.searchsorted(snapshot.trail_ages)  # [h]
    buckets[clicks:] += _SPANS
    totals = np.bincount(buckets, minlength=2 * _SPANS).dot(_TOTALS)
    buckets = buckets.repeat(PROPERTIES)  # for each token of the trail
    # Seven bags over one row of tokens: the user's own, the context's, then the clicks' in each window.
    own = own_tokens(snapshot)
    tokens, traits = np.frombuffer(own + snapshot.trail[:clicks].tobytes(), np.uint16), snapshot.traits
    context, count = len(snapshot.tokens) // 2, len(own) // 2
    bags = np.zeros((1, BAGS, len(tokens)), np.float32)
    bags[0, 0, :count] = (traits + 3) ** -0.5
    if context > traits:
        bags[0, :2, traits:context] = [0], [(context - traits) ** -0.5]
    if clicks:
        shares = _WITHIN / np.sqrt(np.maximum(totals[:_SPANS], 1))
        bags[0, 2:, count:] = shares.T.take(buckets[: clicks * PROPERTIES], 1)
    counts = totals.tolist()
    clicked, shown = counts[_SPANS - 1] + snapshot.older[0], counts[-1] + snapshot.older[1]
    state = [math.log1p(count) / 2 for count in (*counts, clicked, shown)]
    state += [part / (max(shown, clicked) + prior) for prior in _USER_PRIORS for part in (clicked, shown)]
    return {
        "tokens": tokens.astype(np.int32)[None],  # [1, t]
        "bags": bags,  # [1, BAGS, t]
        "state": np.array([[*state, snapshot.activeness]], np.float32),  # [1, STATE_WIDTH]
        "action": _action(snapshot, buckets),  # [n, ACTION_WIDTH]
    }


def _action(snapshot: Snapshot, buckets: Array) -> Array:
    counts = snapshot.counts
    freshness = np.fmax(np.exp(np.maximum(snapshot.ages, 0)[:, None].dot(_FRESHNESS)), 0)  # unknown is old
    rates = counts / (counts.dot(_SHOWN_TWICE) + _PRIORS)
    return np.concatenate((_crosses(snapshot, buckets), np.log1p(counts) / 4, rates, freshness), axis=1)


def _crosses(snapshot: Snapshot, buckets: Array) -> Array:
    """How often each property of each candidate occurs in the trail."""
    trail = snapshot.trail
    # Number the trail's distinct tokens, so that the counts fit a small table. 0 is for all other tokens.
    numbers = np.zeros(VOCABULARY, np.int16)
    numbers.put(trail, _NUMBERS[: trail.size])
    numbers[0] = 0
    cells = np.multiply(numbers.take(trail.ravel()), 2 * _SPANS, dtype=np.intp)
    cells += buckets
    table = np.bincount(cells, minlength=(trail.size + 1) * 2 * _SPANS).astype(np.float32)
    table[: 2 * _SPANS] = 0
    logs = np.log1p(table.reshape(-1, 2 * _SPANS).dot(_CROSSED))
    return logs.take(numbers.take(snapshot.properties), 0).reshape(len(snapshot.ages), -1)  # [n, CROSSES]
