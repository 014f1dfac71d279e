"""Ads as an application sees them, whichever rule or model places them."""

from collections import Counter
from itertools import permutations

import pytest

from tests.support.offline import SHELF, T0, new_loop, stock, visit
from tidefeed.core.events import Ad, Click, Impression, Item, Pin, Request, User
from tidefeed.core.records import Entry, Pack
from tidefeed.core.times import DAY
from tidefeed.features.snapshot import unpack_snapshot

VALUES = {"cheap": 0.1, "fair": 0.3, "rich": 7.0}
MATURED = 3600


def feed(ads="best_paying", more=0, **settings):
    loop = new_loop(**{"model": "trending", "ads": ads, "ad_load": 1, "ad_frequency": 50} | settings)
    stock(loop)
    for ad, value in (VALUES | {f"ad{n}": 1.0 for n in range(more)}).items():
        loop.send(Item(ad, category="art", ad=Ad(value), ts=T0 - 100))
    return loop


def ask(loop, request_id="r", user="u", ts=T0, **fields):
    return loop.send(Request(str(request_id), user, ts=ts, **{"k": 4, "candidates": SHELF} | fields))


def ad_in(answer):
    (placed,) = [(item.item_id, slot) for slot, item in enumerate(answer.items) if item.ad] or [(None, None)]
    return placed


def lessons_of(loop, until=T0 + MATURED):
    """The last revision of each, by surface and request."""
    return {(lesson.surface, lesson.request_id): lesson for lesson in loop.advance(until)}


@pytest.mark.parametrize("candidates", [None, [*VALUES, *SHELF]])
def test_an_ad_is_always_marked_and_never_organic(candidates):
    loop = feed("random")
    for n in range(20):
        items = ask(loop, n, f"u{n}", k=30, candidates=candidates).items
        assert [item.item_id in VALUES for item in items] == [item.ad for item in items]
        assert (sum(item.ad for item in items), len(items)) == (1, len(SHELF) + 1)


def test_a_surface_without_ads_never_shows_one():
    answer = ask(feed(None), candidates=[*VALUES, "art0"], pinned=[Pin("rich", 0)], ads=["rich"])
    assert [(item.item_id, item.ad) for item in answer.items] == [("art0", False)]


def test_the_best_paying_ad_goes_into_its_slot_or_at_the_end_of_a_short_list():
    loop = feed(ad_options={"slot": 3})
    assert ad_in(ask(loop, 1)) == ("rich", 3)
    assert ad_in(ask(loop, 2, k=1)) == ("rich", 1)
    assert ask(loop, 3, k=0).items == []


def test_a_request_names_its_own_ads():
    loop = feed()
    assert ad_in(ask(loop, 1, ads=["cheap", "fair"]))[0] == "fair"
    assert ad_in(ask(loop, 2, ads=[]))[0] is None
    assert ad_in(ask(loop, 3, ads=["never published"]))[0] == "never published"
    promoted = ask(loop, 4, k=30, ads=["art0"])
    assert [item.ad for item in promoted.items if item.item_id == "art0"] == [True]


@pytest.mark.parametrize("ads", [None, list(VALUES)])
def test_ads_obey_exclude_categories_hiding_and_expiry(ads):
    loop = feed()
    assert ad_in(ask(loop, 1, ads=ads, exclude=["rich"]))[0] == "fair"
    assert ad_in(ask(loop, 2, ads=ads, categories=["sport"]))[0] is None
    assert ad_in(ask(loop, 3, ads=ads, categories=["art"]))[0] == "rich"
    loop.send(Item("rich", ad=Ad(7), hidden=True, ts=T0))
    loop.send(Item("fair", ad=Ad(0.3), expires_at=T0 + 10, ts=T0))
    assert ad_in(ask(loop, 4, ads=ads, ts=T0 + 9))[0] == "fair"
    assert ad_in(ask(loop, 5, ads=ads, ts=T0 + 10))[0] == "cheap"


def test_the_one_live_ad_of_a_large_catalogue_is_found():
    loop = feed(more=300)
    assert ad_in(ask(loop, exclude=["cheap", "rich", *(f"ad{n}" for n in range(300))]))[0] == "fair"


