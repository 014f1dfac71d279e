import msgspec
import numpy as np
import pytest

from tests.support.partition import ABC, T0, Partition
from tidefeed.core.events import Click, Request, Return, User
from tidefeed.core.records import Erasure, Pack, Refusal, Transition, decode_lesson
from tidefeed.core.times import DAY, HOUR
from tidefeed.core.topics import clock_sources
from tidefeed.features.snapshot import unpack_snapshot
from tidefeed.features.state import join_key, profile_key
from tidefeed.features.timeline import MAX_OPEN_LISTS


@pytest.fixture
def p():
    return Partition()


def rewards(transition):
    return dict(zip(transition.items, transition.rewards, strict=True))


def test_a_list_closes_after_its_window_with_skips_and_propensities(p):
    served = p.serve()
    p.show(served[:2])
    p.click(served[1])
    assert p.until(300) == []
    (closed,) = p.until(301)
    assert (closed.items, closed.slots, closed.rewards) == (served[:2], [0, 1], [0, 1])
    assert closed.propensities == pytest.approx([1 / 3, 1 / 2])


def test_a_request_with_nothing_shown_teaches_nothing(p):
    p.serve()
    assert p.until(3 * DAY) == []
    assert p.totals.requests == 1


def test_click_before_its_impression_is_still_joined(p):
    served = p.serve()
    p.click(served[2], at=1)
    p.show(served, at=3)
    (closed,) = p.until(400)
    assert (closed.items, closed.rewards, p.totals.shown) == (served, [0, 0, 1], 3)


@pytest.mark.parametrize(("positions", "slots"), [(None, [0, 1, 2]), ([3, 4, 5], [3, 4, 5])])
def test_a_click_that_is_timed_before_its_impression_does_not_move_its_item(p, positions, slots):
    p.click("c", ts=1)
    p.show(ABC, ts=2, ranker="old", positions=positions)
    p.click("b", ts=1.5, at=3)
    (closed,) = p.until(400)
    assert (closed.items, closed.slots, closed.rewards) == (ABC, slots, [0, 1, 1])


def test_a_click_with_no_impression_proves_that_its_item_was_shown(p):
    served = p.serve()
    p.click(served[2])
    (closed,) = p.until(400)
    assert (closed.items, closed.slots, closed.rewards, p.totals.shown) == ([served[2]], [2], [1], 1)


def test_a_click_for_an_unknown_request_or_item_teaches_without_a_propensity(p):
    p.click("z", request_id="never seen")
    p.show(p.serve())
    p.click("unserved")
    orphan, mixed = p.until(400)[:2]
    assert (orphan.items, orphan.propensities) == (["z"], [None])
    assert rewards(mixed) == {"a": 0, "b": 0, "c": 0, "unserved": 1}
    assert set(mixed.propensities) == {None}


def test_a_click_with_no_request_feeds_only_the_profile(p):
    for _ in range(2):
        p.click("pushed", request_id=None)
    assert p.until(DAY) == []
    assert (p.profile().clicks.items, p.totals.clicks, p.totals.shown) == (["pushed"], 1, 0)


def test_two_clicks_a_repeat_and_a_late_one_give_a_second_revision(p):
    served = p.serve()
    for at in (1, 30):
        p.show(served, at=at)
    p.click(served[0], 10)
    p.click(served[1], 70)
    p.click(served[0], 10, at=100)
    (first,) = p.until(400)
    p.click(served[2], 1000)
    (second,) = p.until(1001)
    assert (first.revision, first.rewards, second.revision, second.rewards) == (0, [1, 1, 0], 1, [1, 1, 1])
    assert (p.totals.shown, p.totals.clicks, len(p.profile().clicks.items)) == (3, 3, 3)


def test_a_click_too_late_to_revise_is_still_counted_once(p):
    p.show(p.serve())
    p.until(5 * HOUR)
    for at in (6 * HOUR, 47 * HOUR):
        p.click("a", 6 * HOUR, at=at)
        assert p.until(at + 400) == []
    assert (p.totals.clicks, p.profile().clicks.items) == (1, ["a"])


def test_an_impression_uploaded_hours_late_takes_nothing_from_its_prompt_click():
    p = Partition(long_share=1)
    p.serve()
    p.click("a", 5)
    p.until(2 * HOUR)
    p.show(ABC, 1, at=2 * HOUR)
    p.click("a", 4, at=2 * HOUR)
    (matured,) = p.until(2 * DAY)
    assert (rewards(matured), p.totals.shown, p.totals.clicks) == ({"a": 1}, 3, 1)


def test_a_list_shown_hours_after_its_request_keeps_the_scorers_snapshot(p):
    served = p.serve()
    p.until(9 * HOUR)
    p.show(served, 9 * HOUR)
    assert None not in p.until(10 * HOUR)[0].propensities


def test_a_late_scorer_sees_neither_a_later_user_record_nor_later_counts(p):
    p.put(User("u", {"tier": "gold"}, ["a"], ts=T0 + 5))
    p.click("a", 100, "theirs", user="other")
    p.until(101)
    seen = unpack_snapshot(p.decide().snapshot)
    assert (seen.clicks, seen.tokens, seen.counts.any()) == (0, b"", False)
    queued = p.ranker.answer(Request("queued", candidates=ABC, ts=T0), T0 + 200)[1]
    assert not unpack_snapshot(queued.snapshot).counts.any()


