"""Every shown item of a log as one row of arrays, to which each model adds a score."""

from collections.abc import Mapping
from dataclasses import dataclass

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
    propensities: Array  # [n] NaN if not logged

    def __len__(self) -> int:
        return len(self.lists)

    def select(self, chosen: Array) -> "Rows":
        return Rows(*(column[chosen] for column in vars(self).values()))


def gain(kinds: list[str], rewards: Mapping[str, float], label: str | None) -> float:
    return reward(kinds, rewards) if label is None else float(label in kinds)


def rows_of(lists: list[Logged], rewards: Mapping[str, float], label: str | None) -> Rows:
    sizes = [len(logged.shown) for logged in lists]
    numbers: dict[str | int, int] = {}
    users = [numbers.setdefault(logged.user or n, len(numbers)) for n, logged in enumerate(lists)]
    placed = [place for logged in lists for place in logged.shown.values()]
    return Rows(
        np.repeat(np.arange(len(lists)), sizes),
        np.repeat(users, sizes),
        np.repeat([logged.ts for logged in lists], sizes),
        np.array([item for logged in lists for item in logged.shown], object),
        np.array([gain(each.kinds.get(item, []), rewards, label) for each in lists for item in each.shown]),
        np.array([-1 if slot is None else slot for slot, _ in placed]),
        np.array([propensity for _, propensity in placed], float),
    )
