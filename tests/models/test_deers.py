import numpy as np
import pytest
import torch
from msgspec.structs import replace

from benchmarks.deers import play
from benchmarks.models import UNTRAINED
from tests.support.offline import SHELF, T0, new_loop, stock, visit
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Click, Request
from tidefeed.export.bundles import Exporter
from tidefeed.features.deers import HORIZONS, advanced, encode
from tidefeed.features.snapshot import shown
from tidefeed.models.deers import pairwise
from tidefeed.models.deers_network import Concatenation, collate
from tidefeed.serving.deers import DeersOptions


def learner_of(learning=None, **options):
    return new_loop(learning, model="deers", **options).trainings["default"].learner


@pytest.fixture(scope="module")
def lessons():
    """The matured lessons of one visit of three lists, in which the items numbered 0 are clicked."""
    loop = new_loop(model="deers")
    loop.trainings.clear()
    stock(loop)
    shelves = [["art0", "art1", "food1"], ["sport0", "sport1", "food2"], ["food0", "food3", "art2"]]
    for n, shelf in enumerate(shelves):
        visit(loop, f"r{n}", "u", T0 + 100 * n, shelf, clicks=lambda item: item.endswith("0"))
    return [lesson for lesson in loop.advance(T0 + 10_000) if lesson.matured]


def constant(network, reward, future=0.0):
    with torch.no_grad():
        network.reward.weight.zero_()
        network.reward.bias.fill_(reward)
        if future:
            network.outlook.bias.fill_(future / 3)


def loss_and_slopes(form, rival):
    q = torch.tensor([2.5, rival], dtype=torch.float64, requires_grad=True)
    options = DeersOptions(pairwise=form)
    loss = (2.9 - q[0]) ** 2 + options.alpha * pairwise(q[0] - q[1], torch.ones(()), options)
    return loss.item(), torch.autograd.grad(loss, q)[0].tolist()


@pytest.mark.parametrize(
    ("form", "losses", "slopes"),
    [("printed", [0.135, 0.135, -999.84], [-0.7, -0.1]), ("hinge", [0.185, 0.385, 1020.26], [-1.1, 0.3])],
)
def test_the_worked_losses_and_their_slopes(form, losses, slopes):
    assert [loss_and_slopes(form, rival)[0] for rival in (2, 3, 102.5)] == pytest.approx(losses, abs=1e-5)
    assert loss_and_slopes(form, 3)[1] == pytest.approx(slopes, abs=1e-5)


@pytest.mark.parametrize("stepwise", [False, True])
def test_the_worked_target_comes_from_the_target_network_and_stops_where_the_visit_does(lessons, stepwise):
    learner = learner_of(stepwise=stepwise)
    constant(learner.online, 2.5)
    constant(learner.target, 2)
    fit = learner.fit(learner.online, learner.target, [learner.example(lessons[n]) for n in (0, 2)])
    targets = 2.5 + (fit.errors + fit.late_errors).detach().numpy()
    futures = [1.9] * 3 + ([1.9, 1.9, 0] if stepwise else [0] * 3)
    np.testing.assert_allclose(targets, np.add(lessons[0].rewards + lessons[2].rewards, futures), atol=1e-5)
    assert targets[lessons[0].items.index("art0")] == pytest.approx(2.9)


def test_a_target_cannot_run_away(lessons):
    learner = learner_of({"rewards": {"purchase": 10}})
    constant(learner.target, 1e6)
    assert learner.future(learner.target, learner.example(lessons[0]).moves).item() == pytest.approx(190)


def test_a_next_list_teaches_no_future_until_a_last_list_could_have_too(lessons):
    learner = learner_of()
    constant(learner.online, 0, future=3)
    early = [learner.example(replace(lesson, left=None)) for lesson in lessons]
    assert lessons[0].next
    assert not learner.fit(learner.online, learner.target, early).late_errors.any()


def test_a_competitor_is_scored_in_the_items_own_state_with_the_sign_of_their_rewards(lessons):
    learner, lesson = learner_of(), lessons[1]
    examples = [learner.example(each) for each in lessons[:2]]
    (move,) = examples[1].moves
    assert {lesson.items[n]: sign for n, sign in zip(move.rivalled, move.signs, strict=True)} == {
        "sport0": 1,
        "sport1": -1,
        "food2": -1,  # to food0, which came a list later
    }
    values = learner.online(learner.tensors(collate([move.now])))[0]
    expected = (1 - torch.from_numpy(move.signs) * (values[move.rivalled] - values[3:])).relu().square()
    torch.testing.assert_close(learner.fit(learner.online, learner.target, examples).penalties[3:], expected)