@pytest.mark.parametrize("order", [1, -1])
def test_the_time_between_forget_and_its_undoing_stays_empty_in_either_order(p, order):
    for record in [User("u", forget=True, ts=T0 + 100), User("u", forget=False, ts=T0 + 200)][::order]:
        p.put(record, 300)
    p.click("during", 150, None, at=301)
    p.click("after", 250, None, at=301)
    assert p.profile().clicks.items == ["after"]


def test_repeats_are_harmless_for_two_days_and_then_nothing_is_left(p):
    decision = p.put(p.decide())
    for at in (1, 47 * HOUR):
        p.until(at)
        p.put(decision, at)
        p.show(decision.items, at=at)
        p.click("a", at=at + 1)
        p.put(Return("u", ts=T0), at)
    assert msgspec.structs.astuple(p.totals)[:4] == (1, 3, 1, 1)
    p.until(5 * DAY)
    assert p.timeline.state.keys("") == [join_key("u", "default", "chain"), profile_key("u")]
    p.show(decision.items)  # the input is read again from its start
    assert p.totals.shown == 3
    p.put(User("u", {"a": 1.0}, ts=T0 + 5 * DAY))
    p.until(400 * DAY)
    assert p.timeline.state.keys("") == []


def test_a_dead_letter_that_is_sent_again_counts_once(p):
    for offset in (3, 5, 3, 5):
        p.put(Refusal("clicks[0]", offset), 0)
    assert p.totals.dead_letters == 2


def test_several_impressions_add_up_and_keep_the_served_slots(p):
    served = p.serve()
    p.show(served[2:], ts=200)
    p.show(served[:1], ts=1, at=201)
    assert p.until(400) == []
    (closed,) = p.until(501)
    assert (closed.items, closed.slots) == ([served[0], served[2]], [0, 2])


def test_an_item_shown_in_another_slot_has_no_propensity(p):
    served = p.serve()
    p.show(served, positions=[0, 1, 7])
    (closed,) = p.until(400)
    assert closed.slots == [0, 1, 7]
    assert [value is None for value in closed.propensities] == [False, False, True]


@pytest.mark.parametrize("how", ["another ranker", "reordered", "answered twice"])
def test_a_list_that_was_not_ours_teaches_but_earns_nothing(p, how):
    served = p.serve()
    if how == "answered twice":
        p.put(p.decide(items=["x", *ABC]))
    shown = served[::-1] if how == "reordered" else served
    p.show(shown, ranker="legacy" if how == "another ranker" else "tidefeed")
    (closed,) = p.until(400)
    assert (closed.items, closed.propensities, closed.credits) == (shown, [None] * 3, [None] * 3)
    assert p.totals.requests == 1


def test_a_dislike_outweighs_the_click_before_it_and_a_purchase_beats_it(p):
    p.show(ABC)
    for item, kind in [("a", "click"), ("a", "dislike"), ("b", "click"), ("b", "purchase")]:
        p.click(item, kind=kind)
    assert rewards(p.until(400)[0]) == {"a": -1, "b": 5, "c": 0}


def test_the_next_list_on_the_surface_comes_as_a_revision(p):
    p.show(p.serve())
    p.click("a")
    p.show(["x"], 100, "elsewhere", surface="shop")
    p.show(p.serve("r2", 600)[:2], 601, "r2")
    revised = [t for t in p.until(1000) if t.request_id == "r"]
    assert [t.next is None for t in revised] == [True, False]
    after = unpack_snapshot(revised[1].next.snapshot)
    assert (after.ts, after.clicks, revised[1].next.picks) == (T0 + 600, 1, [0, 1])


def test_the_long_sample_matures_whether_or_not_the_user_came_back():
    p = Partition(long_share=1)
    for user in ("gone", "back"):
        p.show(p.serve(user=user), user=user)
    p.put(Return("back", ts=T0 + 12 * HOUR), user="back")
    assert all(t.activeness is None for t in p.until(DAY))
    matured = p.until(DAY + 1)
    assert {t.user: t.returns for t in matured} == {"gone": 0, "back": 1}
    assert {t.user: t.activeness for t in matured} == pytest.approx(
        {"gone": 0.177294, "back": 0.177294 + 0.32 * np.exp(-1.2e-5 * 12 * HOUR)}, abs=1e-5
    )


@pytest.mark.parametrize(("gap_s", "kept"), [(400, 200), (18, 21)])
def test_the_quota_keeps_every_list_of_a_quiet_feed_and_few_of_a_busy_one(gap_s, kept):
    """At 18 s the lists span an hour, and the hour before it was saved up."""
    p = Partition(long_per_hour=10)
    for n in range(200):
        p.show(ABC, n * gap_s, user=f"u{n}")
    assert sum(t.matured for t in p.until(3 * DAY)) == pytest.approx(kept, abs=1)


