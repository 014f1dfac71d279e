"""A surface's first version earns its traffic by ordering shown items as well as the fallback does."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.errors import TidefeedError
from tidefeed.core.records import Transition
from tidefeed.features.snapshot import shown
from tidefeed.serving.baselines import trending_scores
from tidefeed.serving.policy import Policy

_JUDGED_LISTS = 200  # with a click, and as many without
FEWEST = 10  # rewarded items, and others
_MARGIN = 0.01  # of AUC; a tie is lost half the time, and a model learns faster once it serves


class UnearnedError(TidefeedError):
    """Nothing is wrong with the version, but it has not yet shown enough."""


def ordering(scores: Array, rewarded: Array, slots: Array) -> float:
    """AUC among items of the same slot. Across slots, whoever made the list would get credit for position."""
    wins = pairs = 0.0
    for slot in np.unique(slots):
        gaps = scores[rewarded & (slots == slot), None] - scores[~rewarded & (slots == slot)]
        wins, pairs = wins + np.sign(gaps).sum(), pairs + gaps.size
    return 0.5 + wins / (2 * max(1, pairs))


def judge(policy: Policy, newest: Sequence[Transition]) -> str:
    """Returns what was found, or raises `UnearnedError` with it."""
    lessons = [
        lesson
        for clicked in (True, False)
        for lesson in islice((each for each in newest if (max(each.rewards) > 0) == clicked), _JUDGED_LISTS)
    ]
    rewarded = np.concatenate([lesson.rewards for lesson in lessons]) > 0
    if min(rewarded.sum(), (~rewarded).sum()) < FEWEST:
        counts = f"{rewarded.sum()} clicks and {(~rewarded).sum()} skips"
        raise UnearnedError(f"its latest lists have {counts}, and it needs {FEWEST} of each")
    snapshots = [shown(lesson.step) for lesson in lessons]
    slots = np.concatenate([lesson.slots for lesson in lessons])
    own = ordering(np.concatenate([policy.score(each) for each in snapshots]), rewarded, slots)
    # All at once, since trending's scores are drawn towards the mean of those that it is given.
    fallback = ordering(trending_scores(np.concatenate([each.counts for each in snapshots])), rewarded, slots)
    found = f"its AUC on {len(lessons)} lists is {own:.3f}, against the fallback's {fallback:.3f}"
    if own < fallback - _MARGIN:
        raise UnearnedError(found)
    return found
