import numpy as np

from tests.support.offline import T0, new_loop, stock
from tidefeed.core.events import Request
from tidefeed.core.settings import Settings
from tidefeed.features.state import profile_key
from tidefeed.lab.evaluation.episodes import episodes_of, rerank
from tidefeed.lab.history import Logged
from tidefeed.serving.exploration import draw_greedy


def logged(name, user, ts, items, clicked=()):
    shown = dict.fromkeys(items, (None, None))
    return Logged(name, user, ts, shown=shown, kinds={item: ["click"] for item in clicked})


def test_an_episode_is_one_users_lists_up_to_a_silence():
    lists = [
        logged("r1", "u", 0, "ab"),
        logged("r2", "v", 5, "xy"),
        logged("r3", "u", 1700, "bc", "c"),
        logged("r4", "u", 3400, "d"),
        logged("r5", "u", 5200, "ef", "e"),
    ]
    found = {each.request_id: "".join(each.shown) for each in episodes_of(lists, 1800).values()}
    assert found == {"r1": "abcd", "r5": "ef"}


class Spy:
    def __init__(self):
        self.clicks = []

    def choose(self, snapshot, order, rng):
        self.clicks.append(snapshot.clicks)
        return draw_greedy(np.zeros(len(snapshot.ages)), order, 0, rng)


def test_each_page_sees_the_feedback_on_earlier_pages_and_the_real_state_sees_none():
    loop, spy, items = new_loop(model="trending"), Spy(), [f"sport{n}" for n in range(6)]
    stock(loop)
    loop.ranker.install("default", spy, 1)
    scores = rerank(loop, Settings(), Request("r", "u", ts=T0), logged("r", "u", T0, items, items), 2)
    assert (spy.clicks, sorted(scores.values())) == ([0, 2, 4], [-5, -4, -3, -2, -1, 0])
    assert list(scores) != items  # the logged order does not break ties
    assert (loop.advance(T0 + 9000), loop.timeline.state.get(profile_key("u"))) == ([], None)
    assert not loop.catalogue.counters.read(loop.catalogue.rows(items), T0 + 9000, T0 + 9000).any()
