from collections import Counter
from random import Random

import numpy as np
import pytest

from tests.support.offline import SHELF, T0, new_loop, stock
from tidefeed.core.events import Item, Pin, Request
from tidefeed.serving.exploration import draw_greedy, draw_interleaved
from tidefeed.serving.policy import Order

SCORES = np.array([5.0, 4, 3, 2, 1, 0])
ORDER = Order(4, pins={1: 2}, cap=2, categories=[1, 1, 1, 2, 2, 2])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: draw_greedy(SCORES, ORDER, 0.4, rng),
        lambda rng: draw_greedy(np.stack([SCORES, SCORES, -SCORES, SCORES]), ORDER, 0.4, rng),
        lambda rng: draw_interleaved(SCORES, SCORES[::-1], ORDER, 0.2, rng, shared_credit=False),
    ],
)
def test_propensities_are_true_after_pins_and_caps(draw):
    rng, seen, chances = Random(0), Counter(), {}
    for _ in range(10_000):
        slate = draw(rng)
        assert slate.picks[1] == 2
        assert sorted(ORDER.categories[pick] for pick in set(slate.picks)) == [1, 1, 2, 2]
        seen[tuple(slate.picks)] += 1
        chances[tuple(slate.picks)] = np.prod(slate.propensities)
    assert sum(chances.values()) == pytest.approx(1, abs=0.005)
    assert [seen[picks] / 10_000 for picks in chances] == pytest.approx(list(chances.values()), abs=0.015)


def ask(fallback=None, options=None, **fields):
    loop = new_loop(**{"model": "trending"} | (options or {}))
    stock(loop)
    loop.send(Item("gone", hidden=True, ts=T0 - 1))
    return loop.ranker.answer(Request("r", "u", ts=T0, **{"candidates": SHELF} | fields), T0, fallback)[
        0
    ].items


@pytest.mark.parametrize("fallback", [None, "late"])
def test_a_pin_takes_its_slot_unless_it_is_hidden_excluded_or_past_the_list(fallback):
    pins = [Pin("promo", 2), Pin("gone", 0), Pin("art0", 1), Pin("food5", 3), Pin("far", 4)]
    items = ask(fallback, k=4, pinned=pins, exclude=["art0"])
    assert [(item.item_id, item.propensity) for item in items[2:]] == [("promo", 1), ("food5", 1)]
    assert {item.item_id for item in items[:2]} <= set(SHELF) - {"art0", "food5"}


def test_a_pin_past_the_end_of_a_short_list_moves_up():
    assert [item.item_id for item in ask(candidates=["a"], pinned=[Pin("q", 7), Pin("p", 5)])] == [
        "a",
        "p",
        "q",
    ]


@pytest.mark.parametrize("fallback", [None, "late"])
def test_categories_and_their_cap_hold_even_if_the_list_is_then_short(fallback):
    items = ask(fallback, {"category_cap": 2}, categories=["art", "food", "unheard of"])
    assert Counter(item.item_id[:-1] for item in items) == {"art": 2, "food": 2}


def test_a_list_ranker_fills_a_grid_row_by_row():
    cells = [(item.row, item.col) for item in ask(options={"grid": [4, 3]})]
    assert cells == [(row, col) for row in range(4) for col in range(3)]
