import math
from random import Random
from typing import get_args

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tests.support.offline import LIKES, SHELF, T0, new_loop, stock, visit
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Click, Impression, Request, User
from tidefeed.core.settings import LearningSettings, Settings
from tidefeed.export.bundles import Exporter
from tidefeed.features.deeppage import collate_pages, encode_page
from tidefeed.features.snapshot import shown
from tidefeed.lab.trial import START, Trial
from tidefeed.lab.worlds.storefront import Storefront
from tidefeed.models.deeppage import DeepPageLearner, alignment, bellman_errors
from tidefeed.models.deeppage_encoder import attend
from tidefeed.models.deeppage_network import Batch, cosines
from tidefeed.serving.deeppage import DeepPageOptions, DeepPagePolicy, lay_out
from tidefeed.serving.policy import Order

VARIANTS = get_args(DeepPageOptions.model_fields["variant"].annotation)


def learner_of(**options):
    return DeepPageLearner(DeepPageOptions(**options), LearningSettings())


def policy_of(learner, example, **options):
    return DeepPagePolicy(DeepPageOptions(**options), Exporter().export(*learner.graphs(example)))


def untrained_loop(**options):
    loop = new_loop(model="deeppage", **options)
    loop.trainings.clear()
    stock(loop)
    return loop


@pytest.fixture(scope="module")
def lessons():
    """Every revision of visits of one to three pages, all ranked by the stand-in."""
    loop, rng = untrained_loop(), Random(0)
    for n in range(24):
        user, age = f"u{n}", list(LIKES)[n % 2]
        loop.send(User(user, {"age": age}, [f"food{each}" for each in range(n % 4)], ts=T0))
        for page in range(1 + n % 3):
            shelf, ts = rng.sample(SHELF, 10), T0 + 10 * page + 1
            visit(loop, f"r{n}-{page}", user, ts, shelf, 10, lambda item, age=age: LIKES[age] in item)
    return loop.advance(T0 + 3000)


@pytest.fixture(scope="module")
def matured(lessons):
    return [lesson for lesson in lessons if lesson.matured]


def test_the_mapping_takes_the_nearest_free_item_by_cosine():
    pool = torch.nn.functional.normalize(torch.tensor([[1.0, 0], [3, 3], [0, 1], [-1, 0]]))
    values = cosines(torch.tensor([[0.9, 0.1], [1, 0.2], [-0.1, 0.9]]), pool).numpy()
    slate = lay_out(values, [0, 1, 2], Order(3), 0, Random(0))
    assert slate.picks == [0, 1, 2]
    assert slate.scores == pytest.approx([0.993884, 0.832050, 0.993884], abs=1e-5)


@pytest.mark.parametrize("bias", [0, 7])
def test_attention_matches_the_worked_example(bias):
    states = torch.tensor([[1.0, 0], [0, 1], [1, 1], [9, 9]])[:, None]
    logits, allowed = states @ torch.tensor([[1.0], [2]]) + bias, torch.arange(4)[:, None, None] < 3
    assert attend(states, logits, allowed)[0].tolist() == pytest.approx([0.755272, 0.909969], abs=1e-5)
    weights = attend(torch.eye(4)[:, None], logits, allowed)[0].tolist()
    assert weights == pytest.approx([0.090031, 0.244728, 0.665241, 0], abs=1e-5)


