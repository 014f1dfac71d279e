"""What the roles tell each other through the internal topics."""

from msgspec import Struct, field

from tidefeed.core.codec import Decoder
from tidefeed.core.events import Click, Features, Impression, Return, User

Outcome = tuple[float, float, float, float]  # shown, clicks, reward, and 1 for a second visit
NO_OUTCOME: Outcome = (0, 0, 0, 0)


class AdDecision(Struct, array_like=True, gc=False):
    """The choice of an ad or of none. An ad is also among its decision's items."""

    slot: int | None
    pick: int | None  # where in the snapshot the ad is
    value: float  # the income from a click on it
    propensity: float
    snapshot: bytes | None


class Decision(Struct, tag="decision", gc=False):
    """What the scorer answered, and what it knew."""

    request_id: str
    ts: float
    surface: str
    items: list[str]
    propensities: list[float | None]
    credits: list[float | None]  # the explorer's share of each slot; empty outside a duel
    duel: int
    model: str
    version: int
    context: Features
    snapshot: bytes | None  # absent if the request was late, or the profile was already newer than it
    scores: list[float] = []
    ad: AdDecision | None = None


class Bequest(Struct, tag="bequest"):
    """Asks the partition of a merged id for its profile."""

    ts: float
    heir: str


class Inheritance(Struct, tag="inheritance"):
    ts: float
    source: str
    profile: bytes


class Seed(Struct, tag="seed"):
    """A user's profile or a block of items' counts, from `train`. It only fills what is empty."""

    profile: bytes = b""
    counts: bytes = b""


class Refusal(Struct, tag="refusal"):
    """A record went to the dead letters."""

    source: str
    offset: int


class Entry(Struct, array_like=True, gc=False):
    at: float  # the broker's append time, or `ts` on a driven clock
    user: str  # empty for an anonymous reader
    event: Decision | Refusal | Impression | Click | Return | User | Bequest | Inheritance | Seed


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
    """One shown list and what came of it. A later revision replaces an earlier one whole.

    For an ad model, the list is the one ad or is empty, and its reward is the income.
    """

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
    left: bool | None = None  # the visit had no later list; only for episodic models, once it has matured
    competitors: list[tuple[bytes, float] | None] = []  # card and reward; only for a model that asks
    returns: int = 0  # visits begun since; known when activeness is

    @property
    def matured(self) -> bool:
        return self.activeness is not None or self.left is not None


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


class ArmTally(Struct):
    design: int  # a digest of the surface's arms
    since: float
    sums: list[float]  # over users, of `experiments.moments`


class Progress(Struct):
    """How far one timeline partition has been applied."""

    offset: int = 0
    clock: float = 0.0
    marks: dict[str, float] = {}
    refused: dict[str, int] = {}  # input partition → offset of its last dead letter
    totals: Totals = field(default_factory=Totals)
    arms: dict[str, ArmTally] = {}
    long_due: dict[str, float] = {}  # surface → when its quota next lets a list into the long-lived sample


class Manifest(Struct, tag="manifest"):
    """Announces a bundle in the model store."""

    surface: str
    model: str
    version: int
    path: str
    sha256: str
    created: float = 0.0
    lists: int = 0  # learned from so far
    checks: str = ""  # what the gate found


class Pinning(Struct, tag="pinning"):
    """Holds a surface's scorers at one version."""

    surface: str
    version: int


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
    metrics: bytes = b""


decode_pack = Decoder[Pack](Pack)
decode_forward = Decoder[Forward](Forward)
decode_lesson = Decoder[Transition | Erasure](Transition | Erasure)
decode_progress = Decoder[Progress](Progress)
decode_notice = Decoder[Manifest | Pinning](Manifest | Pinning)
decode_heartbeat = Decoder[Heartbeat](Heartbeat)
decode_clock = Decoder[float](float)
