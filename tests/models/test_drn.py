import random

import msgspec
import numpy as np
import pytest
import torch

from tests.support.offline import SHELF, T0, new_loop, planted_traffic, scores, stock, visit
from tidefeed.core.events import Click, Impression, Item, Request, Return, User
from tidefeed.core.records import decode_lesson
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.tokens import PROPERTIES
from tidefeed.models.dbgd import Duels, noise, perturb
from tidefeed.models.drn_network import collate
from tidefeed.serving import drn as serving


@pytest.fixture(scope="module")
def lesson():
    """One click on a list of one, whose next list has three items."""
    loop = new_loop()
    visit(loop, "r", "u", T0, ["a"], clicks=lambda item: True)
    visit(loop, "next", "u", T0 + 10, ["a", "b", "c"])
    return [t for t in loop.advance(T0 + 400, publish=False) if t.request_id == "r"][-1]


class Fixed:
    """Stands in for a network, with Q = 0 now and the given values in the next state."""

    def __init__(self, *values):
        self._next = torch.tensor([[0.0, value, 0.0] for value in values])

    def __call__(self, batch):
        return self._next if len(batch["owner"]) == 3 else torch.zeros(1, 3)

    def attention(self, slots):
        return torch.ones(len(slots))


@pytest.mark.parametrize("click_head", [True, False])
def test_the_double_dqn_target_matches_the_worked_example(lesson, click_head):
    learner = new_loop(gamma=0.4, click_head=click_head).trainings["default"].learner
    batch = [learner.example(msgspec.structs.replace(lesson, activeness=0.8))]
    online, target, mix = Fixed(0.2, 0.7, 0.5), Fixed(0.9, 0.3, 0.6), learner.mix
    assert learner.errors(Fixed(0, 0, 0), Fixed(0, 0, 0), batch) @ mix == pytest.approx(1.04, abs=1e-5)
    assert learner.errors(online, target, batch) @ mix == pytest.approx(1.16, abs=1e-5)
    assert learner.errors(target, target, batch) @ mix == pytest.approx(1.40, abs=1e-5)


def test_the_target_stays_within_what_rewards_can_add_up_to(lesson):
    learner = new_loop(gamma=0.4).trainings["default"].learner
    future = learner.future(Fixed(1, 0, 0), Fixed(1e6, 0, 0), [learner.example(lesson)])
    assert future[0, 1] == pytest.approx(0.4 * 5 / 0.6)


def test_a_guessed_next_state_has_the_click_and_leaves_out_the_item_itself():
    loop = new_loop(gamma=0.4)
    visit(loop, "r", "u", T0, ["a", "b", "c"], clicks=lambda item: item == "a")
    learner = loop.trainings["default"].learner
    example = learner.example(loop.advance(T0 + 400, publish=False)[0])
    values = Fixed(0.5, 1, 0.25)
    assert learner.future(values, values, [example])[:, 1] / 0.4 == pytest.approx([1, 0.5, 1])
    assert [inputs[0]["bags"][0, 2:].any() for inputs in (example.now, example.after)] == [False, True]


def test_the_minor_update_matches_the_worked_example():
    draws = [torch.tensor([0.5, -1, 1, 0.7])]
    explorer, after_win = torch.tensor([1, -2, 0.5, 0]), torch.tensor([1, -2, 0.5, 0])
    perturb([explorer], draws, 0.1)
    perturb([after_win], draws, 0.05 * 0.1)
    assert explorer.tolist() == pytest.approx([1.05, -1.8, 0.55, 0])
    assert after_win.tolist() == pytest.approx([1.0025, -1.99, 0.5025, 0])


def dueled(lesson, ts, credit, duel=1):
    return msgspec.structs.replace(lesson, ts=ts, credits=[credit], duel=duel)


def test_a_duel_is_decided_once_after_its_period_and_a_tie_is_no_win(lesson):
    duels = Duels(1800)
    assert [duels.observe(dueled(lesson, ts, c)) for ts, c in [(0, 1), (900, 1), (1800, 0)]] == [
        None,
        None,
        1,
    ]
    assert duels.observe(dueled(lesson, 9000, 1)) is None
    assert [duels.observe(dueled(lesson, ts, c, 2)) for ts, c in [(2000, 1), (4000, 0)]] == [None, None]
    assert duels.current == 3


def test_a_win_moves_the_current_weights_towards_the_explorer_that_was_served(lesson):
    learner = new_loop(minor_period_s=0).trainings["default"].learner
    graphs, facts = learner.graphs(learner.example(lesson))
    before, explorer = (
        graphs[f"{name}.item"].module.network.from_item.weight.clone() for name in ("main", "explorer")
    )
    learner.observe(dueled(lesson, 0, 0, facts["duel"]))
    assert torch.equal(learner.online.from_item.weight, before)
    learner.observe(dueled(lesson, 0, 1, facts["duel"]))
    torch.testing.assert_close(learner.online.from_item.weight, before + 0.05 * (explorer - before))
    assert not torch.equal(next(noise(learner.online, 1)), next(noise(learner.online, 2)))


