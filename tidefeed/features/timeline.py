"""Applies one partition's timeline: each event counts once, in profiles, counters, totals and joins."""

from collections.abc import Callable

from tidefeed.core.codec import Decoder, encode
from tidefeed.core.events import MAX_ITEMS, OWN_RANKER, Click, Impression, Return, User
from tidefeed.core.records import Decision, Entry, Erasure, Pack, Progress, Refusal
from tidefeed.core.settings import Settings
from tidefeed.core.store import NEVER
from tidefeed.core.times import DAY
from tidefeed.core.topics import clock_sources
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import Tally
from tidefeed.features.join import UNPLACED, Join, Served, Sighting
from tidefeed.features.profile import TRAIL_LENGTH, Profile
from tidefeed.features.snapshot import MAX_TAUGHT
from tidefeed.features.state import PROFILE_PREFIX, Blob, State, profile_key, user_prefix
from tidefeed.features.tokens import feature_tokens
from tidefeed.features.transitions import REPEATS_S, Assembler, join_key

MAX_OPEN_LISTS = 1000  # for one user in one click window
MAX_CLICKS = 1000  # on one list
_JUST_BEFORE = 0.0005  # times are whole milliseconds
decode_user = Decoder[User](User)


class Timeline:
    def __init__(self, settings: Settings, catalogue: Callable[[], Catalogue]) -> None:
        self._settings = settings.learning
        self._sources = clock_sources(settings.kafka.partitions)
        self.progress = Progress()
        self.state = State()
        self.tally = Tally()
        self.assembler = Assembler(settings.learning, self.state, catalogue)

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
        for key in self.state.due(clock):
            value = self.state.get(key)
            if isinstance(value, Join):
                self.assembler.wake(value)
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
        if at + REPEATS_S <= self.progress.clock:
            return  # only an input that is being read again can lie so far behind the clock
        profile: Profile = (user and self.state.get(profile_key(user))) or Profile()
        if isinstance(event, User):
            return self._on_user(user, profile, event, at)
        if profile.forgotten or event.ts <= profile.erased_until:
            return
        if isinstance(event, Decision):
            new = self._on_decision(
                self._join(user, profile, event.request_id, event.ts, at), profile, event, at
            )
        elif isinstance(event, Impression):
            new = self._on_impression(
                self._join(user, profile, event.request_id, event.ts, at), profile, event, at
            )
        elif isinstance(event, Return):
            new = self._first_time(user, f"return:{event.ts}", at)
            self.progress.totals.returns += new
        elif event.request_id is None:
            new = self._on_lone_click(user, profile, event, at)
        else:
            new = self._on_click(
                self._join(user, profile, event.request_id, event.ts, at), profile, event, at
            )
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

    def _on_impression(self, join: Join, profile: Profile, impression: Impression, at: float) -> bool:
        positions = impression.positions or [-1] * len(impression.items)
        sightings = {  # reversed, so that an item listed twice keeps its first place
            item: (impression.ts, order, positions[order], at)
            for order, item in reversed(list(enumerate(impression.items)))
        }
        join.foreign |= impression.ranker != OWN_RANKER
        if not join.served:
            join.surface, join.context = (
                join.surface or impression.surface,
                join.context or impression.context,
            )
        new = self._show(join, profile, sightings, impression.ts, at)
        self.assembler.save(join)
        return new

    def _show(
        self, join: Join, profile: Profile, sightings: dict[str, Sighting], ts: float, at: float
    ) -> bool:
        shown = join.shown
        new = [item for item in sightings if item not in shown][: MAX_ITEMS - len(shown)]
        moved = [
            item for item, sighting in sightings.items() if item in shown and sighting[:3] < shown[item][:3]
        ]
        if not new and not moved:
            return False
        if self.assembler.teaches(join, at):
            self.assembler.open(join, at)
            if not join.earlier and not set(join.snapped_items()).issuperset(new):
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
        if known[0] <= click.ts if known else len(join.clicks) >= MAX_CLICKS:
            return False
        self._show(join, profile, {item: (click.ts, UNPLACED, -1, at)}, click.ts, at)
        if item not in join.shown:
            return False  # the list is full
        if self._settings.rewards.get(click.kind, 0) > 0:
            if known:
                profile.clicks.remove(known[0], item)
            profile.clicks.add(click.ts, [item])
            if not join.ignored:
                self.tally.add([item], click.ts, at, clicked=1)
                if known:
                    self.tally.add([item], known[0], at, clicked=-1)
        self.progress.totals.clicks += not known
        profile.as_of = max(profile.as_of, at)
        join.clicks[item, click.kind] = click.ts, min(at, known[1] if known else at)
        if self.assembler.teaches(join, at):
            join.closes = join.closes or at
        self.assembler.save(join)
        return True

    def _on_lone_click(self, user: str, profile: Profile, click: Click, at: float) -> bool:
        if not self._first_time(user, repr((click.ts, click.item_id, click.kind)), at):
            return False
        self.progress.totals.clicks += 1
        profile.as_of = max(profile.as_of, at)
        if self._settings.rewards.get(click.kind, 0) > 0:
            profile.clicks.add(click.ts, [click.item_id])
        return True

    def _on_user(self, user: str, profile: Profile, record: User, at: float) -> None:
        latest = (record.ts, bool(record.forget)) > (profile.forget_ts, profile.forgotten)
        if record.forget is not None and latest:
            if profile.forgotten:  # nothing from the time in between may come back either
                profile.erased_until = record.ts - _JUST_BEFORE
            profile.forgotten, profile.forget_ts = record.forget, record.ts
        if record.forget and record.ts > profile.erased_until:
            for key in self.state.keys(user_prefix(user)):
                self.state.put(key, None)
            self.assembler.outbox.append(encode(Erasure(user)))
            until = profile.forget_ts - (0 if profile.forgotten else _JUST_BEFORE)
            profile = Profile(forgotten=profile.forgotten, forget_ts=profile.forget_ts, erased_until=until)
        elif not profile.forgotten and record.ts > profile.erased_until:
            record.history = record.history[-TRAIL_LENGTH:]
            key, packed = join_key(user, "", "user"), encode(record)
            held: Blob | None = self.state.get(key)
            if held is None or (record.ts, packed) > (decode_user(held.data).ts, held.data):
                self.state.put(key, Blob(packed))
                profile.described_at = at
                profile.traits, profile.history = feature_tokens("user", record.features), record.history
        self._save(user, profile, at)
