"""The life of a join after its events: closing, linking to the next list, maturing, and being let go."""

from bisect import bisect
from collections.abc import Callable

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.events import DEFAULT_SURFACE
from tidefeed.core.records import Step, Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.core.times import DAY
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.join import Join, reward
from tidefeed.features.profile import Profile
from tidefeed.features.sampling import in_sample
from tidefeed.features.snapshot import observe
from tidefeed.features.state import Blob, Chain, State, profile_key, user_prefix

REPEATS_S = 2 * DAY
UNSHOWN_S = DAY  # a list may be shown long after its request, as in a mail or a prefetched page
_CHAIN_LENGTH = 8
_decode_profile = Decoder[Profile](Profile)


def join_key(user: str, request_id: str, part: str = "join") -> str:
    return f"{user_prefix(user)}{part}:{request_id}"


class Assembler:
    """Turns joins into transitions. Snapshots are stored apart, since only a join is often rewritten."""

    def __init__(self, settings: LearningSettings, state: State, catalogue: Callable[[], Catalogue]) -> None:
        self._settings = settings
        self._state = state
        self._catalogue = catalogue
        self._revisable_s = settings.click_window_s + settings.revise_s
        self.outbox: list[bytes] = []  # encoded transitions and erasures

    def drain(self) -> list[bytes]:
        lessons, self.outbox = self.outbox, []
        return lessons

    def save(self, join: Join) -> None:
        due = join.closes or join.matures or join.held_until or join.last_at + REPEATS_S
        self._state.put(join_key(join.user, join.request_id), join, due)

    def hold_snapshot(self, join: Join, snapshot: bytes) -> None:
        self._state.put(join_key(join.user, join.request_id, "snapshot"), Blob(snapshot))
        self._hold_inputs(join)

    def hold_profile(self, join: Join, profile: Profile) -> None:
        """Keep the profile as it is now, in case the scorer's snapshot never comes or lacks an item."""
        join.earlier = True
        self._state.put(join_key(join.user, join.request_id, "earlier"), Blob(encode(profile)))
        self._hold_inputs(join)

    def _hold_inputs(self, join: Join) -> None:
        self._hold(join, join.last_at + UNSHOWN_S if join.opened is None else self._final_at(join))

    def open(self, join: Join, at: float) -> None:
        """Something new was shown: the click window starts again."""
        if join.opened is None:
            join.held_until = at + self._revisable_s
            join.long_lived = bool(join.user) and in_sample(
                "long", join.request_id, self._settings.long_share
            )
        join.opened = min(join.opened or at, at)
        join.closes = max(join.closes or 0, at + self._settings.click_window_s)

    @staticmethod
    def _hold(join: Join, until: float) -> None:
        join.held_until = max(join.held_until or until, until)

    def teaches(self, join: Join, at: float) -> bool:
        """Whether feedback that arrives at this time can still change the transition."""
        if join.ignored or (join.revisions and not join.held_until):
            return False
        return join.opened is None or at <= join.opened + self._revisable_s

    def _final_at(self, join: Join) -> float:
        lifetime = self._settings.activeness.horizon_s if join.long_lived else 0
        return (join.opened or 0) + max(lifetime, self._revisable_s)

    def wake(self, join: Join) -> None:
        """The clock has reached the time that `save` set."""
        if join.closes:
            now, join.closes = join.closes, None
            self._hold(join, self._final_at(join))
            self._close(join, now)
            if join.revisions == 1 and join.long_lived:
                join.matures = self._final_at(join)
        elif join.matures:
            rule, join.matures = self._settings.activeness, None
            profile: Profile = self._state.get(profile_key(join.user)) or Profile()
            self._publish(join, profile.visits.activeness(join.ts + rule.horizon_s, rule))
        elif join.held_until:
            self._let_go(join)
        else:
            self._state.put(join_key(join.user, join.request_id), None)
            return
        self.save(join)

    def _close(self, join: Join, now: float) -> None:
        before, after = self._neighbours(join, now)
        if after:
            self._link(join, after)
        self._publish(join)
        if before and before.held_until and before.revisions and now < self._final_at(before):
            self._link(before, join)
            if not before.closes:
                self._publish(before)
            self.save(before)

    def _link(self, join: Join, after: Join) -> None:
        if after.held_until:
            join.next = after.request_id
            self._hold(after, self._final_at(join) + 1)  # it must outlast the last revision that needs it
            self.save(after)

    def _neighbours(self, join: Join, now: float) -> tuple[Join | None, Join | None]:
        """Put the list in its place among the user's others. They do not always close in order."""
        if not join.user:
            return None, None
        key = join_key(join.user, join.surface or DEFAULT_SURFACE, "chain")
        chain: Chain = self._state.get(key) or Chain()
        lists = [other for other in chain.lists if other[1] != join.request_id]
        place = bisect(lists, own := (join.ts, join.request_id))
        before = self._state.get(join_key(join.user, lists[place - 1][1])) if place else None
        after = self._state.get(join_key(join.user, lists[place][1])) if place < len(lists) else None
        lists.insert(place, own)
        self._state.put(key, Chain(lists[-_CHAIN_LENGTH:]), now + REPEATS_S)
        return before, after

    def _let_go(self, join: Join) -> None:
        self._state.put(join_key(join.user, join.request_id, "snapshot"), None)
        if join.earlier:
            self._state.put(join_key(join.user, join.request_id, "earlier"), None)
        join.held_until, join.earlier, join.built, join.context = None, False, [], {}
        if join.served:
            join.served.snapped = False
            join.served.items, join.served.propensities, join.served.credits = [], [], []

    def _step(self, join: Join, items: list[str]) -> Step:
        key = join_key(join.user, join.request_id, "snapshot")
        index = {item: i for i, item in enumerate(join.snapped_items())}
        if all(item in index for item in items):
            return Step(self._state.get(key).data, [index[item] for item in items])
        earlier = self._state.get(join_key(join.user, join.request_id, "earlier"))
        profile = _decode_profile(earlier.data) if earlier else Profile()
        catalogue, rule = self._catalogue(), self._settings.activeness
        snapshot = observe(catalogue, rule, profile, join.context, catalogue.rows(items), join.ts, join.at)
        join.built, packed = items, snapshot.pack()
        self._state.put(key, Blob(packed))
        return Step(packed, list(range(len(items))))

    def _next_step(self, join: Join) -> Step | None:
        after: Join | None = self._state.get(join_key(join.user, join.next)) if join.next else None
        if after is None or not after.held_until:
            return None
        step = self._step(after, after.layout((after.opened or 0) + self._revisable_s)[0])
        self.save(after)
        return step

    def _publish(self, join: Join, activeness: float | None = None) -> None:
        until = (join.opened or 0) + self._revisable_s
        items, slots, served_slots = join.layout(until)
        step, kinds = self._step(join, items), join.kinds(items, until)
        propensities: list[float | None] = [None] * len(items)
        credits: list[float | None] = [None] * len(items)
        if (served := join.served) and not join.built:
            propensities = [None if slot is None else served.propensities[slot] for slot in served_slots]
            if served.credits:
                credits = [None if slot is None else served.credits[slot] for slot in served_slots]
        transition = Transition(
            join.user,
            join.request_id,
            join.surface or DEFAULT_SURFACE,
            join.revisions,
            join.ts,
            join.at,
            step,
            items,
            slots,
            kinds,
            [reward(each, self._settings.rewards) for each in kinds],
            propensities,
            credits,
            served.duel if served else 0,
            self._next_step(join),
            activeness,
        )
        self.outbox.append(encode(transition))
        join.revisions += 1
