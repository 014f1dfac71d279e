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
from tidefeed.features.compiled import BYTES, FLOAT, INT, compiled, reads, writes
from tidefeed.features.counters import WINDOWS
from tidefeed.features.profile import TRAIL_LENGTH
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import PROPERTIES, VOCABULARY, pack_tokens, token

_SPANS = len(WINDOWS)
_CLOCK = [pack_tokens([token(f"hour={h % 24}"), token(f"weekday={h // 24}")]) for h in range(7 * 24)]
_CROSSED = _SPANS + 2  # clicks in each window, shown lately, and shown at all
_LOGS = np.log1p(np.arange(2 * TRAIL_LENGTH * PROPERTIES + 1), dtype=np.float32)
_FRESHNESS = np.array([-1 / (6 * HOUR), -1 / (2 * DAY), -1 / (30 * DAY)], np.float32)
# A rate drawn towards any prior p is c / (s + m) + p · (1 − s / (s + m)), so the network gets both terms.
_PRIORS = np.array([10, 10, 15, 15, 150], np.float32)  # m, for each window
_USER_PRIORS = 3, 20

BAGS = 2 + _SPANS
STATE_WIDTH = 2 * _SPANS + 2 + 2 * len(_USER_PRIORS) + 1
# `action` has crosses, the counts' logarithms, the rates' terms for clicks and for showings, and freshness.
CROSSES = PROPERTIES * _CROSSED
_RATES_AT, _FRESHNESS_AT = CROSSES + 2 * _SPANS, CROSSES + 4 * _SPANS
RATES = slice(_RATES_AT, _FRESHNESS_AT)
ACTION_WIDTH = _FRESHNESS_AT + len(_FRESHNESS)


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
    clicks, counts, windows = snapshot.clicks, snapshot.counts, _windows(snapshot.trail_ages)
    tokens, bags = _bags(own_tokens(snapshot), snapshot.traits, snapshot.trail[:clicks], windows)
    action = _crosses(snapshot.trail, windows, clicks, snapshot.properties)
    _add_news(action, counts, np.log1p(counts), snapshot.ages)  # NumPy's logarithm takes many at a time
    return {
        "tokens": tokens,  # [1, t]
        "bags": bags,  # [1, BAGS, t]
        "state": _state(windows, clicks, *snapshot.older, snapshot.activeness),  # [1, STATE_WIDTH]
        "action": action,  # [n, ACTION_WIDTH]
    }


@compiled(reads(np.float32))
def _windows(ages: Array) -> Array:
    """The shortest window that holds each entry of the trail. The longest holds them all."""
    windows = np.zeros(len(ages), np.int64)
    for entry, window in np.ndindex(len(ages), _SPANS - 1):
        windows[entry] += ages[entry] > WINDOWS[window]
    return windows


@compiled(BYTES, INT, reads(np.uint16, 2), reads(np.int64))
def _bags(own: bytes, traits: int, clicked: Array, windows: Array) -> tuple[Array, Array]:
    """One row of tokens, and their weights in each bag: the user's, the context's, each window's clicks."""
    tokens = np.concatenate((np.frombuffer(own, np.uint16), clicked.ravel())).astype(np.int32)
    bags, count = np.zeros((BAGS, len(tokens)), np.float32), len(own) // 2
    clock = count - 2
    bags[0, :traits] = bags[0, clock:count] = (traits + 3) ** -0.5
    bags[1, traits:clock] = max(1, clock - traits) ** -0.5
    for window in range(_SPANS):
        (held,) = np.nonzero(windows[: len(clicked)] <= window)
        for entry in held:
            first = count + entry * PROPERTIES
            for index in range(first, first + PROPERTIES):
                bags[2 + window, index] = 1 / math.sqrt(len(held))
    return tokens.reshape(1, -1), bags.reshape(1, BAGS, -1)


@compiled(reads(np.int64), INT, INT, INT, FLOAT)
def _state(windows: Array, clicks: int, older_clicks: int, older_shown: int, activeness: float) -> Array:
    """Clicks and showings in each window and in all, their rate's terms, and activeness."""
    state: Array = np.zeros(STATE_WIDTH, np.float32)
    for entry, shortest in enumerate(windows):
        for window in range(shortest, _SPANS):
            state[window if entry < clicks else _SPANS + window] += 1
    clicked, shown = clicks + older_clicks, len(windows) - clicks + older_shown
    state[2 * _SPANS], state[2 * _SPANS + 1] = clicked, shown
    state = np.log1p(state) / np.float32(2)
    for index, prior in enumerate(_USER_PRIORS):
        first, total = 2 * _SPANS + 2 + 2 * index, max(shown, clicked) + prior
        state[first], state[first + 1] = clicked / total, shown / total
    state[-1] = activeness
    return state.reshape(1, -1)


@compiled(reads(np.uint16, 2), reads(np.int64), INT, reads(np.uint16, 2))
def _crosses(trail: Array, windows: Array, clicks: int, properties: Array) -> Array:
    """An `action` that has only how often each property of each candidate occurs in the trail."""
    # The trail's distinct tokens are numbered, so that their counts fit a small table.
    numbers, met = np.zeros(VOCABULARY, np.uint16), np.zeros((trail.size + 1, _CROSSED), np.uint16)
    for entry, shortest in enumerate(windows):
        for kind, each in enumerate(trail[entry]):
            if not each:
                continue
            if not numbers[each]:
                numbers[each] = 1 + entry * PROPERTIES + kind
            number = numbers[each]
            if entry < clicks:
                for window in range(shortest, _SPANS):
                    met[number, window] += 1
            else:
                met[number, _SPANS] += shortest == 0
                met[number, _SPANS + 1] += 1
    action = np.zeros((len(properties), ACTION_WIDTH), np.float32)
    for row, kind in np.ndindex(len(properties), PROPERTIES):
        found = numbers[properties[row, kind]]
        if found:
            for column in range(_CROSSED):
                action[row, kind * _CROSSED + column] = _LOGS[met[found, column]]
    return action


@compiled(writes(np.float32, 2), reads(np.float32, 2), reads(np.float32, 2), reads(np.float32))
def _add_news(action: Array, counts: Array, logs: Array, ages: Array) -> None:
    for row, age in enumerate(ages):
        for window in range(_SPANS):
            share = np.float32(1) / (counts[row, _SPANS + window] + _PRIORS[window])
            for column in (window, _SPANS + window):
                action[row, CROSSES + column] = logs[row, column] / np.float32(4)
                action[row, _RATES_AT + column] = counts[row, column] * share
        if not math.isnan(age):  # unknown is old
            for index, rate in enumerate(_FRESHNESS):
                action[row, _FRESHNESS_AT + index] = math.exp(max(age, np.float32(0)) * rate)
