"""Applies one partition's timeline: each event counts once, in profiles, counters, totals and joins."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from tidefeed.core.events import DEFAULT_SURFACE, MAX_ITEMS, OWN_RANKER, Click, Impression, Return, User
from tidefeed.core.records import Bequest, Decision, Entry, Inheritance, Pack, Progress, Refusal, Seed
from tidefeed.core.settings import Settings
from tidefeed.core.store import NEVER
from tidefeed.core.times import DAY
from tidefeed.core.topics import clock_sources
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import Tally, decode_block
from tidefeed.features.identities import Identities, decode_profile
from tidefeed.features.join import UNPLACED, Join, Served, Sighting, precedence
from tidefeed.features.past import View
from tidefeed.features.profile import Page, Profile
from tidefeed.features.snapshot import MAX_TAUGHT
from tidefeed.features.state import PROFILE_PREFIX, Blob, State, join_key, profile_key
from tidefeed.features.transitions import REPEATS_S, Assembler

MAX_OPEN_LISTS = 1000  # for one user in one click window
MAX_CLICKS = 1000  # on one list


class Timeline:
    def __init__(
        self, settings: Settings, catalogue: Callable[[], Catalogue], views: Mapping[str, View]
    ) -> None:
        self._settings = settings.learning
        self._positive = [kind for kind, reward in settings.learning.rewards.items() if reward > 0]
        self._sources = clock_sources(settings.kafka.partitions)
        self.progress = Progress()
        self.state = State()
        self.tally = Tally()
        self.assembler = Assembler(settings, self.state, catalogue, views)
        self.identities = Identities(self.state, settings.learning.activeness)
        self._keeps_pages = any(view.pages for view in views.values())

    def apply(self, pack: Pack) -> None:
        for entry in pack.entries:
            self._apply(entry)
        self.state.settle()
        if pack.marks:
            marks = self.progress.marks
            marks.update((source, max(at, marks.get(source, 0))) for source, at in pack.marks.items())
            self.advance(min(marks.get(source, 0) for source in self._sources))

    def advance(self, clock: float) -> None:
        """Everything that arrived before `clock` has been applied."""
        if clock <= self.progress.clock:
            return
        self.progress.clock = clock
        self.assembler.arms.drop_ended(self.progress)
        for key, value in self.state.due(clock):
            if isinstance(value, Join):
                self.assembler.wake(value, self.progress)
                continue
            self.state.put(key, None)
            if isinstance(value, Profile):
                self.state.put(join_key(key.removeprefix(PROFILE_PREFIX), "", "user"), None)

    def _apply(self, entry: Entry) -> None:
        user, at, event = entry.user, entry.at, entry.event
        if isinstance(event, Refusal):
            if event.offset > self.progress.refused.get(event.source, -1):
                self.progress.refused[event.source] = event.offset
                self.progress.totals.dead_letters += 1
            return
        if isinstance(event, Seed):
            if event.counts:
                self.tally.adopt(decode_block(event.counts))
            elif self.state.get(profile_key(user)) is None:  # a forgotten user has one too
                self._save(user, decode_profile(event.profile), max(at, self.progress.clock))
            return
        if at + REPEATS_S <= self.progress.clock:
            return  # only an input that is being read again can lie so far behind the clock
        profile: Profile = (user and self.state.get(profile_key(user))) or Profile()
        if isinstance(event, User):
            return self._save(
                user, self.identities.on_user(user, profile, event, at, self.assembler.outbox), at
            )
        if profile.forgotten or event.ts <= profile.erased_until:
            return
        if isinstance(event, Bequest):
            return self._save(user, self.identities.on_bequest(user, profile, event, at), at)
        if isinstance(event, Inheritance):
            if self._first_time(user, f"merge:{event.ts}:{event.source}", at):
                self._save(user, self.identities.on_inheritance(profile, event, at), at)
            return
        if isinstance(event, Return):
            new = self._first_time(user, f"return:{event.ts}", at)
            self.progress.totals.returns += new
        elif event.request_id is None:
            assert isinstance(event, Click)
            new = self._on_lone_click(user, profile, event, at)
        else:
            join = self._join(user, profile, event.request_id, event.ts, at)
            if isinstance(event, Decision):
                new = self._on_decision(join, profile, event, at)
            elif isinstance(event, Impression):
                new = self._on_impression(join, profile, event, at)
            else:
                new = self._on_click(join, profile, event, at)
            if new and self._keeps_pages:
                self._note_page(join, profile)
        if new and user:
            profile.visits.touch(event.ts, self._settings.activeness)
            self._save(user, profile, at)

    def _save(self, user: str, profile: Profile, at: float) -> None:
        # Rounded to a day, so that it does not depend on which of a day's events came last.
        due = (at // DAY + 1 + self._settings.idle_days) * DAY
        self.state.put(profile_key(user), profile, NEVER if profile.forgotten else due)

    def _join(self, user: str, profile: Profile, request_id: str, ts: float, at: float) -> Join:
        join: Join | None = self.state.get(join_key(user, request_id))
        if join is None:
            join = Join(user, request_id, ts, at, at, ignored=self._over_limit(profile, at))
            self.progress.totals.over_limit += join.ignored
        join.ts, join.at, join.last_at = min(join.ts, ts), min(join.at, at), max(join.last_at, at)
        return join

    def _note_page(self, join: Join, profile: Profile) -> None:
        surface, kept = join.surface or DEFAULT_SURFACE, self.assembler.lessons.view(join).pages
        pages = [page for page in profile.pages if page.request_id != join.request_id]
        if kept and join.shown:
            items, slots, _ = join.layout(NEVER)
            seen, reactions = [join.shown[item][0] for item in items], []
            for index, (item, kinds) in enumerate(zip(items, join.kinds(items, NEVER), strict=True)):
                times = {kind: join.clicks[item, kind][0] for kind in kinds}
                for ts in set(times.values()):
                    so_far = [kind for kind in kinds if times[kind] <= ts]
                    reactions.append((ts, index, join.rewards([item], [so_far], self._settings)[0]))
            page = Page(min(seen), join.request_id, surface, items, slots, seen, sorted(reactions))
            pages = sorted([*pages, page])
            own = [page for page in pages if page.surface == surface]
            for page in sorted(own, key=lambda page: page.touched)[:-kept]:
                pages.remove(page)
        profile.pages = pages

    def _first_time(self, user: str, identity: str, at: float) -> bool:
        key = join_key(user, identity, "seen")
        new = self.state.get(key) is None
        if new:
            self.state.put(key, Blob(), at + REPEATS_S)
        return new

    def _on_decision(self, join: Join, profile: Profile, decision: Decision, at: float) -> bool:
        served = join.served
        items, propensities = decision.items[:MAX_TAUGHT], decision.propensities[:MAX_TAUGHT]
        if served:
            differs = (served.items, served.propensities) != (items, propensities)
            if not differs or join.foreign or not join.held_until:
                return False
            join.foreign = True
        else:
            self.progress.totals.requests += 1
            join.surface, join.context = decision.surface, decision.context
            join.served = Served(items, propensities, decision.credits[:MAX_TAUGHT], decision.duel, False)
            if decision.ad:
                self._on_ad(join, profile, decision, at)
            if self.assembler.teaches(join, at):
                if decision.snapshot:
                    join.served.snapped, join.built = True, []
                    self.assembler.hold_snapshot(join, decision.snapshot)
                elif not join.earlier:
                    self.assembler.hold_profile(join, profile)
        if join.revisions and self.assembler.teaches(join, at):
            join.closes = join.closes or at
        self.assembler.save(join)
        return not served

    def _on_ad(self, join: Join, profile: Profile, decision: Decision, at: float) -> None:
        assert decision.ad
        assert join.served
        slot, snapshot = decision.ad.slot, decision.ad.snapshot
        join.ad = None if slot is None else decision.items[slot]
        profile.offers.add(decision.ts, [join.ad or ""])
        if join.ad:
            profile.ads.add(decision.ts, [join.ad])
        if snapshot and self.assembler.teaches(join, at):
            join.served.ad = replace(decision.ad, snapshot=b"")
            self.assembler.hold_snapshot(join, snapshot, "ad")

    def _on_impression(self, join: Join, profile: Profile, impression: Impression, at: float) -> bool:
        items, ts = impression.items, impression.ts
        positions = impression.positions or [-1] * len(items)
        # In reverse, so that an item listed twice keeps its first place.
        sightings = {items[order]: (ts, order, positions[order], at) for order in reversed(range(len(items)))}
        join.foreign |= impression.ranker != OWN_RANKER
        if not join.served:
            join.surface, join.context = (
                join.surface or impression.surface,
                join.context or impression.context,
            )
        new = self._show(join, profile, sightings, ts, at)
        self.assembler.save(join)
        return new

    def _show(
        self, join: Join, profile: Profile, sightings: dict[str, Sighting], ts: float, at: float
    ) -> bool:
        shown = join.shown
        new = [item for item in sightings if item not in shown][: MAX_ITEMS - len(shown)]
        moved = [
            item
            for item, sighting in sightings.items()
            if item in shown and precedence(sighting) < precedence(shown[item])
        ]
        if not new and not moved:
            return False
        if self.assembler.teaches(join, at):
            self.assembler.open(join, at, self.progress)
            if not join.earlier and not {*join.snapped_items(), join.ad}.issuperset(new):
                self.assembler.hold_profile(join, profile)
        join.opened = join.opened or at
        self.progress.totals.shown += len(new)
        for item in moved:
            sightings[item] = *sightings[item][:3], min(at, shown[item][3])
            profile.shown.remove(shown[item][0], item)
            if not join.ignored:
                self.tally.add([item], shown[item][0], at, shown=-1)
        new += moved
        shown.update((item, sightings[item]) for item in new)
        profile.shown.add(ts, new)
        profile.as_of = max(profile.as_of, at)
        if not join.ignored:
            self.tally.add(new, ts, at, shown=1)
        return True

    def _over_limit(self, profile: Profile, at: float) -> bool:
        """A crawler's lists must not fill the joins, the counters or the replay."""
        window = int(at // self._settings.click_window_s)
        profile.burst = max((window, 1), (profile.burst[0], profile.burst[1] + (window == profile.burst[0])))
        return profile.burst[1] > MAX_OPEN_LISTS

    def _on_click(self, join: Join, profile: Profile, click: Click, at: float) -> bool:
        item, known = click.item_id, join.clicks.get((click.item_id, click.kind))
        dwell, value = (-1.0 if given is None else given for given in (click.dwell_ms, click.value))
        reaction = click.ts, at, dwell, value
        if known:
            reaction = min(click.ts, known[0]), min(at, known[1]), max(dwell, known[2]), max(value, known[3])
            if (reaction[0], *reaction[2:]) == (known[0], *known[2:]):
                return False
        elif len(join.clicks) >= MAX_CLICKS:
            return False
        self._show(join, profile, {item: (click.ts, UNPLACED, -1, at)}, click.ts, at)
        if item not in join.shown:
            return False  # the list is full
        if click.kind in self._positive:
            self._count_positive(join, profile, item, click.ts, at)
        self.progress.totals.clicks += not known
        profile.as_of = max(profile.as_of, at)
        join.clicks[item, click.kind] = reaction
        if self.assembler.teaches(join, at):
            join.closes = join.closes or at
        self.assembler.save(join)
        return True

    def _count_positive(self, join: Join, profile: Profile, item: str, ts: float, at: float) -> None:
        """Once for an item in a list, at its earliest, or a click and a like would give a rate above 1."""
        earlier = [join.clicks[item, kind][0] for kind in self._positive if (item, kind) in join.clicks]
        if earlier and min(earlier) <= ts:
            return
        if earlier:
            profile.clicks.remove(min(earlier), item)
        profile.clicks.add(ts, [item])
        if not join.ignored:
            self.tally.add([item], ts, at, clicked=1)
            if earlier:
                self.tally.add([item], min(earlier), at, clicked=-1)

    def _on_lone_click(self, user: str, profile: Profile, click: Click, at: float) -> bool:
        if not self._first_time(user, repr((click.ts, click.item_id, click.kind)), at):
            return False
        self.progress.totals.clicks += 1
        profile.as_of = max(profile.as_of, at)
        if click.kind in self._positive:
            profile.clicks.add(click.ts, [click.item_id])
        return True
