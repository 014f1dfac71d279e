import msgspec
import pytest

from tests.support.offline import T0, new_loop, visit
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
