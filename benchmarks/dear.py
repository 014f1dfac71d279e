"""DEAR in its simulated feed against no ads and two rules, and what an ad decision costs."""

from random import Random

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.models import SEEDS, cpu_us, print_comparison
from tidefeed.core.events import Ad, Click, Impression, Item, Request, User
from tidefeed.core.settings import Settings
from tidefeed.features.snapshot import unpack_snapshot
from tidefeed.lab.loop import Loop
from tidefeed.lab.trial import START, Trial
from tidefeed.lab.worlds.adfeed import AdFeed
from tidefeed.models.dear_batches import collate, situation

LEARNING_STEPS, JUDGED_STEPS = 10, 10
CONTENDERS = {"dear": "dear", "no ads": None, "best_paying": "best_paying", "random": "random"}
# The paper's measures: for a visit, R_ad, R_ex, and their sum at α = 1.
MEASURES = {
    "Income per visit": lambda tally: tally.income / tally.visits,
    "Retention per visit": lambda tally: (2 * tally.stays - tally.requests) / tally.visits,
    "Sum per visit": lambda tally: (tally.income + 2 * tally.stays - tally.requests) / tally.visits,
    "Income per list": lambda tally: tally.income / tally.requests,
    "Share of lists followed by another": lambda tally: tally.stays / tally.requests,
    "Share of lists with an ad": lambda tally: tally.ads / tally.requests,
}


def play(seed, ads):
    trial = Trial(AdFeed(seed, START), Settings(surfaces={"default": {"model": "trending", "ads": ads}}))
    trial.play(LEARNING_STEPS, publish_every=2)
    return trial.play(JUDGED_STEPS, publish_every=2)


def compare():
    tallies = {name: [play(seed, ads) for seed in SEEDS] for name, ads in CONTENDERS.items()}
    for title, measure in MEASURES.items():
        print_comparison(title, {name: list(map(measure, each)) for name, each in tallies.items()})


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


@torch.no_grad()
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
    placing, unsplit, module, answering = cpu_us(
        lambda: policy.place(snapshot, 0, rng),
        lambda: network.ledger.q(*network(learner.tensors(collate([situation(snapshot, length)])))),
        lambda: network.ledger.q(*network(batch)),
        whole,
    )
    report.ratio(f"DEAR ({preset}), 10 ads", placing, "torch, from the snapshot", unsplit, "µs", at_most=0.2)
    report.ratio(f"DEAR ({preset}), 10 ads", placing, "torch, from ready tensors", module, "µs")
    report.figure(f"DEAR ({preset}) on trending, whole request", answering, "µs", at_most=1000)


def speed(report, presets=("default", "paper")):
    torch.set_num_threads(1)
    for preset in presets:
        _time(report, preset)


def run(report):
    speed(report)
    compare()
