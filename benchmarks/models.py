"""What the models' benchmarks share: trials, comparisons over seeds, and CPU time."""

import statistics
import time
from random import Random

import numpy as np
import torch

from tidefeed.core.settings import Settings
from tidefeed.features.snapshot import observe
from tidefeed.features.state import profile_key
from tidefeed.lab.trial import START, Trial, interval
from tidefeed.serving.policy import Order

torch.set_num_threads(1)  # as in the trainer
torch.set_flush_denormal(True)

SEEDS = range(5)
# A version needs one step before it is published, and this makes that step move nothing.
UNTRAINED = {"learning": {"replay_ratio": 0.001}, "learning_rate": 1e-12}


def new_trial(world, seed, learning=None, **surface):
    """`world` is a class, and `surface` holds the settings of its one surface."""
    settings = Settings(surfaces={"default": surface}, learning={"seed": seed} | (learning or {}))
    trial = Trial(world(seed, START), settings)
    for gate in trial.loop.gates.values():
        gate.saved.earned = True  # probation would let trending stand in for a weak contender
    return trial


def measure(trial, learning_steps, measured_steps):
    """The tally of the later steps. Learning goes on through them, with a version every second step."""
    trial.play(learning_steps, publish_every=2)
    return trial.play(measured_steps, publish_every=2)


def print_comparison(measure, results):
    """`results` maps each contender to its figure for each seed. The first is compared with the others."""
    first, ours = next(iter(results.items()))
    print(f"\n| Simulated | {measure} | Lead of {first} |\n|---|---|---|")
    for name, theirs in results.items():
        lead = "" if name == first else interval(np.subtract(ours, theirs))
        print(f"| {name} | {interval(theirs)} | {lead} |", flush=True)


def cpu_us(*calls, rounds=7, repeats=40):
    """The median CPU time of each call. Rounds are interleaved, so the machine's moods fall on all alike."""

    def once(call):
        call()
        began = time.process_time()
        for _ in range(repeats):
            call()
        return (time.process_time() - began) / repeats * 1e6

    return list(map(statistics.median, zip(*([*map(once, calls)] for _ in range(rounds)), strict=True)))


def snapshot_of(loop, request):
    """What the default surface's policy is given for this request, which a model must answer."""
    assert loop.ranker.answer(request, request.ts)[0].fallback is None
    profile, rows = (
        loop.timeline.state.get(profile_key(request.user_id)),
        loop.catalogue.rows(request.candidates),
    )
    rule, view = Settings().learning.activeness, loop.ranker.surfaces["default"].options.view
    return observe(loop.catalogue, rule, profile, {}, rows, request.ts, request.ts, view)


def report_serving(report, name, loop, request, tensors, *, targets=True):
    """Times the default surface's policy, its unsplit torch module, and a whole request.

    `tensors(snapshot)` gives the module's arguments. The policy's time includes building its own inputs and
    drawing the list, so the module is timed both from the same snapshot and on ready tensors.
    """
    snapshot, order, rng = snapshot_of(loop, request), Order(10), Random(0)
    policy = loop.ranker.surfaces["default"].new("policy", loop.gates["default"].release())
    network, ready = loop.trainings["default"].learner.served(), tensors(snapshot)
    with torch.inference_mode():
        split, unsplit, bare, whole = cpu_us(
            lambda: policy.choose(snapshot, order, rng),
            lambda: network(*tensors(snapshot)),
            lambda: network(*ready),
            lambda: loop.ranker.answer(request, request.ts),
            repeats=15,
        )
    share, budget = (0.2, 1000) if targets else (None, None)
    report.ratio(f"{name}: ONNX policy", split, "unsplit torch", unsplit, "µs", at_most=share)
    report.ratio(f"{name}: ONNX policy", split, "torch on ready tensors", bare, "µs")
    report.figure(f"{name}: a whole request", whole, "µs", at_most=budget)
