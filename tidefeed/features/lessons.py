"""Reads a join as transitions: one for its list, and one for its ad model if it has one."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from tidefeed.core.codec import Decoder
from tidefeed.core.events import DEFAULT_SURFACE
from tidefeed.core.records import Step, Transition
from tidefeed.core.settings import LearningSettings, ads_name
from tidefeed.features.activeness import Visits
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.competitors import competitor
from tidefeed.features.join import Join
from tidefeed.features.past import PLAIN, View
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import observe
from tidefeed.features.state import Blob, State, join_key, profile_key

_REACH = 4  # lists to either side in which a competitor is looked for
_decode_profile = Decoder[Profile](Profile)


class Lessons:
    def __init__(
        self,
        settings: LearningSettings,
        state: State,
        catalogue: Callable[[], Catalogue],
        views: Mapping[str, View],
    ) -> None:
        self._settings, self._state, self._catalogue, self._views = settings, state, catalogue, views
        self.revisable_s = settings.click_window_s + settings.revise_s

    def view(self, join: Join) -> View:
        return self._views.get(join.surface or DEFAULT_SURFACE, PLAIN)

    def neighbour(self, join: Join, request_id: str | None) -> Join | None:
        return self._state.get(join_key(join.user, request_id)) if request_id else None

    def read(self, join: Join, after: Join | None, visits: Visits | None) -> list[Transition]:
        """`after` is the next list, if its inputs are still held. Either may get a snapshot built for it.

        `visits` are the user's, once the list is old enough to show activeness.
        """
        view, served, lessons = self.view(join), join.served, []
        has_ad = bool(served and served.ad and served.ad.snapshot is not None and not join.foreign)
        stayed, left = self._ending(join, after) if view.episodic or has_ad else (False, None)
        items, slots, served_slots = self._organic(join)
        kinds = join.kinds(items, self._until(join))
        step = self._step(join, items)
        propensities: list[float | None] = [None] * len(items)
        credits: list[float | None] = [None] * len(items)
        if served and not join.built:
            propensities = [None if slot is None else served.propensities[slot] for slot in served_slots]
            if served.credits:
                credits = [None if slot is None else served.credits[slot] for slot in served_slots]
        lesson = Transition(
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
            join.rewards(items, kinds, self._settings),
            propensities,
            credits,
            served.duel if served else 0,
        )
        if has_ad:
            lessons.append(self._ad_lesson(join, lesson, after if stayed else None, left))
        if not items:  # only the ad was seen
            return lessons
        if after and (stayed or not view.episodic) and (next_items := self._organic(after)[0]):
            lesson.next = self._step(after, next_items)
        lesson.left = left if view.episodic else None
        if visits is not None:
            rule = self._settings.activeness
            until = join.ts + rule.horizon_s
            lesson.activeness, lesson.returns = visits.activeness(until, rule), visits.count(join.ts, until)
        if view.competitors:
            lesson.competitors = self._competitors(join)
        return [lesson, *lessons]

    def _until(self, join: Join) -> float:
        return (join.opened or 0) + self.revisable_s

    def _organic(self, join: Join) -> tuple[list[str], list[int], list[int | None]]:
        layout = items, slots, served_slots = join.layout(self._until(join))
        ads = {join.ad or ""}
        if None in served_slots:  # another ranker's list, or a second answer, has ads that we did not place
            catalogue = self._catalogue()
            rows = catalogue.rows(items).tolist()
            ads.update(item for item, row in zip(items, rows, strict=True) if row in catalogue.ad_rows)
        for ad in ads.intersection(items):
            index = items.index(ad)
            del items[index], slots[index], served_slots[index]
        return layout

    def _profile(self, join: Join) -> Profile:
        return self._state.get(profile_key(join.user)) or Profile()

    def _ending(self, join: Join, after: Join | None) -> tuple[bool, bool | None]:
        """Whether `after` is in the same visit, and once it is known, whether the visit ended here."""
        profile = self._profile(join)
        stayed = after is not None and profile.visits.began(after.ts, self._settings.activeness) <= join.ts
        unknown = not join.matured or (not stayed and join.ts <= profile.merged_at)
        return stayed, None if unknown else not stayed

    def _step(self, join: Join, items: list[str]) -> Step:
        key = join_key(join.user, join.request_id, "snapshot")
        index = {item: i for i, item in enumerate(join.snapped_items())}
        if all(item in index for item in items):
            return Step(self._state.get(key).data if items else b"", [index[item] for item in items])
        earlier = self._state.get(join_key(join.user, join.request_id, "earlier"))
        profile = _decode_profile(earlier.data) if earlier else Profile()
        catalogue, rule, surface = (
            self._catalogue(),
            self._settings.activeness,
            join.surface or DEFAULT_SURFACE,
        )
        rows = catalogue.rows(items)
        packed = observe(
            catalogue, rule, profile, join.context, rows, join.ts, join.at, self.view(join), surface
        ).pack()
        join.built = items
        self._state.put(key, Blob(packed))
        return Step(packed, list(range(len(items))))

    def _ad_step(self, join: Join | None) -> Step | None:
        ad = join and join.served and join.served.ad
        if not join or not ad or ad.snapshot is None:
            return None
        held: Blob = self._state.get(join_key(join.user, join.request_id, "ad"))
        return Step(held.data, [] if ad.pick is None else [ad.pick])

    def _ad_lesson(self, join: Join, lesson: Transition, after: Join | None, left: bool | None) -> Transition:
        assert join.served
        assert join.served.ad
        ad, items = join.served.ad, [join.ad] if join.ad else []
        kinds = join.kinds(items, self._until(join))
        return replace(
            lesson,
            surface=ads_name(lesson.surface),
            step=self._ad_step(join),
            items=items,
            slots=[ad.slot] * len(items),
            kinds=kinds,
            rewards=[join.income(each, ad.value) for each in kinds],
            propensities=[ad.propensity] * len(items),
            credits=[None] * len(items),
            duel=0,
            next=self._ad_step(after),
            left=left,
        )

    def _competitors(self, join: Join) -> list[tuple[bytes, float] | None]:
        visits, rule, episode = self._profile(join).visits, self._settings.activeness, [join]
        began = visits.began(join.ts, rule)
        for _ in range(_REACH):
            for end, link in ((0, episode[0].previous), (-1, episode[-1].next)):
                if (other := self.neighbour(join, link)) and visits.began(other.ts, rule) == began:
                    episode.insert(len(episode) if end else 0, other)
        items: list[str] = []
        rewards: list[float] = []
        for each in episode:
            shown = self._organic(each)[0]
            if each is join:
                own = range(len(items), len(items) + len(shown))
            items += shown
            rewards += each.rewards(shown, each.kinds(shown, self._until(each)), self._settings)
        catalogue = self._catalogue()
        rows = catalogue.rows(items)
        categories = catalogue.categories[rows].tolist()
        found = (competitor(index, categories, rewards) for index in own)
        return [None if index is None else (catalogue.cards[rows[index]], rewards[index]) for index in found]
