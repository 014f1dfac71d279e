import math
from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tests.support.offline import SHELF, T0, new_loop, visit
from tests.support.stage import POSTS, Stage
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Ad, Item, Request, User
from tidefeed.core.settings import LearningSettings, Settings
from tidefeed.export.gate import clearly_worse
from tidefeed.features.snapshot import unpack_snapshot
from tidefeed.lab.trial import START, Trial
from tidefeed.lab.worlds.adfeed import AdFeed
from tidefeed.models.dear import DearLearner, best_values, td_target
from tidefeed.models.dear_batches import collate, situation
from tidefeed.models.dear_ledger import Ledger, reward
from tidefeed.models.dear_network import anchor
from tidefeed.serving.dear import DearOptions, draw_ad
from tidefeed.serving.policy import Placement

ADVANTAGES = torch.tensor([[0.2, 9, 9, 9], [0.9, 0.1, 0.5, 0.3], [0, 0.4, 0.2, 0.7]])  # zero ad, ad 1, ad 2
WORKED_Q = anchor(torch.tensor(1.0), ADVANTAGES[0, 0], ADVANTAGES)
QUICK = {"activeness": {"visit_gap_s": 200}, "replay_ratio": 2}


def trained(rounds, value=1.0, **options):
    stage = Stage("dear", **options)
    loop = stage.loop(QUICK)
    return stage, loop, *stage.train(loop, rounds, value)


@pytest.fixture(scope="module")
def small():
    return trained(6, length=6, warmup_lists=200)


@pytest.mark.parametrize(("location", "expected"), [*enumerate(["xy", "zxy", "xzy", "xyz"])])
def test_a_location_puts_the_ad_before_that_item(location, expected):
    class Fixed:
        def place(self, snapshot, first, rng):
            return Placement(snapshot.listed if location else None, location - 1, 0.0, 1.0)

    loop = new_loop(model="trending", uniform_share=0, ads="dear", ad_load=1)
    loop.ranker.install("default+ads", Fixed(), 1)
    answer = loop.send(Request("r", candidates=["x", "y"], ads=["z"], ts=T0))
    assert "".join(item.item_id for item in answer.items) == expected


def test_six_items_and_ten_ads_make_71_actions_from_11_rows(small):
    stage, loop, _, now = small
    policy, rng = stage.policy(loop), Random(0)
    snapshot = stage.snapshot(loop, None, SHELF[:10], now, POSTS[:6])
    table = policy.values(snapshot)
    assert table.shape == (11, 8)
    assert len({draw_ad(table[0, 0], table[1:, 1:], "DEAR", 1, rng)[0] for _ in range(2000)}) == 71


def test_the_anchored_choice_ignores_untrained_outputs():
    assert WORKED_Q[0, 0] == pytest.approx(1.0)
    np.testing.assert_allclose(WORKED_Q[1:, 1:], [[0.9, 1.3, 1.1], [1.2, 1.0, 1.5]], atol=1e-5)
    assert draw_ad(1.0, WORKED_Q[1:, 1:].numpy(), "DEAR", 0, Random(0)) == ((1, 2), 1)
    assert best_values(WORKED_Q, torch.tensor([0, 0, 0]), torch.tensor([3])).item() == pytest.approx(1.5)
    assert best_values(WORKED_Q, torch.tensor([0, 0, 0]), torch.tensor([2])).item() == pytest.approx(1.3)
    assert best_values(WORKED_Q[:1], torch.tensor([0]), torch.tensor([3])).item() == pytest.approx(1.0)


@pytest.mark.parametrize(("stayed", "leave_reward", "expected"), [(1, -1, 2.725), (0, -1, -0.7), (0, 0, 0.3)])
def test_the_target_of_the_worked_example_in_both_forms(stayed, leave_reward, expected):
    options = DearOptions(alpha=1, leave_reward=leave_reward)
    future = best_values(WORKED_Q, torch.tensor([0, 0, 0]), torch.tensor([3]))
    assert td_target(0.3, torch.tensor(stayed), future, 1, options).item() == pytest.approx(expected)
    ledger = Ledger(options)
    certain = torch.tensor([[[30], [0], [60 * stayed - 30], [future / ledger.scale]]]) - ledger.levels
    assert (ledger.q(certain, torch.tensor([[0.3]])) * ledger.scale).item() == pytest.approx(expected)


