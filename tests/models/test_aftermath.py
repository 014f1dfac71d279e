import random

import numpy as np
import pytest

from tests.support.offline import T0, new_loop, scores
from tidefeed.core.events import Click, Impression, Item, Return
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.drn import STATE_WIDTH
from tidefeed.models.aftermath import Aftermath

BAIT, LISTS = 7, 8000


def fitted(seed, effect=0.0, fans=0.0):
    """Lists of one item. With `fans`, those who click bait more are also those who come back less."""
    rng, aftermath = np.random.default_rng(seed), Aftermath()
    tokens = np.column_stack([rng.integers(5, 10, LISTS), rng.integers(100, 140, LISTS)])
    bait, fan = tokens[:, 0] == BAIT, rng.random(LISTS) < 0.5
    chance = 0.3 + 0.5 * bait * fan
    clicked = rng.random(LISTS) < chance
    returns = rng.poisson(4 + effect * clicked * bait - fans * fan)
    aftermath.learn(np.zeros((LISTS, STATE_WIDTH)), returns, np.arange(LISTS), clicked - chance, tokens)
    return aftermath


def test_a_planted_effect_is_found_on_its_token_and_survives_a_checkpoint():
    aftermath, resumed = fitted(0, effect=-2), Aftermath()
    resumed.load(aftermath.state())
    effects = aftermath.effects()
    assert effects[BAIT] - effects[[5, 6, 8, 9]].mean() == pytest.approx(-2, abs=0.6)
    np.testing.assert_array_equal(resumed.effects(), effects)


@pytest.mark.parametrize("fans", [0, 3])
def test_neither_chance_nor_who_clicks_is_taken_for_an_effect(fans):
    assert sum(fitted(seed, fans=fans).effects().any() for seed in range(30)) <= 1


def test_a_new_item_like_those_whose_clicks_drove_users_away_ranks_lower_unless_that_is_switched_off():
    loop, rng, returns = new_loop({"replay_ratio": 2}), random.Random(0), {}
    for n in range(4000):
        ts, user, kind = T0 + n * DAY / 1000, f"u{n}", rng.choice(["sound", "bait"])
        loop.send(Item(f"i{n}", provider=kind, ts=ts - 1))
        loop.send(Impression(f"r{n}", [f"i{n}"], user, ranker="legacy", ts=ts))
        if clicked := rng.random() < (0.5 if kind == "bait" else 0.3):
            loop.send(Click(f"i{n}", f"r{n}", user, ts=ts + 1))
        if rng.random() < (0.3 if clicked and kind == "bait" else 0.7):
            returns[n + 300] = user
        if n in returns:
            loop.send(Return(returns[n], ts=ts))
        if n % 100 == 99:
            loop.advance(ts + 2, publish=n in (999, 3999))
    plain = new_loop(return_reward=0)
    plain.trainings["default"].load(loop.trainings["default"].save())
    plain.advance(ts + 2)
    for each, winner in ((loop, "sound"), (plain, "bait")):
        for kind in ("sound", "bait"):
            each.send(Item(kind, provider=kind, ts=ts + HOUR))
        found = scores(each, "new", ["sound", "bait"], ts + HOUR + 1)
        assert max(found, key=found.get) == winner
