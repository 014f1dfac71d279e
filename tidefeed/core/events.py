"""The public contract: what applications publish, and what they read back."""

import math
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

MAX_RECORD_BYTES = 1_000_000
MAX_ITEMS = 5_000
MAX_ID_LENGTH = 256
MAX_FEATURES = 256
MAX_VECTOR = 4096
MAX_ADS = 100
MAX_MERGED = 16
DEFAULT_K = 10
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
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Position = Annotated[int, Meta(ge=0, le=1_000_000)]
Features = dict[str, str | float | bool | list[str] | None]


class Event(Struct, kw_only=True, omit_defaults=True, tag_field="type", tag=str.lower):
    ts: Time = UNSET_TIME


class Entity(Struct, omit_defaults=True):
    id: Id
    mention: str = ""


class Ad(Struct):
    value: Amount = 0.0  # the income from a click


class Pin(Struct):
    item_id: Id
    position: Position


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
    vector: Annotated[list[Annotated[float, Meta(ge=-1e19, le=1e19)]], Meta(max_length=MAX_VECTOR)] = []
    ad: Ad | None = None


class User(Event):
    user_id: Id
    features: Features = {}
    history: list[Id] = []
    forget: bool | None = None
    merge_from: Annotated[list[Id], Meta(max_length=MAX_MERGED)] | Id = []


class Request(Event):
    request_id: Id
    user_id: Id | None = None
    surface: str = DEFAULT_SURFACE
    k: Annotated[int, Meta(ge=0)] | None = None  # DEFAULT_K, or on a grid the whole page
    candidates: Ids | None = None
    context: Features = {}
    exclude: Ids = []
    deadline_ms: Annotated[float, Meta(ge=0)] = 2000
    categories: Annotated[list[str | int], Meta(max_length=MAX_FEATURES)] = []
    pinned: Annotated[list[Pin], Meta(max_length=MAX_FEATURES)] = []
    similar_to: Id | None = None
    ads: Annotated[list[Id], Meta(max_length=MAX_ADS)] | None = None
    reply_to: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,128}$")] | None = None


class Impression(Event):
    request_id: Id
    items: Ids
    user_id: Id | None = None
    positions: list[Position] | None = None
    ranker: str = OWN_RANKER
    surface: str | None = None
    context: Features = {}
    propensities: list[Annotated[float, Meta(gt=0, le=1)] | None] | None = None  # for `evaluate` alone


class Click(Event):
    item_id: Id
    request_id: Id | None = None
    user_id: Id | None = None
    kind: str = "click"
    value: Amount | None = None
    dwell_ms: Amount | None = None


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


class RankedItem(Struct, omit_defaults=True, gc=False):
    item_id: str
    score: float
    propensity: float | None
    row: int | None = None
    col: int | None = None
    ad: bool = False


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
