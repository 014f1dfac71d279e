from collections import Counter

import numpy as np
import pytest

from tests.support.offline import SHELF, T0, new_loop, stock, visit
from tidefeed.core.events import Click, Impression
from tidefeed.core.experiments import moments, report
from tidefeed.core.records import ArmTally, Progress
from tidefeed.core.settings import Settings
from tidefeed.serving.routing import Router


def router(**weights):
    return Router(
        Settings(surfaces={"default": {"arms": {arm: {"weight": w} for arm, w in weights.items()}}})
    )


def test_arms_get_their_weights_and_changing_one_moves_users_only_to_it():
    users = [f"u{n}" for n in range(10_000)]
    before, after = (
        [route("default", user) for user in users] for route in (router(b=1, c=2), router(b=1, c=3))
    )
    assert Counter(before) == pytest.approx({"default": 2500, "default@b": 2500, "default@c": 5000}, rel=0.06)
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {"default@c"}


def test_equal_arms_get_a_verdict_at_the_stated_rate_although_users_differ_widely():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(600):
        arms = {}
        for name in ("default", "default@b"):
            shown = 5 * rng.geometric(0.15, 300)
            clicks = rng.binomial(shown, rng.beta(1, 6, 300))
            outcome = shown, clicks, clicks, rng.random(300) < 0.4
            arms[name] = ArmTally(0, 0, [float(np.sum(column)) for column in moments(outcome)])
        arm = report([Progress(arms=arms)])[1]
        verdicts.append([bool(each.verdict) for each in (arm.click_rate, arm.reward, arm.return_rate)])
    assert np.mean(verdicts, 0) == pytest.approx([0.05] * 3, abs=0.025)


def test_few_users_get_no_interval_and_no_return_yet_is_not_a_certain_zero():
    def return_rate(users):
        sums = [users * float(each) for each in moments((5, 1, 1, 0))]
        return report([Progress(arms={"default": ArmTally(0, 0, sums)})])[0].return_rate

    assert (return_rate(29).low, return_rate(29).high) == (None, None)
    assert (return_rate(40).low, return_rate(40).high) == pytest.approx((0, 0.06), abs=0.005)


def test_an_arm_counts_users_revisions_and_returns_but_not_another_rankers_lists():
    loop = new_loop(model="random")
    stock(loop)
    first = visit(loop, "r1", "ann", T0)
    visit(loop, "r2", "bob", T0, clicks=bool)
    unnamed = visit(loop, "r3", None, T0)
    loop.send(Impression("shadow", SHELF, "cat", ranker="old", ts=T0))
    loop.advance(T0 + 400)
    loop.send(Click(first.items[0].item_id, "r1", "ann", "like", ts=T0 + 500))
    loop.send(Click(unnamed.items[0].item_id, "r3", ts=T0 + 500))
    visit(loop, "r4", "bob", T0 + 600)
    loop.advance(T0 + 5000)
    visit(loop, "r5", "ann", T0 + 5000)
    loop.advance(T0 + 6000)
    (arm,) = report([loop.timeline.progress])
    assert (arm.arm, arm.users, arm.shown, arm.clicks) == ("main", 3, 20, 6)
    assert (arm.reward.value, arm.return_rate.value) == pytest.approx((7 / 3, 1 / 3))


def test_changing_the_arms_starts_a_new_experiment():
    old, new = new_loop(model="random"), new_loop(model="random", arms={"b": {"model": "trending"}})
    visit(old, "r", "ann", T0)
    old.advance(T0 + 400)
    new.timeline.progress = old.timeline.progress
    assert report([new.timeline.progress])
    new.advance(T0 + 500)
    assert report([new.timeline.progress]) == []
