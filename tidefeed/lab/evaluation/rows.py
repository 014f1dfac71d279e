"""Every shown item of a log as one row of arrays, to which each model adds a score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.join import reward
from tidefeed.lab.history import Logged


@dataclass
class Rows:
    """A list's rows are adjacent, in the order of `Logged.shown`."""

    lists: Array  # [n] the list's number in the log
    users: Array  # [n] numbers; each anonymous list has its own
    ts: Array  # [n] of the request
    items: Array  # [n] ids
    gains: Array  # [n] the reward, or with a label 1 for that kind; a row is positive above 0
    slots: Array  # [n] -1 if only a click showed it

    def __len__(self) -> int:
        return len(self.lists)

    def select(self, chosen: Array) -> "Rows":
        return Rows(*(column[chosen] for column in vars(self).values()))


def gain(kinds: list[str], rewards: Mapping[str, float], label: str | None) -> float:
    return reward(kinds, rewards) if label is None else float(label in kinds)


def rows_of(lists: list[Logged], rewards: Mapping[str, float], label: str | None) -> Rows:
    sizes = np.array([len(logged.shown) for logged in lists], int)
    numbers: dict[str | int, int] = {}
    users = [numbers.setdefault(logged.user or n, len(numbers)) for n, logged in enumerate(lists)]
    return Rows(
        np.repeat(np.arange(len(lists)), sizes),
        np.repeat(np.array(users, int), sizes),
        np.repeat([logged.ts for logged in lists], sizes),
        np.array([item for logged in lists for item in logged.shown], object),
        np.array([gain(each.kinds.get(item, []), rewards, label) for each in lists for item in each.shown]),
        np.array([-1 if slot is None else slot for each in lists for slot, _ in each.shown.values()]),
    )


class Sheet:
    """One model's score for each row. It is NaN where the item was not a live candidate."""

    def __init__(self, rows: Rows) -> None:
        self.scores = np.full(len(rows), np.nan)

    def fill(self, row: int, logged: Logged, scores: Mapping[str, float]) -> None:
        self.scores[row : row + len(logged.shown)] = [scores.get(item, np.nan) for item in logged.shown]


def first_rows(lists: list[Logged]) -> dict[int, int]:
    """Where each list starts in its `Rows`, by the list's `id`."""
    return dict(zip(map(id, lists), accumulate((len(each.shown) for each in lists), initial=0), strict=False))


def scored_by_all(sheets: Iterable[Sheet]) -> Array:
    """Models are compared on the same rows."""
    return ~np.isnan(np.sum([sheet.scores for sheet in sheets], axis=0))