def test_the_rewards_of_the_worked_episode():
    income, stayed = torch.tensor([0.3, 0, 0.5]), torch.tensor([1, 1, 0])
    rewards, value = reward(income, stayed, 1, -1), 0
    assert rewards.tolist() == pytest.approx([1.3, 1, -0.5])
    assert (rewards.sum(), reward(0, stayed, 1, -1).sum()) == pytest.approx((1.8, 1))
    for step in (2, 1, 0):
        value = td_target(income[step], stayed[step], value, 1, DearOptions())
    assert value == pytest.approx(1.79875)


def test_anchoring_keeps_two_ads_apart():
    q = anchor(torch.tensor(0.4), torch.tensor(0.2), torch.tensor([[0, 0.1, 0.2, 0.3], [5, 5.1, 5.2, 5.3]]))
    np.testing.assert_allclose(q[1] - q[0], 5, atol=1e-5)


@pytest.mark.parametrize("variant", ["DEAR", "DEAR-5", "DEAR-6"])
def test_a_propensity_is_how_often_that_choice_is_drawn(variant):
    values, rng, count = WORKED_Q[1:, 1:].numpy(), Random(1), 6000
    draws = Counter(draw_ad(1.25, values, variant, 0.3, rng) for _ in range(count))
    assert sum(propensity for _, propensity in draws) == pytest.approx(1)
    for (_, propensity), times in draws.items():
        assert times / count == pytest.approx(propensity, abs=0.02)


def test_the_paper_s_preset_has_the_paper_s_shapes():
    network = DearLearner(DearOptions(preset="paper"), LearningSettings()).online
    assert (network.listed.in_features, network.value[0].in_features) == (360, 501)
    assert network.from_state.in_features + network.from_ad.in_features == 561
    assert network.advantage[-1].out_features == 8


@pytest.mark.parametrize(
    "options", [{"preset": "paper"}, *({"variant": f"DEAR-{n}"} for n in range(1, 7))], ids=str
)
def test_each_variant_trains_and_serves_what_torch_computes(options, small):
    stage, _, lessons, now = small
    loop = Stage("dear", **options).loop()
    training = loop.trainings[stage.name]
    training.take(lessons[0])
    learner = training.learner
    batch = [learner.example(lesson) for lesson in lessons[-60:]]
    assert all(math.isfinite(learner.step(batch)) for _ in range(2))
    loop._publish(stage.name)
    for n in range(4):
        visit(loop, f"r{n}", "u", now + 5 * n, POSTS, ads=SHELF)
    snapshot, network = stage.snapshot(loop, "u", SHELF[:3], now + 60), learner.served()
    feed = learner.tensors(collate([situation(snapshot, loop.ranker.surfaces[stage.name].options.length)]))
    expected = network.ledger.q(*network(feed)) * network.ledger.scale
    assert expected.std() > 0
    np.testing.assert_allclose(stage.policy(loop).values(snapshot), expected, atol=1e-5)


def test_a_state_has_the_same_value_in_any_batch_and_both_histories_reach_it(small):
    stage, loop, lessons, _ = small
    network = loop.trainings[stage.name].learner.served()
    snapshots = [unpack_snapshot(lesson.step.snapshot) for lesson in lessons[-12:]]

    def no_ad(snapshots):
        feed = collate([situation(snapshot, 6) for snapshot in snapshots])
        return network({name: torch.from_numpy(array) for name, array in feed.items()})[0][: len(snapshots)]

    np.testing.assert_allclose(no_ad(snapshots), torch.cat([no_ad([each]) for each in snapshots]), atol=1e-5)
    snapshot = next(
        each for each in map(unpack_snapshot, (x.step.snapshot for x in lessons)) if each.past.ends[3] > 4
    )
    for part in (snapshot.past.browsed, snapshot.past.ads):
        cards = snapshot.past.cards.copy()
        cards[part] = next(card for card in snapshot.cards() if card not in cards.tolist())
        assert not no_ad([replace(snapshot, past=replace(snapshot.past, cards=cards))]).equal(
            no_ad([snapshot])
        )


@pytest.mark.parametrize(("listed", "first", "slots"), [(1, 0, {0, 1}), (8, 4, {4, 5, 6}), (8, 8, {8})])
def test_lists_may_be_shorter_or_longer_than_the_network_s(small, listed, first, slots, monkeypatch):
    stage, loop, _, now = small
    policy, rng = stage.policy(loop), Random(0)
    monkeypatch.setattr(policy, "epsilon", 1)
    snapshot = stage.snapshot(loop, None, ["art0"], now, POSTS[:listed])
    placed = [each for _ in range(50) if (each := policy.place(snapshot, first, rng)).pick]
    assert {each.slot for each in placed} == slots
    assert placed[0].propensity == pytest.approx(0.5 / len(slots))


