"""Replay memory in two parts: the latest lists, and a sample that is old enough to show activeness."""

from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition
from tidefeed.models.priorities import UNSEEN

USER_LISTS = 200  # of one user in one ring, so that a crawler cannot push everyone else out
Key = tuple[str, str]  # user, request id


@dataclass(slots=True)
class Held:
    transition: Transition
    example: Any = None  # made when first sampled, so that a trainer which is behind only stores


class SavedRing(Struct):
    transitions: list[Transition]
    head: int
    order: list[int]  # places, oldest first
    priorities: list[float] = []  # by place; empty unless the model samples by them

    def erase(self, user: str | None) -> None:
        kept = [place for place in self.order if user not in (None, self.transitions[place].user)]
        self.transitions = [self.transitions[place] for place in kept]
        self.priorities = self.priorities and [self.priorities[place] for place in kept]
        self.head, self.order = 0, list(range(len(kept)))


class Ring:
    """Holds the latest lists by id. A revision takes its predecessor's place."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.held: list[Held] = []
        self._places: dict[Key, int] = {}  # in order of insertion
        self._by_user: dict[str, dict[str, None]] = {}
        self._head = 0
        self._priorities = np.zeros(capacity, np.float32)

    def __len__(self) -> int:
        return len(self.held)

    @property
    def priorities(self) -> Array:
        """By place in `held`, to read and to write."""
        return self._priorities[: len(self)]

    def revise(self, transition: Transition) -> bool:
        """False if the list is not held."""
        place = self._places.get((transition.user, transition.request_id))
        if place is not None and transition.revision > self.held[place].transition.revision:
            self.held[place], self._priorities[place] = Held(transition), UNSEEN
        return place is not None

    def add(self, transition: Transition) -> int:
        """Returns its place."""
        own = self._by_user.get(transition.user, {})
        if transition.user and len(own) >= USER_LISTS:
            place = self._places[transition.user, next(iter(own))]
        elif len(self.held) < self._capacity:
            place = len(self.held)
        else:
            place, self._head = self._head, (self._head + 1) % self._capacity
        if place < len(self.held):
            self._unindex(self.held[place].transition)
        self.held[place : place + 1] = [Held(transition)]
        self._priorities[place] = UNSEEN
        self._index(transition, place)
        return place

    def _index(self, transition: Transition, place: int) -> None:
        self._places[transition.user, transition.request_id] = place
        self._by_user.setdefault(transition.user, {})[transition.request_id] = None

    def _unindex(self, transition: Transition) -> None:
        del self._places[transition.user, transition.request_id]
        del self._by_user[transition.user][transition.request_id]
        if not self._by_user[transition.user]:
            del self._by_user[transition.user]

    def erase(self, user: str | None) -> None:
        if user is None or user in self._by_user:
            kept = [place for key, place in self._places.items() if user not in (None, key[0])]
            self._keep(self.held, self.priorities, kept)

    def _keep(self, held: list[Held], priorities: Array, places: list[int]) -> None:
        self._reset([held[place] for place in places], priorities[places], 0, list(range(len(places))))

    def _reset(self, held: list[Held], priorities: Array, head: int, order: list[int]) -> None:
        self.held, self._head, self._places, self._by_user = held, head, {}, {}
        self.priorities[:] = priorities
        for place in order:
            self._index(held[place].transition, place)

    def newest(self, count: int) -> list[Held]:
        return [self.held[place] for place in islice(reversed(self._places.values()), count)]

    def save(self) -> SavedRing:
        transitions, order = [held.transition for held in self.held], list(self._places.values())
        priorities = self.priorities.tolist() if self.priorities.any() else []
        return SavedRing(transitions, self._head, order, priorities)

    def load(self, saved: SavedRing) -> None:
        held = [Held(transition) for transition in saved.transitions]
        priorities = np.array(saved.priorities or [UNSEEN] * len(held))
        if len(held) <= self._capacity:
            self._reset(held, priorities, saved.head, saved.order)
        else:  # the capacity has been lowered since
            self._keep(held, priorities, saved.order[-self._capacity :])
