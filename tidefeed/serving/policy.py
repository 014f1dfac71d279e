"""What the scorer asks of a model: whole slates, so that a page fits as a list does, or a place for an ad."""

from dataclasses import dataclass, field
from random import Random
from typing import Any, ClassVar, Literal, Protocol

from pydantic import model_validator

from tidefeed.core.codec import Array
from tidefeed.core.settings import Section, Share
from tidefeed.features.past import PLAIN, View
from tidefeed.features.snapshot import Snapshot


class Options(Section):
    """A model's settings. One that has a field `grid` is given the surface's."""

    @property
    def view(self) -> View:
        return PLAIN


class PaperOptions(Options):
    """A key that is given beats what its `variant` implies, which beats the `paper` preset."""

    PAPER: ClassVar[dict[str, Any]] = {}
    VARIANTS: ClassVar[dict[str, dict[str, Any]]] = {}

    preset: Literal["default", "paper"] = "default"

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: dict[str, Any]) -> dict[str, Any]:
        preset = cls.PAPER if given.get("preset") == "paper" else {}
        return preset | cls.VARIANTS.get(str(given.get("variant")), {}) | given


class ListOptions(Options):
    uniform_share: Share = 0.02


@dataclass(slots=True)
class Order:
    """The list that is wanted. Candidates go by their index in the snapshot."""

    k: int  # 0 < k ≤ the candidates
    reader: str = ""  # the user, or else the request
    pins: dict[int, int] = field(default_factory=dict)  # slot, below k → candidate
    cap: int = 0  # the most items of one category, if there is a limit
    categories: list[int] = field(default_factory=list)  # of each candidate, given with a cap; 0 is unknown


@dataclass(slots=True)
class Slate:
    picks: list[int]  # for each slot, an index into the snapshot's candidates
    scores: list[float]
    propensities: list[float | None]
    credits: list[float | None] = field(default_factory=list)  # the explorer's share of each slot
    duel: int = 0


@dataclass(slots=True)
class Placement:
    pick: int | None  # an index into the snapshot's candidates, or None for no ad
    slot: int  # the ad goes before this item of the organic list, or after the last
    score: float
    propensity: float


class Policy(Protocol):
    def score(self, snapshot: Snapshot) -> Array:
        """[n] the value of each candidate, without exploration."""

    def choose(self, snapshot: Snapshot, order: Order, rng: Random) -> Slate: ...


class AdPolicy(Protocol):
    def place(self, snapshot: Snapshot, first: int, rng: Random) -> Placement:
        """The candidates from `snapshot.listed` on are ads, at least one. first ≤ slot ≤ snapshot.listed."""


class Warmable(Protocol):
    """A policy of either kind that was built from a bundle."""

    def warm(self, serials: Array, items: Array) -> None:
        """Prepare for these cards, or tokens if the view has no cards. In bulk it costs far less."""
