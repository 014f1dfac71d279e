"""The life of a join after its events: closing, linking to the next list, maturing, and being let go."""

from bisect import bisect
from collections.abc import Callable, Mapping

from tidefeed.core.codec import encode
from tidefeed.core.events import DEFAULT_SURFACE
from tidefeed.core.records import NO_OUTCOME, Progress, Transition
from tidefeed.core.settings import Settings
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.activeness import Visits
from tidefeed.features.arms import Arms
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.join import Join
from tidefeed.features.lessons import Lessons
from tidefeed.features.past import View
from tidefeed.features.profile import Profile
from tidefeed.features.sampling import in_sample
from tidefeed.features.state import Blob, Chain, State, join_key, profile_key

REPEATS_S = 2 * DAY
UNSHOWN_S = DAY  # a list may be shown long after its request, as in a mail or a prefetched page
CHAIN_KEPT_S = 30 * DAY
_CHAIN_LENGTH = 8


class Assembler:
    """Turns joins into transitions. Snapshots are stored apart, since only a join is often rewritten."""

    def __init__(
        self, settings: Settings, state: State, catalogue: Callable[[], Catalogue], views: Mapping[str, View]
    ) -> None:
        self._settings = settings.learning
        self._state = state
        self.lessons = Lessons(settings.learning, state, catalogue, views)
        self.arms = Arms(settings)
        self._revisable_s = self.lessons.revisable_s
        # By then the visit's next list, if it has one, has closed. The second is for timers that coincide.
        self._visit_s = self._settings.activeness.visit_gap_s + self._settings.click_window_s + 1
        self.outbox: list[bytes] = []  # encoded transitions and erasures

    def drain(self) -> list[bytes]:
        lessons, self.outbox = self.outbox, []
        return lessons

    def save(self, join: Join) -> None:
        due = join.closes or join.matures or join.held_until or join.last_at + REPEATS_S
        self._state.put(join_key(join.user, join.request_id), join, due)

    def hold_snapshot(self, join: Join, snapshot: bytes, part: str = "snapshot") -> None:
        self._state.put(join_key(join.user, join.request_id, part), Blob(snapshot))
        self._hold_inputs(join)

    def hold_profile(self, join: Join, profile: Profile) -> None:
        """Keep the profile as it is now, in case the scorer's snapshot never comes or lacks an item."""
        join.earlier = True
        self.hold_snapshot(join, encode(profile), "earlier")

    def _hold_inputs(self, join: Join) -> None:
        self._hold(join, join.last_at + UNSHOWN_S if join.opened is None else self._final_at(join))

    def open(self, join: Join, at: float, progress: Progress) -> None:
        """Something new was shown: the click window starts again."""
        if join.opened is None:
            join.held_until = at + self._revisable_s
            join.long_lived = bool(join.user) and self._in_long_sample(join, at, progress)
        join.opened = min(join.opened or at, at)
        join.closes = max(join.closes or 0, at + self._settings.click_window_s)

    def _in_long_sample(self, join: Join, at: float, progress: Progress) -> bool:
        """A share by hash, and a quota besides, since a small feed has no list to spare."""
        if in_sample("long", join.request_id, self._settings.long_share):
            return True
        due = progress.long_due.get(surface := join.surface or DEFAULT_SURFACE, 0)
        if not self._settings.long_per_hour or at < due:
            return False
        progress.long_due[surface] = max(due, at - HOUR) + HOUR / self._settings.long_per_hour
        return True

    @staticmethod
    def _hold(join: Join, until: float) -> None:
        join.held_until = max(join.held_until or until, until)

    def teaches(self, join: Join, at: float) -> bool:
        """Whether feedback that arrives at this time can still change the transition."""
        if join.ignored or (join.revisions and not join.held_until):
            return False
        return join.opened is None or at <= join.opened + self._revisable_s

    def _waits_for_visit(self, join: Join) -> bool:
        return bool(join.user and (self.lessons.view(join).episodic or (join.served and join.served.ad)))

    def _waits_for_activeness(self, join: Join) -> bool:
        return join.long_lived and not self.lessons.view(join).cards

    def _final_at(self, join: Join) -> float:
        lifetime = self._settings.activeness.horizon_s if self._waits_for_activeness(join) else 0
        visit = self._visit_s if self._waits_for_visit(join) else 0
        return (join.opened or 0) + max(lifetime, visit, self._revisable_s)

    def wake(self, join: Join, progress: Progress) -> None:
        """The clock has reached the time that `save` set."""
        if join.closes:
            now, join.closes = join.closes, None
            self._hold(join, self._final_at(join))
            self._close(join, now, progress)
            if join.revisions == 1 and self._waits_for_visit(join):
                join.matures = (join.opened or 0) + self._visit_s
            elif join.revisions == 1 and self._waits_for_activeness(join):
                join.matures = self._final_at(join)
        elif join.matures:
            self._mature(join)
        elif join.held_until:
            self._let_go(join)
        else:
            self._state.put(join_key(join.user, join.request_id), None)
            return
        self.save(join)

    def _mature(self, join: Join) -> None:
        now, join.matures, visits = join.matures or 0, None, None
        if self._waits_for_activeness(join):
            profile = self._state.get(profile_key(join.user)) or Profile()
            if now < self._final_at(join):
                join.matures = self._final_at(join)
            elif profile.merged_at < join.ts:  # a merged id falls silent, but its user did not leave
                visits = profile.visits
        join.matured = True
        self._publish(join, visits)

    def _close(self, join: Join, now: float, progress: Progress) -> None:
        key = join_key(join.user, join.surface or DEFAULT_SURFACE, "chain")
        chain: Chain = (join.user and self._state.get(key)) or Chain()
        before, after, returned = self._place(join, chain)
        if after:
            self._link(join, after)
        join.previous = before.request_id if before else None
        self._credit_arm(join, self._publish(join), chain, returned, progress)
        if join.user:
            self._state.put(key, chain, now + CHAIN_KEPT_S)
        if before and before.held_until and before.revisions and now < self._final_at(before):
            self._link(before, join)
            if not before.closes:
                self._publish(before)
            self.save(before)

    def _credit_arm(
        self, join: Join, lessons: list[Transition], chain: Chain, returned: bool, progress: Progress
    ) -> None:
        outcome, counted = NO_OUTCOME, join.counted
        if join.served and not join.foreign and lessons:
            rewards = lessons[0].rewards
            if join.served.items and set(join.served.items).issuperset(lessons[0].items):
                outcome = len(rewards), sum(reward > 0 for reward in rewards), sum(rewards), 0
        if outcome != counted:
            change = outcome[0] - counted[0], outcome[1] - counted[1], outcome[2] - counted[2], returned
            if not join.user:
                chain.since, chain.outcome = self.arms.since(progress, join.surface or ""), counted
            self.arms.add(progress, join.surface or DEFAULT_SURFACE, chain, change, join.opened or 0)
            join.counted = outcome

    def _link(self, join: Join, after: Join) -> None:
        if after.held_until:
            join.next = after.request_id
            self._hold(after, self._final_at(join) + 1)  # it must outlast the last revision that needs it
            self.save(after)

    def _place(self, join: Join, chain: Chain) -> tuple[Join | None, Join | None, bool]:
        """Put the list among the user's others, which do not always close in order.

        Returns its neighbours, and whether the list before it was in an earlier visit.
        """
        lists = [other for other in chain.lists if other[1] != join.request_id]
        place = bisect(lists, own := (join.ts, join.request_id))
        before = self.lessons.neighbour(join, lists[place - 1][1] if place else None)
        after = self.lessons.neighbour(join, lists[place][1] if place < len(lists) else None)
        returned = place > 0 and join.ts - lists[place - 1][0] >= self._settings.activeness.visit_gap_s
        lists.insert(place, own)
        chain.lists = lists[-_CHAIN_LENGTH:]
        return before, after, returned

    def _let_go(self, join: Join) -> None:
        served = join.served
        for part, held in (("snapshot", True), ("earlier", join.earlier), ("ad", served and served.ad)):
            if held:
                self._state.put(join_key(join.user, join.request_id, part), None)
        join.held_until, join.earlier, join.built, join.context = None, False, [], {}
        if served:
            served.snapped, served.ad = False, None
            served.items, served.propensities, served.credits = [], [], []

    def _publish(self, join: Join, visits: Visits | None = None) -> list[Transition]:
        after = self.lessons.neighbour(join, join.next)
        after = after if after and after.held_until else None
        lessons = self.lessons.read(join, after, visits)
        if after:
            self.save(after)
        self.outbox += map(encode, lessons)
        join.revisions += 1
        return lessons
