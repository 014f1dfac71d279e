import pytest

from tests.support.offline import SHELF, T0, new_loop, planted_traffic, stock
from tidefeed.core.events import Item, Request
from tidefeed.features.profile import Profile
from tidefeed.features.state import encode_value
from tidefeed.serving.profiles import is_forgotten
from tidefeed.serving.ranker import Ask


@pytest.fixture
def loop():
    return new_loop(model="trending", uniform_share=0)


def ids(loop, ts=T0, fallback=None, **fields):
    answer, _ = loop.ranker.answer(Request("r", ts=ts, **fields), ts, fallback)
    return [item.item_id for item in answer.items]


def test_before_the_first_model_the_answer_says_so():
    answer = new_loop().send(Request("r", "u", candidates=["a", "b"], ts=T0))
    assert (answer.model, answer.version, answer.fallback, len(answer.items)) == ("drn", 0, "no_model", 2)


def test_empty_catalogues_and_candidates_and_a_large_k_are_answered(loop):
    assert ids(loop) == ids(loop, user_id="u") == ids(loop, fallback="late") == []
    stock(loop)
    assert ids(loop, candidates=[]) == ids(loop, k=0) == []
    assert sorted(ids(loop, k=10**30, candidates=["unknown", "art0"])) == ["art0", "unknown"]
    assert sorted(ids(loop, k=10**30)) == sorted(SHELF)


@pytest.mark.parametrize("fallback", [None, "late"])
@pytest.mark.parametrize("given", [False, True])
def test_hidden_expired_and_excluded_items_never_appear(loop, given, fallback):
    gone = [f"hidden{n}" for n in range(9)]
    for item_id in gone:
        loop.send(Item(item_id, hidden=True, ts=T0 - 9))
    for item in [
        Item("expired", expires_at=T0 - 1, ts=T0 - 9),
        Item("excluded", ts=T0 - 9),
        Item("ok", ts=T0 - 9),
    ]:
        loop.send(item)
    candidates = [*gone, "expired", "excluded", "ok"] if given else None
    assert ids(loop, fallback=fallback, k=2, candidates=candidates, exclude=["excluded"]) == ["ok"]


def test_a_delayed_edit_does_not_bring_back_a_retracted_article(loop):
    loop.send(Item("a", hidden=True, ts=T0 - 5))
    for ts in (T0 - 9, T0 - 5):
        loop.send(Item("a", "edited", ts=ts))
        assert ids(loop, candidates=["a"]) == []
    loop.send(Item("a", "restored", ts=T0 - 1))
    assert ids(loop, candidates=["a"]) == ["a"]


def test_a_model_that_fails_on_a_request_gives_a_fallback():
    class Broken:
        def choose(self, *_):
            raise RuntimeError("broken")

    loop = new_loop()
    loop.ranker.install("default", Broken(), 3)
    answer = loop.send(Request("r", candidates=["a"], ts=T0))
    assert (answer.fallback, len(answer.items)) == ("model_error", 1)
    assert "default: version 3 has failed" in loop.ranker.problems()[0]


def test_the_scorer_can_tell_a_forgotten_profile():
    assert is_forgotten(encode_value(Profile(forgotten=True, forget_ts=T0, erased_until=T0)))
    assert not any(map(is_forgotten, [b"", encode_value(Profile())]))


def test_a_batch_is_answered_as_its_requests_would_be_one_by_one():
    loops = new_loop(), new_loop()
    for loop in loops:
        stock(loop)
        _, now = planted_traffic(loop, 2)
    asks = [
        Ask(Request(f"r{n}", f"u1-{n}", k=3, candidates=SHELF[n:] if n % 3 else None, ts=now), now, fallback)
        for n, fallback in enumerate([None, None, "late", None, None, "warming"])
    ]
    singly = [loops[0].ranker.answer(ask.request, ask.at, ask.fallback) for ask in asks]
    assert loops[1].ranker.answer_all(asks) == singly
    assert [answer.fallback for answer, _ in singly] == [ask.fallback for ask in asks]
