"""What the roles tell each other through the internal topics."""

from msgspec import Struct, field

from tidefeed.core.codec import Decoder
from tidefeed.core.events import Click, Features, Impression, Return, User


class Decision(Struct, tag="decision", gc=False):
    """What the scorer answered, and what it knew."""

    request_id: str
    ts: float
    surface: str
    items: list[str]
    propensities: list[float]
    credits: list[float | None]  # the explorer's share of each slot; empty outside a duel
    duel: int
    model: str
    version: int
    context: Features
    snapshot: bytes | None  # absent if the request was late, or the profile was already newer than it


class Refusal(Struct, tag="refusal"):
    """A record went to the dead letters."""

    source: str
    offset: int


class Entry(Struct, array_like=True, gc=False):
    at: float  # the broker's append time, or `ts` on a driven clock
    user: str  # empty for an anonymous reader
    event: Decision | Refusal | Impression | Click | Return | User


class Pack(Struct, array_like=True):
    """One timeline record: all that was waiting for a partition."""

    entries: list[Entry]
    marks: dict[str, float] = {}  # input partition → all that arrived there before this time has been sent


class Forward(Struct, array_like=True):
    """A request on its way to the scorer that holds its user."""

    arrived: float
    raw: bytes


class Step(Struct, array_like=True):
    """A state, and the actions that were taken in it."""

    snapshot: bytes
    picks: list[int]  # where in the snapshot each shown item is


class Transition(Struct, array_like=True, tag="transition"):
    """One shown list and what came of it. A later revision replaces an earlier one whole."""

    user: str
    request_id: str
    surface: str
    revision: int
    ts: float
    at: float
    step: Step
    items: list[str]
    slots: list[int]
    kinds: list[list[str]]
    rewards: list[float]
    propensities: list[float | None]
    credits: list[float | None]
    duel: int
    next: Step | None = None
    activeness: float | None = None  # a day on; only in the long-lived sample, once it has matured


class Erasure(Struct, array_like=True, tag="erasure"):
    """Tells the trainer to drop all that it holds on a user."""

    user: str


class Totals(Struct):
    requests: int = 0
    shown: int = 0
    clicks: int = 0
    returns: int = 0
    dead_letters: int = 0
    over_limit: int = 0  # lists that were counted but not learned from
    lost: int = 0  # timeline records that expired unread


class Progress(Struct):
    """How far one timeline partition has been applied."""

    offset: int = 0
    clock: float = 0.0
    marks: dict[str, float] = {}
    refused: dict[str, int] = {}  # input partition → offset of its last dead letter
    totals: Totals = field(default_factory=Totals)


class Manifest(Struct):
    """Announces a bundle in the model store."""

    surface: str
    model: str
    version: int
    path: str
    sha256: str


class Heartbeat(Struct):
    """Sent from a worker's main loop, so it stops when the work does."""

    role: str
    worker: str
    ready: bool
    driven: bool
    versions: dict[str, int] = {}
    backlog: int = 0  # work in hand that no consumer lag shows
    notes: list[str] = []
    stopped: bool = False


decode_pack = Decoder[Pack](Pack)
decode_forward = Decoder[Forward](Forward)
decode_lesson = Decoder[Transition | Erasure](Transition | Erasure)
decode_progress = Decoder[Progress](Progress)
decode_manifest = Decoder[Manifest](Manifest)
decode_heartbeat = Decoder[Heartbeat](Heartbeat)
decode_clock = Decoder[float](float)
