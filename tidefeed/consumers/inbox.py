"""The trainer's end of a hand-over."""

from collections.abc import Callable

from tidefeed.core.codec import encode
from tidefeed.core.errors import DamagedError, TidefeedError
from tidefeed.core.kafka import Follower
from tidefeed.core.worker import Worker
from tidefeed.export.handover import Offer, Part, Verdict, decode_handover, decode_offers
from tidefeed.models.training import Training
from tidefeed.serving.registry import Surface


class Inbox:
    """Reads only what is sent while this trainer is at work, so a restart never takes a model twice."""

    def __init__(self, worker: Worker, adopt: Callable[[str, Offer], int]) -> None:
        """`adopt` returns the offer's version once that is lasting, or raises with why it is refused."""
        self._worker, self._adopt, place = worker, adopt, ("handover", 0)
        self._reader = Follower(worker.settings.kafka, extra={"fetch.wait.max.ms": 500})
        self._reader.follow("handover", [0], worker.admin.offsets([place])[place])
        self._parts: list[Part] = []  # of the latest parcel only, which bounds the memory

    def poll(self) -> None:
        for record in self._reader.poll():
            part = decode_handover(record.value)
            if not isinstance(part, Part):
                continue
            if part.number == 0:
                if self._parts:
                    self._answer(Verdict(self._parts[0].parcel, {}, {}))
                self._parts = [part]
            elif self._parts and part.parcel == self._parts[0].parcel:
                self._parts.append(part)
            if self._parts and len(self._parts) == self._parts[0].count:
                parts, self._parts = self._parts, []
                self._open(part.parcel, b"".join(each.data for each in parts))

    def _open(self, parcel: str, raw: bytes) -> None:
        verdict = Verdict(parcel, {}, {})
        try:
            offers = decode_offers(raw)
        except DamagedError:
            offers = {}
        for name, offer in offers.items():
            try:
                verdict.versions[name] = self._adopt(name, offer)
            except (RefusedError, DamagedError) as error:
                verdict.refusals[name] = str(error)
        self._answer(verdict)

    def _answer(self, verdict: Verdict) -> None:
        self._worker.sender.send("handover", encode(verdict))

    def close(self) -> None:
        self._reader.close()


class RefusedError(TidefeedError):
    """An offered model does not suit this deployment."""


def check_offer(offer: Offer, surface: Surface, training: Training) -> None:
    theirs, own = offer.saved.training.tallies.lists, training.tallies.lists
    if offer.saved.model != surface.model or not training.fits(offer.saved.training):
        raise RefusedError(f"the deployment has another network ({surface.model}); train with its --config")
    if training.tallies.steps and own >= theirs and not offer.replace:
        raise RefusedError(
            f"the live model has learned from {own:,} lists and this one from {theirs:,}; "
            "add --replace to put it in anyway"
        )
    surface.new("policy", offer.bundle)  # loads and probes each graph
