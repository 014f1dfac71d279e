import msgspec
import pytest

from tests.support.offline import T0, new_loop, planted_traffic, stock, visit
from tidefeed.models.priorities import UNSEEN
from tidefeed.models.replay import USER_LISTS, Ring


@pytest.fixture(scope="module")
def variant():
    loop = new_loop()
    visit(loop, "r", "u", T0, ["a", "b"])
    (lesson,) = loop.advance(T0 + 400, publish=False)
    return lambda request_id, **changes: msgspec.structs.replace(lesson, request_id=request_id, **changes)


def held(ring):
    return sorted((each.transition.request_id, each.transition.revision) for each in ring.held)


def test_a_revision_replaces_its_predecessor_and_a_repeat_changes_nothing(variant):
    training = new_loop().trainings["default"]
    for revision in (0, 0, 2, 1):
        training.take(variant("r", revision=revision))
    assert (held(training.recent), training.tallies.lists) == ([("r", 2)], 1)


def test_only_a_matured_revision_outlives_the_recent_lists(variant):
    training = new_loop({"recent_lists": 2}).trainings["default"]
    for request_id in "abcd":
        training.take(variant(request_id))
    training.take(variant("a", revision=1))
    training.take(variant("b", revision=1, activeness=0.2))
    assert (held(training.recent), held(training.matured)) == ([("c", 0), ("d", 0)], [("b", 1)])


def test_one_heavy_user_cannot_push_the_others_out(variant):
    ring = Ring(1000)
    for n in range(500):
        ring.add(variant(f"r{n}", user=f"u{n}"))
    for n in range(5000):
        ring.add(variant(f"c{n}", user="crawler"))
    assert len(ring) == 500 + USER_LISTS
    assert ring.newest(1)[0].transition.request_id == "c4999"


def test_an_erasure_takes_the_user_out_of_every_ring_and_out_of_a_saved_training(variant):
    training = new_loop().trainings["default"]
    for n in range(390):
        for revision, activeness in enumerate([None, 0.5]):
            training.take(
                variant(f"r{n}", user=f"u{min(n // 150, 1)}", revision=revision, activeness=activeness)
            )
    saved = training.save()
    saved.erase("u0")
    training.erase("u0")
    for rings in (saved.rings, training.save().rings):
        assert [{each.user for each in ring.transitions} for ring in rings] == [{"u1"}] * 3
    training.erase("u1")
    assert training.steps_owed == 0


@pytest.mark.parametrize(
    ("rewards", "words"),
    [
        (None, "no list has closed yet"),
        ([0, 0], "have no click"),
        ([1, 1], "were all clicked"),
        ([1, 0], None),
    ],
)
def test_it_says_in_words_why_nothing_is_learned(variant, rewards, words):
    training = new_loop().trainings["default"]
    for n in range(30 if rewards else 0):
        training.take(variant(f"r{n}", rewards=rewards))
    assert words in training.diagnosis() if words else training.diagnosis() is None


def priorities(ring):
    return {each.transition.request_id: p for each, p in zip(ring.held, ring.priorities, strict=True)}


def test_a_priority_stays_with_its_list_until_it_is_revised_or_replaced(variant):
    ring = Ring(4)
    for request_id, user in zip("abcd", "uvuu", strict=True):
        ring.add(variant(request_id, user=user))
    ring.priorities[:] = 1, 2, 3, 4
    ring.add(variant("e"))
    ring.revise(variant("c", revision=1))
    assert priorities(ring) == {"b": 2, "c": UNSEEN, "d": 4, "e": UNSEEN}
    saved, whole, smaller = ring.save(), Ring(4), Ring(2)
    smaller.load(saved)
    assert priorities(smaller) == {"d": 4, "e": UNSEEN}
    saved.erase("v")
    ring.erase("v")
    whole.load(saved)
    assert priorities(ring) == priorities(whole) == {"c": UNSEEN, "d": 4, "e": UNSEEN}


@pytest.mark.parametrize("prioritised", [True, False])
def test_the_list_that_is_explained_worst_gets_the_highest_priority(variant, prioritised):
    training = new_loop(model="deers", prioritised=prioritised).trainings["default"]
    for request_id in "abcd":
        training.take(variant(request_id, rewards=[5, 5] if request_id == "c" else [0, 0]))
    training.step()
    found = priorities(training.recent)
    assert found["c"] > 2 * found["a"] > 0 if prioritised else not any(found.values())


def test_every_new_list_is_in_one_of_the_next_batches(monkeypatch):
    loop = new_loop()
    stock(loop)
    planted_traffic(loop, 8, publish=False)
    training, taught = loop.trainings["default"], set()
    monkeypatch.setattr(training.learner, "step", lambda examples: taught.update(map(id, examples)))
    before = training.tallies.lists
    planted_traffic(loop, 1, start=8, publish=False)
    new = [held for held in training.recent.held if held.transition.request_id.startswith("r8-")]
    assert training.tallies.lists - before == 50
    assert len(new) > 40
    assert all(id(held.example) in taught for held in new)
