"""Models that `train` made, on their way to a trainer through the `handover` topic.

They go through Kafka since the model store has one writer, and may be out of the sender's reach.
"""

from msgspec import Struct

from tidefeed.core.codec import Decoder
from tidefeed.export.checkpoints import SavedSurface
from tidefeed.serving.bundle import Bundle

PART_BYTES = 900_000


class Offer(Struct):
    saved: SavedSurface  # with no replay, which could bring back a user who has since been forgotten
    bundle: Bundle
    checks: str
    replace: bool  # even a model that has learned from more lists


class Part(Struct, tag="part"):
    """A piece of the encoded offers by surface."""

    parcel: str
    number: int
    count: int
    data: bytes


class Verdict(Struct, tag="verdict"):
    parcel: str
    versions: dict[str, int]
    refusals: dict[str, str]


decode_offers = Decoder[dict[str, Offer]](dict[str, Offer])
decode_handover = Decoder[Part | Verdict](Part | Verdict)