def test_the_critics_loss_matches_the_worked_example():
    rewards = torch.tensor([[1.0, 1, 5, *[0] * 7]])
    error = bellman_errors(torch.tensor([9.0]), rewards, torch.tensor([3.0]), DeepPageOptions().gamma)
    assert error.square().item() == pytest.approx(0.7225, abs=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_targets_follow_as_in_the_worked_example(preset):
    learner = learner_of(preset=preset)
    leader, follower = (each.encoder.feedback.data for each in (learner.online, learner.target))
    leader.fill_(1)
    follower.fill_(0)
    for learner.steps in range(1, 101):
        learner.follow()
        if learner.steps == 1 and preset == "paper":
            assert follower[0, 0] == pytest.approx(0.01)
    assert follower[0, 0] == pytest.approx(0.633968, abs=1e-5)


def test_alignment_matches_the_worked_example():
    proto, action = torch.tensor([[[0.9, 0.1], [1, 0.2]]]), torch.eye(2)[None]
    assert alignment(proto, action, torch.ones(1, 2)).item() == pytest.approx(1.66, abs=1e-5)


def test_the_slot_that_draws_most_attention_gets_the_best_item():
    values = np.array([[4.0, 3, 2, 1]] * 3)
    assert lay_out(values, [2, 0, 1], Order(3), 0, Random(0)).picks == [1, 2, 0]
    assert lay_out(values, [2, 0, 1], Order(2), 0, Random(0)).picks == [0, 1]
    assert lay_out(values, [2, 0, 1], Order(3, pins={0: 3}), 0, Random(0)).picks == [3, 1, 0]
    assert lay_out(values, [2, 0, 1], Order(3, cap=1, categories=[1, 1, 2, 3]), 0, Random(0)).picks == [
        2,
        3,
        0,
    ]
    assert lay_out(values, [2, 0, 1], Order(3, cap=1, categories=[1, 1, 2, 2]), 0, Random(0)).picks == [0, 2]


@pytest.mark.parametrize("order", [Order(3), Order(3, pins={1: 3}), Order(3, cap=1, categories=[1, 1, 2, 3])])
def test_propensities_are_the_true_chances_given_the_slots_read_earlier(order):
    values, rng = np.array([[4.0, 3, 2, 1]] * 3), Random(0)
    slates = [lay_out(values, [2, 0, 1], order, 0.5, rng) for _ in range(1500)]
    for slot in range(3):
        begun = [tuple(slate.picks[: slot + 1]) for slate in slates]
        for picks, slate in dict(zip(begun, slates, strict=True)).items():
            assert len(set(picks)) == len(picks)
            chance = math.prod(slate.propensities[: slot + 1])
            assert begun.count(picks) / len(slates) == pytest.approx(chance, abs=0.035)


@pytest.mark.parametrize(
    "options",
    [
        *({"preset": "paper", "variant": variant} for variant in VARIANTS),
        *({"grid": grid} for grid in [(5, 2), (1, 1), (1, 4), (3, 1), (12, 12)]),
        {"imitate_only": True},
    ],
    ids=str,
)
def test_each_form_trains_exports_and_serves_what_torch_computes(options, matured):
    learner = learner_of(**options)
    examples, before = list(map(learner.example, matured[-8:])), learner.weights()
    assert math.isfinite(learner.step(examples) + learner.step(examples))
    assert not torch.equal(before["actor.decode.0.weight"], learner.weights()["actor.decode.0.weight"])
    assert (learner.losses(before, examples) >= 0).all()
    policy = policy_of(learner, learner.example(matured[0]), **options)  # traced on an empty past
    snapshot = max((shown(lesson.step) for lesson in matured), key=lambda each: len(each.past.cards))
    slots = len(examples[0].rewards)
    page = encode_page(snapshot, range(10), slots)[0]
    feed = learner.tensors(
        collate_pages([page]) | {"records": encode_page(snapshot, range(10), 10)[0].records}
    )
    np.testing.assert_allclose(policy.values(snapshot), learner.served()(feed), atol=1e-5)
    k = min(10, slots)
    assert len(set(policy.choose(snapshot, Order(k), Random(0)).picks)) == k


@pytest.mark.parametrize("variant", ["full", "no_attention", "no_page_gru"])
def test_a_state_is_the_same_alone_as_in_a_padded_batch(variant, matured):
    learner = learner_of(variant=variant)
    pages = [learner.example(lesson).page for lesson in matured[::5]]

    def read(pages):
        batch = Batch(learner.average, learner.tensors(collate_pages(pages)))
        seen = batch.seen()
        return torch.cat([seen.state, seen.leanings.flatten(1), batch.action.flatten(1)], 1)

    torch.testing.assert_close(read(pages), torch.cat([read([page]) for page in pages]))


def test_the_future_counts_only_once_it_is_known_whether_the_visit_ended(lessons):
    learner = learner_of()
    assert any(lesson.next and not lesson.matured for lesson in lessons)
    examples = list(map(learner.example, lessons))
    assert [example.settled for example in examples] == [lesson.matured for lesson in lessons]
    assert (learner.next_values(examples) != 0).tolist() == [lesson.left is False for lesson in lessons]
    assert learner.example(replace(lessons[0], user="")).settled


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_only_fallback_and_shadow_pages_are_logged_ones(preset, matured):
    loop, learner = untrained_loop(preset=preset, grid=(2, 3)), learner_of(preset=preset, grid=(2, 3))
    visit(loop, "fallback", "u", T0)
    policy = policy_of(learner, learner.example(matured[0]), preset=preset, grid=(2, 3))
    loop.ranker.install("default", policy, 1)
    answer = visit(loop, "own", "u", T0 + 10, k=None)
    assert [(item.row, item.col) for item in answer.items] == [(r, c) for r in range(2) for c in range(3)]
    assert all((item.propensity is None) == (preset == "paper") for item in answer.items)
    loop.send(Request("shadow", "u", candidates=SHELF, ts=T0 + 20))
    loop.send(Impression("shadow", SHELF[:8], "u", ranker="theirs", ts=T0 + 21))
    loop.send(Click(SHELF[7], "shadow", "u", ts=T0 + 22))
    logged = {lesson.request_id: learner.example(lesson).logged for lesson in loop.advance(T0 + 400)}
    assert logged == {"fallback": True, "own": False, "shadow": True}


def test_alignment_alone_turns_the_actor_towards_what_was_clicked(lessons):
    learner = learner_of(imitate_only=True)
    examples = [learner.example(lesson) for lesson in lessons if lesson.revision == 0][::3]
    for _ in range(30):
        learner.step(examples)
    batch = Batch(learner.online, learner.tensors(collate_pages([example.page for example in examples])))
    matches, clicked = (batch.proto() * batch.action).sum(2), np.array([e.rewards > 0 for e in examples])
    assert matches[clicked].mean() > matches[~clicked].mean() + 0.3


def test_it_learns_which_slot_is_looked_at(lessons):
    learner = learner_of()
    examples = [
        learner.example(replace(lesson, rewards=[r * (slot == 6) for slot, r in enumerate(lesson.rewards)]))
        for lesson in lessons[:16]
    ]
    for _ in range(10):
        learner.step(examples)
    assert learner.graphs(examples[0])[1]["fill"][0] == 6


@pytest.mark.parametrize("options", [{"tau": 0}, {"variant": "8"}, {"clicks": 51}, {"noise": -1}])
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(TidefeedError, match=next(iter(options))):
        new_loop(model="deeppage", **options)


def test_it_beats_trending_in_its_world(request):
    if not request.config.getoption("--long"):
        pytest.skip("trains on 1,700 pages; run with --long")
    rewards = []
    for model in ("deeppage", "trending"):
        trial = Trial(Storefront(7, START), Settings(surfaces={"default": {"model": model, "grid": (5, 2)}}))
        trial.play(8, publish_every=2)
        tally = trial.play(8, publish_every=2)
        rewards.append(tally.reward / tally.requests)
    assert rewards[0] > 1.1 * rewards[1]
