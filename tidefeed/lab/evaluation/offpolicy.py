"""What a model would have earned per shown item, from the propensities of the policy that made the log.

A propensity is that of an item in its slot given the earlier slots, so there are two things to estimate:

    slot   the model fills one slot, after the logged earlier ones     w_j = π(a_j | a_<j) / p_j
    list   the model fills every slot                                  w_j = Π_{i ≤ j} π(a_i | a_<i) / p_i

The target π takes the best score that is left, and splits a tie evenly.
"""

import math
from array import array
from collections import Counter
from collections.abc import Mapping

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.lab.evaluation import bootstrap
from tidefeed.lab.evaluation.bootstrap import Figure
from tidefeed.lab.evaluation.rows import Rows
from tidefeed.lab.history import Logged

CLIP = 100.0
SCOPES = ("slot", "list")


def has_propensities(logged: Logged) -> bool:
    return any(propensity for _, propensity in logged.shown.values())


def names_its_choice(logged: Logged) -> bool:
    """Whether the candidates are all that the logger chose from. Among the shown alone a target would peek.

    If every candidate was shown, the last was certain. If it was not, there were others.
    """
    if logged.offered != len(logged.shown):
        return logged.offered > 0
    last = max(logged.shown.values(), key=lambda place: place[0] or 0)[1]
    return last is None or last > 0.999


class Choices:
    """Each logged choice that has a propensity, beside what the target would have done."""

    def __init__(self) -> None:
        self._values = array("d")

    def add(self, logged: Logged, row: int, scores: Mapping[str, float]) -> None:
        """`row` is the list's first in `Rows`, and `scores` has every candidate."""
        ranked = sorted(scores.values(), reverse=True)
        left, best, whole = Counter(ranked), 0, 1.0
        placed = [
            (s, p, item, n) for n, (item, (s, p)) in enumerate(logged.shown.items(), row) if s is not None
        ]
        for count, (slot, propensity, item, own_row) in enumerate(sorted(placed, key=lambda each: each[0])):
            while best < len(ranked) and not left[ranked[best]]:
                best += 1
            if best == len(ranked):
                return
            top = ranked[best]
            score = scores.get(item, -math.inf)
            weight = (score == top) / left[top] / (propensity or math.nan)
            whole *= weight if slot == count else math.nan  # an earlier slot is missing from the log
            if propensity:
                self._values.extend((own_row, max(score, ranked[-1]), weight, top, whole, ranked[count]))
            left[score] -= 1

    def estimates(self, log: Rows, clip: float, seed: int) -> dict[str, dict[str, Figure]]:
        """By scope."""
        rows, logged, *scopes = np.array(self._values).reshape(-1, 6).T
        if not len(rows):
            return {}
        rewards, slots, users = (column[rows.astype(int)] for column in (log.gains, log.slots, log.users))
        found = {}
        for scope, weights, target in zip(SCOPES, scopes[::2], scopes[1::2], strict=True):
            if (known := ~np.isnan(weights)).any():
                guesses = _guess(rewards, slots, users, logged, target)
                columns = (weights, rewards, *guesses, users)
                found[scope] = estimate(*(column[known] for column in columns), clip=clip, seed=seed)
        return found


def _guess(rewards: Array, slots: Array, users: Array, logged: Array, target: Array) -> Array:
    """[2, n] the expected reward at the logged score and at the target's, linear in score and slot.

    Each half of the users is predicted from the other, since a fit to a row's own reward would bias DR.
    """
    seen = 1 / np.log2(2 + slots)
    inputs = np.array([[np.ones(len(seen)), seen, s, s * seen] for s in (logged, target)]).transpose(0, 2, 1)
    guesses = np.zeros((2, len(rewards)))
    for half in (users % 2 == 0, users % 2 == 1):
        guesses[:, half] = inputs[:, half] @ np.linalg.lstsq(inputs[0, ~half], rewards[~half])[0]
    return guesses.clip(rewards.min(), rewards.max())


def estimate(
    weights: Array,
    rewards: Array,
    logged_guess: Array,
    target_guess: Array,
    users: Array,
    *,
    clip: float = CLIP,
    seed: int = 0,
) -> dict[str, Figure]:
    """IPS, its self-normalised form, and doubly robust (Dudík et al., 2011), with weights cut at `clip`.

    The mean weight is 1 less the share of the target's choices that the logger could never make.
    """
    cut = np.minimum(weights, clip)
    robust = target_guess + cut * (rewards - logged_guess)
    distinct, owners = np.unique(users, return_inverse=True)
    columns = np.array([rewards, cut * rewards, robust, weights, cut])
    logged, ips, dr, mass, cut_mass = bootstrap.means(columns, owners, len(distinct), seed).T
    draws = {
        "logged": logged,
        "ips": ips,
        "snips": bootstrap.ratio(ips, cut_mass),
        "dr": dr,
        "unsupported": (1 - mass).clip(0),
        "clipped": (mass - cut_mass).clip(0, 1),
    }
    effective = cut.sum() ** 2 / (cut @ cut) if cut.any() else 0
    sizes = {"rows": Figure(len(cut)), "effective_rows": Figure(round(effective))}
    return {name: bootstrap.figure(values) for name, values in draws.items()} | sizes
