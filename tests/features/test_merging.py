import pytest

from tests.support.offline import T0, new_loop, visit
from tidefeed.core.events import User
from tidefeed.core.parsing import Parser
from tidefeed.core.records import Erasure
from tidefeed.core.times import DAY
from tidefeed.features.state import profile_key


@pytest.fixture
def loop():
    loop = new_loop({"long_share": 1}, model="random")
    loop.send(User("ann", {"age": "old"}, ts=T0 - 50))
    visit(loop, "r0", "ann", T0 - 40, ["b"], clicks=bool)
    visit(loop, "r1", "guest", T0, ["a"], clicks=bool)
    return loop


def profile(loop, user):
    return loop.timeline.state.get(profile_key(user))


def test_a_guests_clicks_move_to_the_user_once_and_the_users_features_stay(loop):
    traits = profile(loop, "ann").traits
    for ts in (T0 + 10, T0 + 10, T0 + 20):
        loop.send(User("ann", merge_from=["guest"], ts=ts))
    assert profile(loop, "ann").clicks.items == ["b", "a"]
    assert profile(loop, "ann").traits == traits != b""
    assert profile(loop, "guest").clicks.items == []


def test_merging_a_user_into_themselves_erases_nothing(loop):
    traits, raw = profile(loop, "ann").traits, b'{"user_id": "ann", "merge_from": "ann"}'
    loop.send(Parser(["default"], ["click"]).record(User, raw, T0 + 10))
    assert (profile(loop, "ann").traits, profile(loop, "ann").clicks.items) == (traits, ["b"])


def test_a_merged_id_is_not_taken_for_a_user_who_left(loop):
    loop.send(User("ann", merge_from=["guest"], ts=T0 + 10))
    matured = [lesson.user for lesson in loop.advance(T0 + 2 * DAY) if lesson.activeness is not None]
    assert matured == ["ann"]


def test_forgetting_a_user_forgets_the_ids_that_were_merged_into_them(loop):
    loop.send(User("ann", merge_from=["guest"], ts=T0 + 10))
    loop.send(User("ann", forget=True, ts=T0 + 20))
    assert loop.advance(T0 + 2 * DAY) == [Erasure("ann"), Erasure("guest")]
    assert loop.timeline.state.keys("") == [profile_key("ann"), profile_key("guest")]


def test_nothing_is_merged_into_a_forgotten_user(loop):
    loop.send(User("ann", forget=True, ts=T0 + 5))
    loop.send(User("ann", merge_from=["guest"], ts=T0 + 10))
    assert (profile(loop, "ann").clicks.items, profile(loop, "guest").clicks.items) == ([], ["a"])
