import pytest

from tests.support.partition import T0, Partition
from tidefeed.core.events import Item
from tidefeed.features.competitors import competitor

CATEGORIES, KINDS = "ABACBAC", [None, "click", "click", None, None, None, "purchase"]
REWARDS = [0, 1, 1, 0, 0, 0, 5]
TIMES = [3, 5, 1, 7, 2, 3, 4]  # of each item's competitor in the paper's example, from 1
BACKWARDS = [None, None, 1, None, 2, 3, 4]


def test_the_papers_example():
    categories = list(map(ord, CATEGORIES))
    assert [competitor(n, categories, REWARDS) + 1 for n in range(7)] == TIMES
    earlier = [competitor(n, categories[: n + 1], REWARDS) for n in range(7)]
    assert [None if n is None else n + 1 for n in earlier] == BACKWARDS


def test_a_purchase_differs_from_a_click_a_tie_goes_back_and_no_category_matches_nothing():
    assert competitor(1, [7, 7, 7], [5, 1, 0]) == 0
    assert competitor(0, [0, 0], [1, 0]) is None


def competitor_times(gap_s):
    """The paper's example as seven lists of one item. Returns what the first and last revisions say."""
    partition, ids = Partition({"model": "deers"}), [f"i{n}" for n in range(7)]
    for item_id, category in zip(ids, CATEGORIES, strict=True):
        partition.catalogue.put(Item(item_id, category=category, ts=T0 - 1))
    for n, (item_id, kind) in enumerate(zip(ids, KINDS, strict=True)):
        partition.put(partition.decide(f"r{n}", n * gap_s, items=[item_id]))
        partition.show([item_id], n * gap_s + 1, f"r{n}")
        if kind:
            partition.click(item_id, n * gap_s + 2, f"r{n}", kind=kind)
        partition.until((n + 1) * gap_s - 1)
    partition.until(7 * gap_s + 10_000)
    cards = partition.catalogue.cards[partition.catalogue.rows(ids)].tolist()
    times = {(card, reward): n for n, (card, reward) in enumerate(zip(cards, REWARDS, strict=True), 1)}
    found = [
        [times.get(lesson.competitors[0]) for lesson in partition.lessons if lesson.request_id == f"r{n}"]
        for n in range(7)
    ]
    return [each[0] for each in found], [each[-1] for each in found]


@pytest.mark.parametrize("gap_s", [400, 500])
def test_in_the_stream_an_earlier_competitor_is_found_at_once_and_a_later_one_in_a_revision(gap_s):
    assert competitor_times(gap_s) == (BACKWARDS, TIMES)


def test_lists_that_close_together_find_their_competitors_too():
    assert competitor_times(10)[1] == TIMES


def test_another_visit_holds_no_competitor():
    assert competitor_times(2000)[1] == [None] * 7