def test_the_clock_waits_for_the_slowest_input(p):
    p.show(ABC)
    slow, *others = clock_sources(p.settings.kafka.partitions)
    p.timeline.apply(Pack([], dict.fromkeys(others, T0 + DAY) | {slow: T0 + 5}))
    assert p.timeline.assembler.drain() == []
    p.click("a")
    p.timeline.apply(Pack([], {slow: T0 + 400}))
    assert [decode_lesson(raw).rewards for raw in p.timeline.assembler.drain()] == [[1, 0, 0]]


@pytest.mark.parametrize("scorer", ["absent", "lagging"])
def test_no_feedback_later_than_the_request_reaches_the_inputs(p, scorer):
    p.show(["a"], -5000, "old")
    p.click("a", -4999, "old")
    p.until(-10)
    p.click("z", 4, "a later list, read first")
    p.show(ABC, 1)
    p.click("b", -3, at=2)  # from a device whose clock is behind
    p.click("c", 3, "theirs", user="other")
    p.until(5)
    if scorer == "lagging":
        p.put(p.decide())
    closed = next(t for t in p.until(400) if t.request_id == "r")
    seen = unpack_snapshot(closed.step.snapshot).select(closed.step.picks)
    assert seen.clicks == 1
    assert dict(zip(closed.items, seen.counts[:, 4].round().tolist(), strict=True)) == {
        "a": 1,
        "b": 0,
        "c": 0,
    }
    assert set(closed.propensities) == {None}


def test_an_event_from_1970_disturbs_nothing(p):
    p.click("a", 2)
    p.click("b", -T0, "ancient", at=3)
    assert {t.request_id for t in p.until(400)} == {"r", "ancient"}
    counts = p.catalogue.counters.read(p.catalogue.rows(["a", "b"]), T0 + 400, T0 + 400)
    assert counts[:, 4].round(2).tolist() == [1, 0]


def test_an_anonymous_reader_teaches_and_leaves_no_profile(p):
    p.show(p.serve(user=""), user="")
    p.click("a", user="")
    assert rewards(p.until(400)[0])["a"] == 1
    assert p.timeline.state.keys("p:") == []


def test_the_later_user_record_wins_and_history_is_never_counted(p):
    p.put(User("u", {"tier": "gold"}, ["a", "b"], ts=T0 + 5))
    p.put(User("u", {"tier": "tin"}, ["z"], ts=T0), 9)
    assert p.profile().history == ["a", "b"]
    assert p.until(DAY) == []
    assert (p.totals.clicks, p.profile().clicks.items, p.profile().visits.starts) == (0, [], [])


def test_forgetting_erases_the_user_and_late_events_do_not_bring_them_back(p):
    p.put(User("u", {"tier": "gold"}, ts=T0 - 1))
    p.show(p.serve())
    p.show(ABC, user="u2")
    p.put(User("u", forget=True, ts=T0 + 10))
    p.click("a", 5, at=11)
    p.show(ABC, 20, "while forgotten")
    assert p.decide("also", 21) is None
    assert [(type(t), t.user) for t in p.until(400)] == [(Erasure, "u"), (Transition, "u2")]
    assert p.timeline.state.keys("1:u:") == []

    p.put(User("u", forget=False, ts=T0 + 500))
    p.put(User("u", forget=True, ts=T0 + 10), 501)
    p.put(User("u", {"tier": "gold"}, ts=T0 - 1), 501)
    p.click("a", 5, at=501)
    p.click("b", 30, at=501)
    p.click("c", 502, "new")
    assert (p.profile().clicks.items, p.profile().traits) == (["c"], b"")


def test_a_crawlers_lists_are_counted_but_not_learned_from(p):
    for n in range(MAX_OPEN_LISTS + 50):
        p.show(["a"], 1 + n / 100, f"r{n}")
    assert len({t.request_id for t in p.until(400)}) == MAX_OPEN_LISTS
    assert (p.totals.shown, p.totals.over_limit) == (MAX_OPEN_LISTS + 50, 50)
    p.serve("only asked", 20)
    assert p.timeline.state.keys("1:u:snapshot:only") == []


def test_restored_state_goes_on_as_the_original_would(p):
    p.show(p.serve())
    copy = Partition()
    copy.timeline.state.restore(p.timeline.state.drain())
    for each in (p, copy):
        each.click("b")
    assert p.until(400) == copy.until(400)
    assert p.profile() == copy.profile()


def test_a_short_read_is_discounted_until_a_repeat_raises_its_dwell_time():
    p = Partition(short_read_ms=5000, short_read_share=0.25)
    p.show(ABC)
    for item, dwell in (("a", 900), ("b", None), ("c", 8000)):
        p.put(Click(item, "r", dwell_ms=dwell, ts=T0 + 2))
    assert p.until(400)[-1].rewards == [0.25, 1, 1]
    p.put(Click("a", "r", dwell_ms=60_000, ts=T0 + 2), 500)
    p.put(Click("c", "r", dwell_ms=10, ts=T0 + 2), 500)
    assert p.until(600)[-1].rewards == [1, 1, 1]
    assert (p.totals.clicks, p.profile().clicks.items) == (3, ABC)