def test_an_ad_never_moves_a_pin_and_its_propensity_is_true():
    loop, slots = feed("random"), Counter()
    for n in range(60):
        answer = ask(loop, n, f"u{n}", pinned=[Pin("food0", 0), Pin("food1", 2)])
        assert [answer.items[slot].item_id for slot in (0, 2)] == ["food0", "food1"]
        slots[slot := ad_in(answer)[1]] += 1
        assert answer.items[slot].propensity == pytest.approx(1 / 6)
    assert slots.keys() == {3, 4}


@pytest.mark.parametrize("pace", [1, 0, -1])
@pytest.mark.parametrize("heard", [True, False])
@pytest.mark.parametrize(("load", "span", "most"), [(0.3, 10, 3), (0.05, 20, 1), (0, 60, 0)])
def test_the_load_holds_with_no_impression_at_any_times(load, span, most, heard, pace):
    loop = feed(ad_load=load)
    requests = [Request(f"r{n}", "u", k=2, candidates=SHELF, ts=T0 + pace * n) for n in range(60)]
    answers = [loop.send(each) if heard else loop.ranker.answer(each, each.ts)[0] for each in requests]
    has_ad = [ad_in(answer)[0] is not None for answer in answers]
    assert max(sum(has_ad[start : start + span]) for start in range(60)) == most


@pytest.mark.parametrize("kind", ["new", "anonymous", "forgotten"])
def test_the_load_holds_over_readers_with_no_history(kind):
    loop = feed(ad_load=0.25)
    loop.send(User("gone", forget=True, ts=T0 - 1))
    users = [{"new": f"u{n}", "anonymous": None, "forgotten": "gone"}[kind] for n in range(400)]
    assert 75 < sum(ad_in(ask(loop, n, user))[0] is not None for n, user in enumerate(users)) < 125


@pytest.mark.parametrize("heard", [True, False])
def test_a_user_gets_one_ad_only_so_often_in_a_day(heard):
    loop = feed(ad_frequency=2)
    times = [T0 + n for n in range(130)] + [T0 + DAY + 200]
    requests = [Request(f"r{n}", "u", k=2, candidates=SHELF, ts=ts) for n, ts in enumerate(times)]
    ads = [ad_in(loop.send(each) if heard else loop.ranker.answer(each, each.ts)[0])[0] for each in requests]
    assert ads == ["rich", "rich", "fair", "fair", "cheap", "cheap", *[None] * 124, "rich"]


def test_the_caps_survive_the_loss_of_a_scorer_s_memory():
    loop = feed(ad_frequency=1)
    assert ad_in(ask(loop, 1))[0] == "rich"
    loop.ranker.forget("u")
    assert ad_in(ask(loop, 2, ts=T0 + 1))[0] == "fair"


def test_a_late_answer_and_a_failing_model_give_the_list_without_an_ad():
    loop = feed()
    late = loop.ranker.answer(Request("r", "u", k=4, candidates=SHELF, ts=T0), T0, "late")[0]
    loop.ranker.install("default+ads", object(), 1)
    for answer in (late, ask(loop)):
        assert [item.ad for item in answer.items] == [False] * 4


def test_the_ad_and_the_list_each_teach_their_own_model():
    loop = feed()
    answer = visit(loop, "r", "u", T0, clicks=lambda item: True, ads=["fair", "cheap"])
    lessons = lessons_of(loop)
    organic, ad = lessons["default", "r"], lessons["default+ads", "r"]
    assert organic.items == [item.item_id for item in answer.items if not item.ad]
    assert (organic.slots, organic.rewards) == ([0, 1, 3, 4], [1] * 4)
    assert None not in organic.propensities
    rows = loop.catalogue.rows(organic.items)
    picked = unpack_snapshot(organic.step.snapshot).item_tokens[organic.step.picks]
    assert picked.tolist() == loop.catalogue.tokens[rows].tolist()
    assert (ad.items, ad.slots, ad.rewards, ad.step.picks) == (["fair"], [2], [0.3], [4])
    assert unpack_snapshot(ad.step.snapshot).listed == 4


