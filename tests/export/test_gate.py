import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support.offline import SHELF, T0, new_loop, planted_traffic, scores, stock, visit
from tidefeed.core.errors import DamagedError
from tidefeed.core.events import User
from tidefeed.export.gate import REJECTIONS, Gate, clearly_worse
from tidefeed.export.probation import UnearnedError, judge


def poison(loop, how):
    learner = loop.trainings["default"].learner
    with torch.no_grad():
        for network in (learner.online, learner.average):
            how(network)


POISONS = {
    "NaN": lambda network: network.embed.table.weight[1234].fill_(math.nan),
    "huge": lambda network: network.from_action.weight.mul_(1e4),
    "backwards": lambda network: network.outputs.weight.neg_(),
    "wiped": lambda network: network.embed.table.weight.zero_(),
}


@pytest.mark.parametrize("how", POISONS)
def test_a_poisoned_version_never_serves_and_training_recovers(how):
    loop = new_loop()
    stock(loop)
    _, now = planted_traffic(loop, 14)
    good = loop.ranker.version("default")
    assert good >= 12
    poison(loop, POISONS[how])
    for attempt in range(REJECTIONS):
        loop.advance(now + attempt)
        assert loop.ranker.version("default") == good
    _, now = planted_traffic(loop, 2, start=15)
    assert loop.ranker.version("default") == good + 2
    loop.send(User("u", {"age": "old"}, ts=now))
    found = scores(loop, "u", SHELF, now + 1)
    assert "art" in max(found, key=found.get)


def test_a_bundle_that_does_not_agree_with_torch_is_refused():
    loop = new_loop()
    stock(loop)
    planted_traffic(loop, 1, publish=False)
    surface = loop.ranker.surfaces["default"]
    bundle = Gate(surface, loop.trainings["default"]).release()
    bundle.graphs["main.request"].expected = bundle.graphs["main.request"].expected + 0.01
    with pytest.raises(DamagedError, match="does not agree with torch"):
        surface.new("policy", bundle)
    bundle.graphs["main.item"].onnx = b"not a graph"
    with pytest.raises(DamagedError, match="does not run"):
        surface.new("policy", bundle)


def test_chance_alone_does_not_reject_a_version():
    rng = np.random.default_rng(0)
    pairs = (rng.exponential(size=(2, 20)) for _ in range(1000))
    assert sum(clearly_worse(*pair) for pair in pairs) < 15


def test_the_fallback_serves_until_a_version_orders_items_as_well_as_it_does():
    loop = new_loop()
    stock(loop)
    for n in range(200):
        visit(loop, f"r{n}", f"u{n}", T0 + n)
    loop.advance(T0 + 590)
    with pytest.raises(UnearnedError, match="0 clicks"):
        loop.gates["default"].release()
    assert visit(loop, "early", "u", T0 + 595).fallback == "no_model"
    lessons, now = planted_traffic(loop, 6, start=1)
    assert visit(loop, "later", "u", now).fallback is None
    policy = loop.ranker.surfaces["default"].new("policy", loop.gates["default"].release())
    upside_down = SimpleNamespace(score=lambda snapshot: -policy.score(snapshot))
    with pytest.raises(UnearnedError, match="against the fallback's"):
        judge(upside_down, lessons)
