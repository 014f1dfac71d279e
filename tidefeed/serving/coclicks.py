"""What those who clicked an item also clicked, from the latest clicks of the most recently active users.

There are no counts of pairs, from which one user could not be taken out. There is a basket for each user,
which depends on their present profile alone, and for each item the baskets that it was last put in.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import grown
from tidefeed.features.ids import ABSENT
from tidefeed.features.profile import Profile

USERS = (1 << 16) - 1  # slot 0 is always empty
_BASKET, _READERS = 16, 16
_WITNESSES = 2  # a pair that one user alone has clicked would tell others of that user
_STEP = 12  # users


def positives(profile: Profile) -> list[str]:
    """The oldest first."""
    return profile.history + profile.clicks.items


class CoClicks:
    def __init__(
        self, catalogue: Catalogue, profiles: Callable[[str], Profile | None], users: Iterator[str]
    ) -> None:
        """`users` are those from before now. They are read until there is no room for more."""
        self._catalogue, self._profiles, self._earlier = catalogue, profiles, users
        self._waiting: OrderedDict[str, None] = OrderedDict()
        self._slots: OrderedDict[str, int] = OrderedDict()  # the least recently active first
        self._free: list[int] = []
        self._baskets = np.zeros((USERS + 1, _BASKET), np.int32)  # a row plus one, or 0
        self._serials = np.zeros(USERS + 1, np.int64)  # the catalogue's, when each basket was filled
        self._readers: Array = np.zeros((0, _READERS), np.uint16)  # by row: slots, the latest first

    def touch(self, user: str) -> None:
        """This user's profile has changed."""
        if len(self._waiting) < USERS or user in self._slots:
            self._waiting[user] = None

    def forget(self, user: str) -> None:
        self._waiting.pop(user, None)
        if slot := self._slots.pop(user, 0):
            self._fill(slot, [])
            self._serials[slot] = 0
            self._free.append(slot)

    def step(self) -> bool:
        """Returns whether there was anything to do."""
        users = [self._waiting.popitem(last=False)[0] for _ in range(min(_STEP, len(self._waiting)))]
        users += islice(self._earlier, min(_STEP - len(users), USERS - len(self._slots)))
        for user in users:
            self._read(user)
        return bool(users)

    def _read(self, user: str) -> None:
        profile = self._profiles(user)
        rows = self._catalogue.find(positives(profile)[-_BASKET:] if profile else []).tolist()
        basket = [row + 1 for row in dict.fromkeys(rows) if row != ABSENT]
        if len(basket) < 2:
            return self.forget(user)
        if user not in self._slots:
            if len(self._slots) == USERS:
                self.forget(next(iter(self._slots)))
            self._slots[user] = self._free.pop() if self._free else len(self._slots) + 1
        self._slots.move_to_end(user)
        self._fill(self._slots[user], basket)

    def _fill(self, slot: int, basket: list[int]) -> None:
        self._readers = readers = grown(self._readers, self._catalogue.capacity + 1)
        held = [each for each in self._baskets[slot].tolist() if each]
        if gone := [each for each in held if each not in basket]:
            part = readers[gone]
            readers[gone] = np.take_along_axis(part * (part != slot), (part == slot).argsort(1, "stable"), 1)
        if new := [each for each in basket if each not in held]:
            readers[new, 1:], readers[new, 0] = readers[new, :-1], slot
        self._baskets[slot] = basket + [0] * (_BASKET - len(basket))
        self._serials[slot] = self._catalogue.edits.end

    def near(self, seeds: Array) -> Array:
        """Rows that were clicked along with these, by the most users first."""
        if not len(self._slots):
            return np.zeros(0, np.intp)
        born, seeds = self._catalogue.born, seeds[seeds + 1 < len(self._readers)]
        readers = self._readers.take(seeds + 1, 0)
        # A row that was born after a basket was filled has since gone to another item.
        slots = list(set(readers[self._serials.take(readers) >= born.take(seeds)[:, None]].tolist()))
        if len(slots) < _WITNESSES:
            return np.zeros(0, np.intp)
        rows = self._baskets.take(slots, 0) - 1
        rows = rows[(rows != ABSENT) & (born.take(rows) <= self._serials.take(slots)[:, None])]
        rows.sort()
        again = rows[_WITNESSES - 1 :][rows[_WITNESSES - 1 :] == rows[: 1 - _WITNESSES]]
        return np.array([row for row, _ in Counter(again.tolist()).most_common()], np.intp)
