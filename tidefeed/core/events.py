"""The public contract: what applications publish, and what they read back."""

import math
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta, Struct

MAX_RECORD_BYTES = 1_000_000
MAX_ITEMS = 5_000
MAX_ID_LENGTH = 256
MAX_FEATURES = 256
DEFAULT_SURFACE = "default"
OWN_RANKER = "tidefeed"
UNSET_TIME = -math.inf

if TYPE_CHECKING:  # what a field holds once `parsing` has been over it
    Id = str
    Time = float
else:  # what a producer may send
    Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)] | int
    Time = float | str

Ids = Annotated[list[Id], Meta(max_length=MAX_ITEMS)]
Features = dict[str, str | float | bool | list[str] | None]


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type", tag=str.lower):
    ts: Time = UNSET_TIME


class Entity(Struct, omit_defaults=True):
    id: Id
    mention: str = ""


class Item(Event):
    item_id: Id
    title: str = ""
    category: str | int = ""
    topic: str | int = ""
    provider: str | int = ""
    entities: Annotated[list[Id | Entity], Meta(max_length=MAX_FEATURES)] = []
    features: Features = {}
    published_at: Time | None = None
    expires_at: Time | None = None
    hidden: bool = False
    ad: Any = None


class User(Event):
    user_id: Id
    features: Features = {}
    history: list[Id] = []
    forget: bool | None = None
    merge_from: Any = None


class Request(Event):
    request_id: Id
    user_id: Id | None = None
    surface: str = DEFAULT_SURFACE
    k: Annotated[int, Meta(ge=0)] = 10
    candidates: Ids | None = None
    context: Features = {}
    exclude: Ids = []
    deadline_ms: Annotated[float, Meta(ge=0)] = 2000
    categories: Any = None
    pinned: Any = None
    similar_to: Any = None
    ads: Any = None
    reply_to: Any = None


class Impression(Event):
    request_id: Id
    items: Ids
    user_id: Id | None = None
    positions: list[Annotated[int, Meta(ge=0, le=1_000_000)]] | None = None
    ranker: str = OWN_RANKER
    surface: str | None = None
    context: Features = {}


class Click(Event):
    item_id: Id
    request_id: Id | None = None
    user_id: Id | None = None
    kind: str = "click"


class Return(Event):
    user_id: Id


AnyEvent = Item | User | Request | Impression | Click | Return

TOPIC_OF: dict[type[Event], str] = {
    Item: "items",
    User: "users",
    Request: "requests",
    Impression: "impressions",
    Click: "clicks",
    Return: "returns",
}

# Ignoring one of these would give an answer that the sender did not ask for, so they are refused.
UNSUPPORTED: dict[type[Event], tuple[str, ...]] = {
    Item: ("ad",),
    User: ("merge_from",),
    Request: ("categories", "pinned", "similar_to", "ads", "reply_to"),
}


class RankedItem(Struct, gc=False):
    item_id: str
    score: float
    propensity: float


class Recommendation(Struct, omit_defaults=True):
    request_id: str
    user_id: str | None
    surface: str
    items: list[RankedItem]
    model: str
    version: int
    arm: str
    fallback: str | None = None
    error: str | None = None


class DeadLetter(Struct):
    topic: str
    partition: int
    offset: int
    reason: str
    payload: str
