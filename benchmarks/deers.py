"""DEERS with and without skips in the simulated shop, and the cost of serving it."""

from random import Random

import torch

from benchmarks.models import SEEDS, cpu_us, print_comparison
from tidefeed.core.events import Impression, Request, User
from tidefeed.core.settings import Settings
from tidefeed.features.deers import encode
from tidefeed.features.snapshot import observe
from tidefeed.features.state import profile_key
from tidefeed.lab.trial import START, Trial
from tidefeed.lab.worlds.shop import Shop
from tidefeed.models.deers_network import collate
from tidefeed.serving.policy import Order

LEARNING_STEPS, MEASURED_STEPS = 10, 10  # about 95 lists each
CONTENDERS = {
    "DEERS": {},
    "DEERS-p": {"variant": "DEERS-p"},
    "Untrained": {"learning": {"replay_ratio": 0.01}, "learning_rate": 1e-12},
    "Trending": {"model": "trending"},
}


def new_trial(seed, learning=None, **surface):
    surfaces = {"default": {"model": "deers"} | surface}
    trial = Trial(Shop(seed, START), Settings(surfaces=surfaces, learning={"seed": seed} | (learning or {})))
    for gate in trial.loop.gates.values():
        gate.saved.earned = True  # probation would let trending stand in for a weak contender
    return trial


def measure(trial):
    trial.play(LEARNING_STEPS, 2)
    return trial.play(MEASURED_STEPS, 2)


def quality():
    tallies = {name: [measure(new_trial(seed, **own)) for seed in SEEDS] for name, own in CONTENDERS.items()}
    for title, figure in (
        ("Reward a visit", lambda tally: tally.reward / tally.visits),
        ("Clicks a list", lambda tally: tally.clicks / tally.requests),
    ):
        print_comparison(title, {name: list(map(figure, each)) for name, each in tallies.items()})


def serving_times(**surface):
    """CPU for the policy, the unsplit module from the same snapshot and on ready tensors, and a request."""
    trial = new_trial(0, {"replay_ratio": 0.1}, **surface)
    trial.play(1)
    loop, now, products = trial.loop, trial.world.now, [f"default-p{n}" for n in range(120)]
    loop.send(User("keen", {"age": "forties"}, history=products[100:110], ts=now))
    loop.send(Impression("seen", products[110:], "keen", ts=now))
    request = Request("r", "keen", candidates=products[:100], context={"device": "phone"}, ts=now + 1)
    assert loop.ranker.answer(request, request.ts)[0].fallback is None
    served, learner = loop.ranker.surfaces["default"], loop.trainings["default"].learner
    profile, rows = loop.timeline.state.get(profile_key("keen")), loop.catalogue.rows(request.candidates)
    rule, length = Settings().learning.activeness, served.options.length
    snapshot = observe(loop.catalogue, rule, profile, {}, rows, request.ts, request.ts, served.options.view)
    assert len(snapshot.past.cards) == 2 * length
    policy, order, rng = served.new("policy", loop.gates["default"].release()), Order(10), Random(0)

    def tensors():
        return learner.tensors(collate([encode(snapshot, length)]))

    network, ready = learner.served(), tensors()
    with torch.inference_mode():
        return cpu_us(
            lambda: policy.choose(snapshot, order, rng),
            lambda: network(tensors()),
            lambda: network(ready),
            lambda: loop.ranker.answer(request, request.ts),
            repeats=15,
        )


def speed(report):
    for preset in ("default", "paper"):
        policy, unsplit, bare, whole = serving_times(preset=preset)
        report.ratio(f"DEERS, {preset}: ONNX policy", policy, "unsplit torch", unsplit, "µs", at_most=0.2)
        report.ratio(f"DEERS, {preset}: ONNX policy", policy, "torch on ready tensors", bare, "µs")
        report.figure(f"DEERS, {preset}: a whole request", whole, "µs", at_most=1000)


def run(report):
    torch.set_num_threads(1)
    quality()
    speed(report)