def test_a_new_ad_is_valued_by_its_content_and_its_stated_value(small):
    stage, loop, _, now = small
    for ad, category, value in [("new", "art", 1), ("dearer", "art", 3), ("unwanted", "food", 1)]:
        loop.send(Item(ad, category=category, ad=Ad(value), ts=now))
    loop.send(User("old", {"age": "old"}, ts=now))
    found = stage.scores(loop, "old", ["new", "dearer", "unwanted", "food0"], now + 1)
    assert found["dearer"] > found["new"] > max(found["unwanted"], found["food0"])


def test_the_unit_of_income_changes_only_the_unit_of_the_scores():
    found = []
    for value in (2**-10, 2**10):
        stage, loop, _, now = trained(2, value)
        found.append(np.array([*stage.scores(loop, None, SHELF, now).values()]) / value)
    np.testing.assert_allclose(*found, rtol=1e-3)


def test_what_a_click_really_brings_outweighs_the_stated_value(small):
    learner = DearLearner(DearOptions(length=6, browsed=1, ads_browsed=1), LearningSettings())
    paid = [lesson for lesson in small[2] if sum(lesson.rewards)][:16]
    batch = [
        learner.example(replace(each, rewards=[5.0 if "art" in each.items[0] else 1.0])) for each in paid
    ]
    for _ in range(40):
        learner.step(batch)
    heads, _ = learner.online(learner.tensors(collate([example.now for example in batch])))
    factors = heads[range(16, 32), 1, [example.location for example in batch]].exp()
    assert factors.tolist() == pytest.approx([example.income for example in batch], rel=0.35)


@pytest.mark.parametrize("factored", [True, False])
def test_the_gate_minds_a_wild_network_but_not_one_whose_values_have_all_grown(small, factored):
    learner = DearLearner(DearOptions(length=6, factored=factored), LearningSettings())
    batch = [learner.example(lesson) for lesson in small[2] if lesson.left is not None][:60]
    for _ in range(3):
        learner.step(batch)

    def misfit(change):
        hook = learner.average.register_forward_hook(lambda _, __, found: (change(found[0]), found[1]))
        losses = learner.misfit(learner.average, batch).numpy()
        hook.remove()
        return losses

    def grown(heads):
        heads[:, -1] += 5  # the future's head, or the only one
        return heads

    rng, before = torch.Generator().manual_seed(0), misfit(lambda heads: heads)
    np.testing.assert_allclose(misfit(grown), before, atol=1e-4)
    assert clearly_worse(misfit(lambda heads: 100 * torch.randn(heads.shape, generator=rng)), before)


def test_a_next_list_does_not_count_as_a_stay_until_leaving_would_have_shown(small):
    stage, loop, lessons, _ = small
    example = loop.trainings[stage.name].learner.example
    stayed = next(lesson for lesson in lessons if lesson.left is False)
    assert example(stayed).stayed == 1
    assert math.isnan(example(replace(stayed, left=None)).stayed)


def test_a_feed_with_no_ads_to_offer_still_gets_a_version():
    stage = Stage("dear")
    loop = stage.loop()
    for n in range(5):
        visit(loop, f"r{n}", None, T0 + n, POSTS)
    loop.advance(T0 + 600)
    assert math.isfinite(stage.scores(loop, None, ["first ad"], T0 + 601)["first ad"])


@pytest.mark.parametrize("options", [{"alpha": -1}, {"gamma": 1}, {"variant": "DEAR-7"}, {"slots": 3}])
def test_a_bad_option_is_named(options):
    with pytest.raises(TidefeedError, match=f"surfaces.default.ad_options.{next(iter(options))}"):
        Stage("dear", **options).loop()


def test_it_beats_random_ads_in_its_world_and_keeps_more_readers(request):
    if not request.config.getoption("--long"):
        pytest.skip("trains on 2,300 lists; run with --long")
    tallies = []
    for ads in ("dear", "random"):
        trial = Trial(AdFeed(7, START), Settings(surfaces={"default": {"model": "trending", "ads": ads}}))
        trial.play(10, publish_every=2)
        tallies.append(trial.play(6, publish_every=2))
    dear, rule = tallies
    assert dear.reward / dear.visits > 1.15 * rule.reward / rule.visits
    assert dear.stays / dear.requests > rule.stays / rule.requests