def test_duels_run_through_the_whole_loop_for_their_share_of_readers():
    loop = new_loop(duel_share=0.5)
    stock(loop)
    lessons, _ = planted_traffic(loop, 12)
    assert np.mean([t.duel > 0 for t in lessons[50:]]) == pytest.approx(0.5, abs=0.1)
    assert {credit for t in lessons if t.duel for credit in t.credits} == {0, 1, None}
    assert max(t.duel for t in lessons) >= 3


def test_with_the_papers_period_it_trains_once_an_hour():
    loop = new_loop(preset="paper", major_steps=3)
    stock(loop)
    planted_traffic(loop, 6)
    assert loop.trainings["default"].tallies.steps == 0
    planted_traffic(loop, 7, start=6)
    assert loop.trainings["default"].tallies.steps == 6


def test_the_trainers_inputs_equal_the_scorers_and_so_does_its_score(monkeypatch):
    loop = new_loop(duel_share=0)
    stock(loop)
    _, now = planted_traffic(loop, 3)
    loop.send(User("u", {"age": "old", "visits": 7.0}, ["food1", "unlisted"], ts=now))
    for n in range(70):
        visit(loop, f"old{n}", "u", now + 10 * n, clicks=lambda item: item[-1] in "0124")
    loop.advance(now + 2000)
    learner, feeds, encode_request = loop.trainings["default"].learner, [], serving.encode_request
    monkeypatch.setattr(
        serving, "encode_request", lambda seen: feeds.append(encode_request(seen)) or feeds[-1]
    )
    answer = visit(loop, "r", "u", now + 2001, [*SHELF, "unlisted"], k=19, context={"device": "tv"})
    # What changes between the request and its training must not show.
    loop.send(Item("art0", "retitled", "food", ts=now + 2005))
    loop.send(Click("art1", "r", "u", ts=now + 2005))
    loop.timeline.advance(now + 3000)
    closed = next(t for t in map(decode_lesson, loop.timeline.assembler.drain()) if t.request_id == "r")
    example = learner.example(closed)
    served = feeds[0] | {
        "action": feeds[0]["action"][[[*SHELF, "unlisted"].index(item) for item in closed.items]]
    }
    assert np.count_nonzero(served["bags"][0, -1]) == 50 * PROPERTIES
    for name, array in served.items():
        np.testing.assert_array_equal(example.now[0][name], array)
    unsplit = learner.average(learner.tensors(collate([example.now]))) @ learner.mix
    assert unsplit.tolist() == pytest.approx([item.score for item in answer.items], abs=1e-5)


def test_equal_items_logged_in_different_slots_score_equally():
    loop, rng = new_loop(), random.Random(0)
    loop.gates["default"].saved.earned = True  # equal items give probation nothing to judge by
    fillers, clicks = [f"f{n}" for n in range(8)], {"high": 0, "low": 0}
    for n in range(12_000):
        ts, shown = T0 + 10 * n, rng.sample(fillers, 4)
        if n % 2:  # the other lists are what shows the slots' own effect
            shown[0], shown[3] = "high", "low"
        loop.send(Impression(f"r{n}", shown, ranker="legacy", ts=ts))
        for item, attention in zip(shown, [1, 0.7, 0.5, 0.3], strict=True):
            if rng.random() < 0.5 * attention:
                loop.send(Click(item, f"r{n}", ts=ts + 1))
                clicks[item] = clicks.get(item, 0) + 1
        if n % 100 == 99:
            loop.advance(ts + 2, publish=n == 11_999)
    found = scores(loop, None, ["high", "low"], ts + 3)
    assert clicks["high"] > 3 * clicks["low"]
    assert found["low"] == pytest.approx(found["high"], rel=0.1)


@pytest.mark.parametrize("beta", [0.05, 0])
def test_an_item_that_brings_users_back_is_valued_above_one_that_drives_them_away(beta):
    """The day that activeness takes to show is 100 times longer than the replay of recent lists lasts."""
    capacity, per_day = 50, 5000
    loop = new_loop({"recent_lists": capacity, "matured_lists": capacity * 10, "replay_ratio": 2}, beta=beta)
    loop.gates["default"].saved.earned = True  # every item is clicked, so probation has nothing to judge by
    assert per_day == 100 * capacity
    gap, returns = DAY / per_day, {}
    for n in range(3 * per_day):
        ts, item = T0 + n * gap, ("keeps", "repels")[n % 2]
        loop.send(Impression(f"r{n}", [item], f"u{n}", ranker="legacy", ts=ts))
        loop.send(Click(item, f"r{n}", f"u{n}", ts=ts + 1))
        if item == "keeps":
            for hours in (8, 16, 22):
                returns.setdefault(n + int(hours * HOUR / gap), []).append(f"u{n}")
        for user in returns.pop(n, []):
            loop.send(Return(user, ts=ts))
        if n % 50 == 49:
            loop.advance(ts + 2, publish=n == 3 * per_day - 1)
    answer = loop.send(Request("probe", "new", candidates=["keeps", "repels"], ts=ts + 3))
    found = {item.item_id: item.score for item in answer.items}
    lead = found["keeps"] - found["repels"]
    # Three returns leave activeness about 0.7 higher a day on. Without β the two items are the same.
    assert lead > 0.7 * beta if beta else abs(lead) < 0.015, found