def test_an_item_joins_one_stream_which_loses_its_oldest_and_the_other_is_unchanged(lessons):
    state = shown(lessons[2].step)
    card = state.cards()[0]

    def streams(past):
        inputs = encode(replace(state, past=past), 2)
        return inputs.cards[inputs.rows].tolist()

    clicks, skips = streams(state.past)
    assert streams(advanced(state.past, card, 5)) == [[clicks[1], card], skips]
    assert streams(advanced(state.past, card, 0)) == [clicks, [skips[1], card]]


def test_matches_count_a_candidates_properties_in_each_stream(lessons):
    lesson = lessons[2]
    counts = np.expm1(encode(shown(lesson.step), 10).matches[:, 7]).round()  # the category, at any age
    assert dict(zip(lesson.items, counts.T.tolist(), strict=True)) == {
        "food0": [0, 2],
        "food3": [0, 2],
        "art2": [1, 1],
    }


def test_without_a_gru_the_newest_item_comes_first_and_padding_is_zero():
    steps = torch.tensor([[1.0, 4], [2, 5], [3, 6]])[..., None]
    assert Concatenation()(steps, torch.tensor([3, 1])).tolist() == [[3, 2, 1], [4, 0, 0]]


@pytest.mark.parametrize(
    "options",
    [{"variant": f"DEERS{each}"} for each in ("", "-p", "-f", "-t", "-r")] + [{"preset": "paper"}],
    ids=lambda options: next(iter(options.values())),
)
def test_each_variant_trains_exports_and_serves_what_torch_computes(lessons, options):
    loop = new_loop(model="deers", **options)
    learner = loop.trainings["default"].learner
    examples = [learner.example(lesson) for lesson in lessons]
    assert np.isfinite(learner.step(examples))
    policy = loop.ranker.surfaces["default"].new("policy", Exporter().export(*learner.graphs(examples[0])))
    state = shown(lessons[2].step)
    expected = torch.add(*learner.average(learner.tensors(collate([encode(state, 10)]))))
    np.testing.assert_allclose(policy.score(state), expected, atol=1e-5)

    past = state.past
    skipped_more = replace(state, past=advanced(past, state.cards()[0], 0))
    assert np.allclose(policy.score(skipped_more), expected, atol=1e-6) == ("DEERS-p" in options.values())

    loop.ranker.install("default", policy, 1)
    stock(loop)
    loop.send(Click("art0", user_id="u", ts=T0))
    answer = loop.send(Request("r", "u", candidates=SHELF, ts=T0 + 1))
    assert (answer.fallback, answer.version, len(answer.items)) == (None, 1, 10)


def test_deers_r_asks_the_stream_for_no_competitors():
    options = DeersOptions(variant="DEERS-r")
    assert (options.alpha, options.view.competitors) == (0, False)


def test_item_vectors_move_with_clicks_and_not_with_q(lessons):
    learner = learner_of()
    before, examples = learner.online.vectors.table.clone(), [learner.example(each) for each in lessons]
    learner.step(examples[:1])  # one click makes no pair
    assert torch.equal(learner.online.vectors.table, before)
    learner.step(examples)
    assert not torch.equal(learner.online.vectors.table, before)


@pytest.mark.parametrize("given", [False, True])
def test_likeness_to_the_past_is_heard_only_from_vectors_that_the_labels_cannot_move(lessons, given):
    learner = learner_of()
    batch = learner.tensors(collate([encode(shown(lessons[2].step), 10)]))
    batch["item_vectors"][:, 0] = given
    learner.online(batch)[0].sum().backward()
    for tower in learner.online.towers:
        assert tower.from_action.weight.grad[:, -HORIZONS:].any() == given


@pytest.mark.parametrize("stepwise", [False, True])
def test_training_goes_on_from_a_checkpoint_after_stepwise_is_changed(lessons, stepwise):
    before, after = learner_of(stepwise=not stepwise), learner_of(stepwise=stepwise)
    before.step([before.example(each) for each in lessons])
    after.load(before.state())
    assert np.isfinite(after.step([after.example(each) for each in lessons]))
    assert after.steps == 2


def test_in_the_shop_it_beats_trending_and_its_untrained_self(request):
    if not request.config.getoption("--long"):
        pytest.skip("plays 3,000 lists three times; run with --long")
    tallies = play(0), play(0, model="trending"), play(0, **UNTRAINED)
    ours, *others = (tally.clicks / tally.requests for tally in tallies)
    assert ours > 1.2 * max(others)


@pytest.mark.parametrize("options", [{"gamma": 1}, {"length": 51}, {"variant": "p"}, {"widths": [8, 8]}])
def test_a_bad_option_is_named(options):
    with pytest.raises(TidefeedError, match=next(iter(options))):
        learner_of(**options)
