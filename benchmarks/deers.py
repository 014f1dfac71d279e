"""DEERS with and without skips in the simulated shop, and the cost of serving it."""

from benchmarks.models import (
    SEEDS,
    UNTRAINED,
    measure,
    new_trial,
    print_comparison,
    report_serving,
    snapshot_of,
)
from tidefeed.core.events import Impression, Request, User
from tidefeed.features.deers import encode
from tidefeed.lab.worlds.shop import Shop
from tidefeed.models.deers_network import collate

LEARNING_STEPS, MEASURED_STEPS = 10, 20  # about 100 lists each
CONTENDERS = {
    "DEERS": {},
    "DEERS-p": {"variant": "DEERS-p"},
    "Untrained": UNTRAINED,
    "Trending": {"model": "trending"},
}


def play(seed, model="deers", **surface):
    return measure(new_trial(Shop, seed, model=model, **surface), LEARNING_STEPS, MEASURED_STEPS)


def quality():
    tallies = {name: [play(seed, **own) for seed in SEEDS] for name, own in CONTENDERS.items()}
    for title, figure in (
        ("Reward a visit", lambda tally: tally.reward / tally.visits),
        ("Clicks a list", lambda tally: tally.clicks / tally.requests),
    ):
        print_comparison(title, {name: list(map(figure, each)) for name, each in tallies.items()})


def _time(report, preset):
    """100 candidates, for a user whose two streams are full."""
    trial = new_trial(Shop, 0, {"replay_ratio": 0.1}, model="deers", preset=preset)
    trial.play(1)
    loop, now, products = trial.loop, trial.world.now, [f"default-p{n}" for n in range(120)]
    loop.send(User("keen", {"age": "forties"}, history=products[100:110], ts=now))
    loop.send(Impression("seen", products[110:], "keen", ts=now))
    request = Request("r", "keen", candidates=products[:100], context={"device": "phone"}, ts=now + 1)
    learner, length = loop.trainings["default"].learner, loop.ranker.surfaces["default"].options.length
    assert len(snapshot_of(loop, request).past.cards) == 2 * length

    def tensors(snapshot):
        return [learner.tensors(collate([encode(snapshot, length)]))]

    report_serving(report, f"DEERS, {preset}", loop, request, tensors, targets=preset == "default")


def speed(report):
    for preset in ("default", "paper"):
        _time(report, preset)


def run(report):
    quality()
    speed(report)
