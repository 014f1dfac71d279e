from collections import Counter
from random import Random

import numpy as np
import pytest

from tidefeed.serving.exploration import RankDraws, draw_greedy, draw_interleaved, top
from tidefeed.serving.policy import Order

A, B, C, D, E = range(5)
MAIN, EXPLORER = np.array([4.0, 3, 2, 1, 0]), np.array([1.0, 2, 4, 3, 0])  # (A, B, C) and (C, D, B)


@pytest.mark.parametrize("k", [0, 1, 10, 25, 40])
def test_the_top_is_that_of_a_stable_sort(k):
    scores = np.random.default_rng(k).integers(8, size=25).astype(np.float32)
    assert top(scores, k) == sorted(range(25), key=lambda pick: -scores[pick])[:k]


def test_rank_probabilities_match_the_worked_example():
    found = [RankDraws([A, B, C], Random(0)).strike(item) for item in (A, B, C)]
    assert found == pytest.approx([0.860558, 0.107570, 0.031873], abs=1e-5)


def test_first_slot_propensities_and_shared_credit_match_the_worked_example():
    rng = Random(0)
    slates = [draw_interleaved(MAIN, EXPLORER, Order(3), 0, rng, shared_credit=True) for _ in range(500)]
    first = {slate.picks[0]: slate.propensities[0] for slate in slates}
    assert first == pytest.approx({A: 0.430279, B: 0.069721, C: 0.446215, D: 0.053785}, abs=1e-5)
    assert next(slate.credits[0] for slate in slates if slate.picks[0] == C) == pytest.approx(
        0.964286, abs=1e-5
    )


def test_a_slot_is_credited_to_the_list_that_it_was_drawn_from():
    rng = Random(0)
    slates = [draw_interleaved(MAIN, EXPLORER, Order(3), 0, rng, shared_credit=False) for _ in range(500)]
    credits = {
        (pick, credit) for slate in slates for pick, credit in zip(slate.picks, slate.credits, strict=True)
    }
    assert credits == {(A, 0), (B, 0), (B, 1), (C, 0), (C, 1), (D, 1)}


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: draw_greedy(MAIN, Order(3), 0.3, rng),
        lambda rng: draw_interleaved(MAIN, EXPLORER, Order(3), 0.2, rng, shared_credit=False),
    ],
    ids=["greedy", "interleaved"],
)
def test_propensities_are_the_true_probabilities_of_whole_lists(draw):
    rng, trials = Random(1), 60_000
    slates = [draw(rng) for _ in range(trials)]
    seen = Counter(tuple(slate.picks) for slate in slates)
    claimed = {tuple(slate.picks): np.prod(slate.propensities) for slate in slates}
    assert all(len(set(picks)) == 3 for picks in seen)
    assert {picks[0] for picks in seen} == {A, B, C, D, E}
    assert sum(claimed.values()) == pytest.approx(1, abs=0.002)
    for picks, chance in claimed.items():
        assert abs(seen[picks] - trials * chance) < 4 * np.sqrt(trials * chance) + 3
