"""What the scorer asks of a model: whole slates, so that a page or a list with an ad fits as a list does."""

from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from tidefeed.core.codec import Array
from tidefeed.core.settings import Section, Share
from tidefeed.features.snapshot import Snapshot


class ListOptions(Section):
    uniform_share: Share = 0.02


@dataclass(slots=True)
class Slate:
    picks: list[int]  # for each slot, an index into the snapshot's candidates
    scores: list[float]
    propensities: list[float]
    credits: list[float | None] = field(default_factory=list)  # the explorer's share of each slot
    duel: int = 0


class Policy(Protocol):
    def choose(self, snapshot: Snapshot, k: int, reader: str, rng: Random) -> Slate:
        """Fill `k` slots, where 0 < k ≤ the candidates. `reader` is the user, or else the request."""


class LearnedPolicy(Policy, Protocol):
    def warm(self, serials: Array, item_tokens: Array) -> None:
        """Prepare for these items, before the policy serves. In bulk it costs far less than on demand."""