def test_an_ad_that_another_ranker_showed_does_not_teach_the_list_model():
    loop = feed()
    loop.send(Impression("r", ["art0", "rich", "art1"], "u", ranker="theirs", ts=T0))
    loop.send(Click("rich", "r", "u", ts=T0 + 1))
    (lesson,) = lessons_of(loop).values()
    assert (lesson.items, lesson.slots, lesson.rewards) == (["art0", "art1"], [0, 2], [0, 0])


def test_a_request_answered_twice_teaches_neither_of_its_ads():
    loop = feed(ad_frequency=1)
    ask(loop)
    assert ad_in(visit(loop, "r", "u", T0))[0] == "fair"
    (lesson,) = lessons_of(loop).values()
    assert len(lesson.items) == 4
    assert not VALUES.keys() & set(lesson.items)


@pytest.mark.parametrize(
    ("clicks", "income"),
    [
        ([], 0),
        ([{}, {}], 7),
        ([{"value": 2.5}], 2.5),
        ([{"value": 0}], 0),
        ([{}, {"kind": "purchase", "value": 40}], 47),
        ([{"kind": "dislike"}], 0),
    ],
)
def test_income_is_the_ad_s_value_unless_a_click_has_its_own(clicks, income):
    loop = feed()
    visit(loop, "r", "u", T0)
    for fields in clicks:
        loop.send(Click("rich", "r", "u", ts=T0 + 5, **fields))
    assert lessons_of(loop)["default+ads", "r"].rewards == [income]


def test_staying_and_leaving_come_from_the_stream():
    loop = feed()
    visit(loop, "first", "u", T0)
    visit(loop, "nobody's", None, T0)
    early = lessons_of(loop, T0 + 400)["default+ads", "first"]
    assert (early.left, early.next) == (None, None)
    visit(loop, "last", "u", T0 + 500, ads=[])
    lessons = lessons_of(loop, T0 + 2900)
    visit(loop, "another visit", "u", T0 + 3000)
    lessons |= lessons_of(loop, T0 + DAY)
    first, last = lessons["default+ads", "first"], lessons["default+ads", "last"]
    assert (first.left, first.next) == (False, last.step)
    assert (last.left, last.next, last.items, last.rewards) == (True, None, [], [])
    assert ("default+ads", "nobody's") not in lessons


def test_an_anonymous_reader_teaches_income_and_a_forgotten_one_nothing():
    loop = feed()
    loop.send(User("gone", forget=True, ts=T0 - 1))
    for user in (None, "gone"):
        assert ad_in(visit(loop, f"by {user}", user, T0, clicks=lambda item: item == "rich"))[0] == "rich"
    lessons = [each for each in loop.advance(T0 + DAY) if getattr(each, "surface", "") == "default+ads"]
    assert [(each.request_id, each.rewards, each.left) for each in lessons] == [("by None", [7], None)]


def test_repeats_and_the_order_of_events_change_nothing():
    answer, decision = feed().ranker.answer(Request("r", "u", k=3, candidates=SHELF, ts=T0), T0)
    shown = [item.item_id for item in answer.items]
    events = [decision, Impression("r", shown, "u", ts=T0 + 1), Click("rich", "r", "u", ts=T0 + 2, value=3)]
    found = []
    for order in permutations(events):
        loop = feed()
        loop.timeline.apply(Pack([Entry(T0 + 3, "u", event) for event in order * 2]))
        found.append((lessons_of(loop), loop.ranker._profiles("u").ads.items))
    assert all(each == found[0] for each in found)
    assert (found[0][0]["default+ads", "r"].rewards, found[0][1]) == ([3], ["rich"])


def test_an_ad_that_was_not_scrolled_to_earned_nothing_and_one_seen_alone_still_teaches():
    loop = feed()
    loop.send(Impression("top", [ask(loop, "top", "u").items[0].item_id], "u", ts=T0 + 1))
    ask(loop, "alone", "v")
    loop.send(Click("rich", "alone", "v", ts=T0 + 1))
    rewards = {key: lesson.rewards for key, lesson in lessons_of(loop).items()}
    assert rewards == {("default", "top"): [0], ("default+ads", "top"): [0], ("default+ads", "alone"): [7]}
