"""The facts behind one ranking. Serving and training both compute a model's inputs from this alone."""

import struct

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tidefeed.core.codec import Array, Decoder, encode
from tidefeed.core.events import DEFAULT_SURFACE, Features
from tidefeed.core.records import Step
from tidefeed.core.settings import ActivenessSettings
from tidefeed.features.cards import Card, pack_card
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.compiled import FLOAT, compiled, reads
from tidefeed.features.ids import pack_ids
from tidefeed.features.past import NO_PAST, PLAIN, Past, View, recall
from tidefeed.features.profile import TRAIL_LENGTH, UNDATED_AGE, Profile
from tidefeed.features.tokens import PROPERTIES, feature_tokens

MAX_TAUGHT = 200  # items of one list that reach the trainer


class Snapshot(Struct, gc=False):
    ts: float
    tokens: bytes  # the user's features, then the context
    traits: int  # how many of those tokens are the user's
    activeness: float
    clicks: int  # the trail holds this many clicks, then the items shown; each part is oldest first
    older: tuple[int, int]  # clicks and shown items that have left the trail
    trail_ages: Array  # [h] seconds
    trail: Array  # [h, PROPERTIES]
    properties: Array  # [n, PROPERTIES]
    item_tokens: Array  # [n] bytes
    ages: Array  # [n] seconds since publication, NaN if unknown
    counts: Array  # [n, 10]
    serials: Array | None = None  # [n] keys for a scorer's cache; not stored
    item_cards: Array | None = None  # [n] bytes, if the model's view asks for them
    past: Past = NO_PAST
    listed: int = 0  # for an ad model: the first candidates are the organic list, and the rest are ads

    def cards(self) -> Array:
        """[n] bytes. A list from before its surface changed models has only its tokens."""
        if self.item_cards is None:
            return np.array([pack_card(Card(tokens)) for tokens in self.item_tokens], object)
        return self.item_cards

    def select(self, picks: Array | list[int]) -> "Snapshot":
        """The same state with fewer candidates."""
        index = np.asarray(picks, np.intp)
        return Snapshot(
            self.ts,
            self.tokens,
            self.traits,
            self.activeness,
            self.clicks,
            self.older,
            self.trail_ages,
            self.trail,
            self.properties.take(index, 0),
            self.item_tokens.take(index),
            self.ages.take(index),
            self.counts.take(index, 0),
            None,
            None if self.item_cards is None else self.item_cards.take(index),
            self.past,
        )

    def after_feedback(self, clicked: Array) -> "Snapshot":
        """A guess at the next state: the same moment, with these candidates clicked."""
        new, cut, ages = self.properties[clicked], self.clicks, self.trail_ages
        first = max(0, cut + len(new) - TRAIL_LENGTH)
        return replace(
            self,
            clicks=cut + len(new) - first,
            older=(self.older[0] + first, self.older[1]),
            trail_ages=np.concatenate([ages[:cut], np.zeros(len(new), np.float32), ages[cut:]])[first:],
            trail=np.concatenate([self.trail[:cut], new, self.trail[cut:]])[first:],
        )

    def pack(self) -> bytes:
        arrays = [array.tobytes() for array in (self.trail_ages, self.trail, self.ages, self.counts)]
        state = self.ts, self.tokens, self.traits, self.activeness, self.clicks, self.older
        past, detail = self.past, None
        if self.item_cards is not None:
            detail = (
                self.item_cards.tolist(),
                past.cards.tolist(),
                past.ages,
                past.ends,
                past.pages,
                self.listed,
            )
        return encode((state, self.item_tokens.tolist(), arrays, detail))


_Detail = tuple[list[bytes], list[bytes], Array, tuple[int, int, int, int], Array, int]
_State = tuple[float, bytes, int, float, int, tuple[int, int]]
_Packed = tuple[_State, list[bytes], list[bytes], _Detail | None]
_decode = Decoder[_Packed](_Packed)


def unpack_snapshot(raw: bytes) -> Snapshot:
    state, item_tokens, (trail_ages, trail, ages, counts), detail = _decode(raw)
    properties = b"".join(each[: 2 * PROPERTIES] for each in item_tokens)
    snapshot = Snapshot(
        *state,
        np.frombuffer(trail_ages, np.float32),
        np.frombuffer(trail, np.uint16).reshape(-1, PROPERTIES),
        np.frombuffer(properties, np.uint16).reshape(-1, PROPERTIES),
        np.array(item_tokens, object),
        np.frombuffer(ages, np.float32),
        np.frombuffer(counts, np.float32).reshape(-1, 10),
    )
    if detail:
        cards, past_cards, past_ages, ends, pages, snapshot.listed = detail
        snapshot.item_cards = np.array(cards, object)
        snapshot.past = Past(np.array(past_cards, object), past_ages, ends, pages)
    return snapshot


def shown(step: Step) -> Snapshot:
    """The state, with the items that were shown in it as its candidates."""
    return unpack_snapshot(step.snapshot).select(step.picks)


@compiled(reads(np.float64), FLOAT)
def _ages(times: Array, ts: float) -> Array:
    return (ts - times).astype(np.float32)


def observe(
    catalogue: Catalogue,
    rule: ActivenessSettings,
    profile: Profile,
    context: Features,
    rows: Array,
    ts: float,
    at: float,
    view: View = PLAIN,
    surface: str = DEFAULT_SURFACE,
) -> Snapshot:
    """The candidates in `rows` as a request made at `ts`, which arrived at `at`, may know them."""
    clicks, seen = profile.clicks.before(ts), profile.shown.before(ts)
    room = TRAIL_LENGTH - len(clicks)
    described = profile.described_at <= at  # a later record's history could hold this request's own clicks
    undated = profile.history[-room:] if room and described else []
    trail = catalogue.rows(pack_ids(undated) + clicks.ids + seen.ids)
    stamps = struct.pack("d", ts - UNDATED_AGE) * len(undated) + clicks.stamps + seen.stamps
    traits = profile.traits if described else b""
    snapshot = Snapshot(
        ts,
        traits + feature_tokens("context", context),
        len(traits) // 2,
        profile.visits.activeness(ts, rule),
        len(undated) + len(clicks),
        (clicks.older, seen.older),
        _ages(np.frombuffer(stamps), ts),
        catalogue.properties.take(trail, 0),
        catalogue.properties.take(rows, 0),
        catalogue.tokens.take(rows),
        _ages(catalogue.published.take(rows), ts),
        catalogue.counters.read(rows, ts, at),
        catalogue.serials.take(rows),
    )
    if view.cards:
        snapshot.item_cards = catalogue.cards.take(rows)
        snapshot.past = recall(catalogue, view, surface, profile, undated, profile.visits.began(ts, rule), ts)
    return snapshot
