"""The pages in a profile, and what a request may know of them."""

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.partition import ABC, T0, Partition
from tidefeed.core.events import Click, Impression
from tidefeed.features.snapshot import unpack_snapshot


def shop():
    return Partition({"model": "deeppage", "grid": [2, 2], "pages": 2})


def known(snapshot):
    """The number of clicks from before the visit, and [page, slot, reward] for each tile in it."""
    past = unpack_snapshot(snapshot).past
    return len(past.cards[past.clicked]), past.pages.tolist()


@st.composite
def visits(draw):
    """More pages than a profile keeps, with some of each one's events missing."""
    source, events = shop(), []
    for n in range(draw(st.integers(1, 4))):
        decision = source.decide(f"r{n}", 5 * n, items=[*ABC, "d"])
        start, shown, cut = T0 + 5 * n, decision.items, draw(st.integers(1, 3))
        reactions = st.tuples(
            st.sampled_from([*shown, "z"]), st.sampled_from(["click", "purchase", "dislike"])
        )
        possible = [
            decision,
            Impression(f"r{n}", shown[:cut], ts=start + 1),
            Impression(f"r{n}", shown[cut - 1 :], ts=start + 9),
            *(
                Click(item, f"r{n}", kind=kind, ts=start + 10 + i)
                for i, (item, kind) in enumerate(draw(st.lists(reactions, unique=True, max_size=3)))
            ),
        ]
        events += [event for event in possible if draw(st.integers(0, 5))]
    return events


def pages_after(events):
    p = shop()
    for n, event in enumerate(events):
        p.put(msgspec.structs.replace(event), 100 + n)
    return p.profile() and p.profile().pages


@settings(max_examples=100, deadline=None, derandomize=True)
@given(visits(), st.data())
def test_any_order_and_any_repetition_give_the_same_pages(events, data):
    repeats = data.draw(st.lists(st.sampled_from(events), max_size=4)) if events else []
    assert pages_after(data.draw(st.permutations(events + repeats))) == pages_after(events)


def test_a_request_knows_this_visits_latest_pages_and_the_clicks_before_it():
    p = shop()
    p.click("old", ts=-5000, request_id="yesterday")
    for n in range(3):
        p.show(["a", "b"], 10 * n, f"r{n}", positions=[0, 3])
    p.click("b", 21, "r2", kind="purchase")
    assert known(p.decide("now", 30).snapshot) == (1, [[0, 0, 0], [0, 3, 0], [1, 0, 0], [1, 3, 5]])
    assert known(p.decide("next visit", 9000).snapshot) == (2, [])


def lesson_of(p, request_id):
    return next(lesson for lesson in p.until(1000) if lesson.request_id == request_id)


def test_a_later_click_on_an_earlier_page_is_not_known():
    p = shop()
    p.show(["a", "b"], 1, "first")
    p.click("a", 2, "first")
    p.click("b", 20, "first")
    p.show(["c"], 10, "second", at=30)
    assert known(lesson_of(p, "second").step.snapshot) == (0, [[0, 0, 1], [0, 1, 0]])


def test_a_page_is_not_part_of_its_own_past():
    p = shop()
    p.click("a", 2)
    p.show(["a", "b"], 1, at=3)
    assert known(lesson_of(p, "r").step.snapshot) == (0, [])


def test_a_tile_that_only_a_later_click_showed_is_not_known():
    p = shop()
    p.show(["a"], 1, "first")
    p.click("b", 20, "first")
    p.show(["c"], 10, "second", at=30)
    assert known(lesson_of(p, "second").step.snapshot) == (0, [[0, 0, 0]])


def test_a_later_purchase_does_not_hide_an_earlier_click():
    p = shop()
    p.show(["a"], 1, "first")
    p.click("a", 2, "first")
    p.click("a", 20, "first", kind="purchase")
    p.show(["c"], 10, "second", at=30)
    assert known(lesson_of(p, "second").step.snapshot) == (0, [[0, 0, 1]])
