"""DEAR in its simulated feed against no ads and two rules, and what an ad decision costs."""

from random import Random

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.models import SEEDS, UNTRAINED, cpu_us, measure, new_trial, print_comparison
from tidefeed.core.events import Ad, Click, Impression, Item, Request, User
from tidefeed.core.settings import Settings
from tidefeed.features.snapshot import unpack_snapshot
from tidefeed.lab.loop import Loop
from tidefeed.lab.trial import START
from tidefeed.lab.worlds.adfeed import AdFeed
from tidefeed.models.dear_batches import collate, situation

LEARNING_STEPS, MEASURED_STEPS = 20, 10  # about 150 lists each
CONTENDERS = {
    "DEAR": {"ads": "dear"},
    "No ads": {},
    "Best paying, slot 2": {"ads": "best_paying"},
    "Random": {"ads": "random"},
    "DEAR, paper": {"ads": "dear", "ad_options": {"preset": "paper"}},
    "Untrained": {"ads": "dear", "learning": UNTRAINED["learning"], "ad_options": {"learning_rate": 1e-12}},
}
# The paper's measures: for a visit, R_ad, R_ex, and their sum at α = 1.
MEASURES = {
    "Income a visit": lambda tally: tally.income / tally.visits,
    "Retention a visit": lambda tally: (2 * tally.stays - tally.requests) / tally.visits,
    "Sum a visit": lambda tally: (tally.income + 2 * tally.stays - tally.requests) / tally.visits,
    "Expected sum a list": lambda tally: tally.reward / tally.requests,
    "Share of lists with an ad": lambda tally: tally.ads / tally.requests,
}


def play(seed, **surface):
    return measure(new_trial(AdFeed, seed, model="trending", **surface), LEARNING_STEPS, MEASURED_STEPS)


def quality():
    tallies = {name: [play(seed, **own) for seed in SEEDS] for name, own in CONTENDERS.items()}
    for title, figure in MEASURES.items():
        print_comparison(title, {name: list(map(figure, each)) for name, each in tallies.items()})


def _seasoned(preset):
    """A loop with a trained version, and a request by a user with full histories."""
    surface = {"model": "trending", "ads": "dear", "ad_load": 1, "ad_options": {"preset": preset}}
    loop = Loop(Settings(surfaces={"default": surface}))
    posts, ads = [f"post{n}" for n in range(100)], [f"ad{n}" for n in range(100)]
    for n, item in enumerate(posts + ads):
        fields = {"ad": Ad(n / 50)} if item in ads else {}
        loop.send(Item(item, f"a title of some words, number {n}", n % 9, provider=n % 7, ts=START, **fields))
    loop.send(User("u", {"age": 30, "city": "Bergen"}, ts=START))
    for n in range(50):
        ts = START + 1 + 5 * n
        shown = loop.send(Request(f"r{n}", "u", candidates=posts, ads=ads[10 + n : 15 + n], ts=ts)).items
        loop.send(Impression(f"r{n}", [item.item_id for item in shown], "u", ts=ts + 1))
        loop.send(Click(shown[n % 10].item_id, f"r{n}", "u", ts=ts + 2))
    loop.advance(START + 3000)
    return loop, Request("timed", "u", candidates=posts, ads=ads[:10], context={"os": "ios"}, ts=START + 3001)


def _time(report, preset):
    loop, request = _seasoned(preset)
    ranker, name, rng = loop.ranker, "default+ads", Random(0)

    def whole():
        ranker.forget("u")  # or the caps would soon leave it no ads to score
        return ranker.answer(request, request.ts)[1]

    snapshot = unpack_snapshot(whole().ad.snapshot)
    assert len(snapshot.ages) - snapshot.listed == 10
    snapshot.serials = np.arange(len(snapshot.ages)) + 10_000
    snapshot.past = replace(snapshot.past, serials=np.arange(len(snapshot.past.cards)) + 20_000)
    policy, learner = ranker._policies[name][0], loop.trainings[name].learner
    network, length = learner.served(), ranker.surfaces[name].options.length
    batch = learner.tensors(collate([situation(snapshot, length)]))
    with torch.inference_mode():
        placing, unsplit, module, answering = cpu_us(
            lambda: policy.place(snapshot, 0, rng),
            lambda: network.ledger.q(*network(learner.tensors(collate([situation(snapshot, length)])))),
            lambda: network.ledger.q(*network(batch)),
            whole,
            repeats=15,
        )
    title, (share, budget) = f"DEAR, {preset}", (0.2, 1000) if preset == "default" else (None, None)
    report.ratio(f"{title}: ONNX policy", placing, "unsplit torch", unsplit, "µs", at_most=share)
    report.ratio(f"{title}: ONNX policy", placing, "torch on ready tensors", module, "µs")
    report.figure(f"{title}: a whole request, on trending", answering, "µs", at_most=budget)


def speed(report):
    torch.set_num_threads(1)
    for preset in ("default", "paper"):
        _time(report, preset)


def run(report):
    quality()
    speed(report)
