"""Thirty simulated days of news readers, under DRN, its ablations, Vowpal Wabbit and trending.

python -m benchmarks readers
"""

import math
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import torch
import vowpalwabbit

from tidefeed.core.records import Transition
from tidefeed.core.settings import Settings
from tidefeed.features.drn import encode_request
from tidefeed.features.snapshot import shown
from tidefeed.lab.trial import Trial, interval
from tidefeed.lab.worlds.readers import Readers
from tidefeed.lab.worlds.visitors import START
from tidefeed.serving.exploration import draw_greedy
from tidefeed.serving.policy import ListOptions

SEEDS, STEPS, PUBLISH_EVERY = range(11, 16), 30 * 72, 6
PEER = "Vowpal Wabbit"
POLICIES = {
    "drn": {},
    "drn, γ = 0": {"gamma": 0},
    "drn, no activeness": {"beta": 0},
    PEER: {"model": "trending"},
    "trending": {"model": "trending"},
}
AUDIENCES = {100: list(POLICIES), 300: ["drn", PEER]}  # readers at the start


class Bandit:
    """Vowpal Wabbit's contextual bandit, with DRN's inputs, uniform share and slot in training."""

    def __init__(self, rate=0.25):  # the best of five from 0.005 to 0.5, on other seeds
        self._workspace = vowpalwabbit.Workspace(f"--cb_adf --cb_type mtr -q UA -b 22 -l {rate} --quiet")

    @staticmethod
    def _lines(snapshot):
        feed = encode_request(snapshot)
        user = " ".join(map(str, np.frombuffer(snapshot.tokens, np.uint16).tolist()))
        lines = [f"shared |U {user}"]
        for tokens, action in zip(snapshot.item_tokens, feed["action"].tolist(), strict=True):
            item = " ".join([str(token) for token in memoryview(tokens).cast("H") if token])
            dense = " ".join(
                [f"{n}:{value:.3f}" for n, value in enumerate(action) if value > 1e-3 or value < -1e-3]
            )
            lines.append(f"|A {item} |D {dense}")
        lines[0] += " |S " + " ".join(f"{n}:{value:.3f}" for n, value in enumerate(feed["state"][0].tolist()))
        return lines

    def choose(self, snapshot, order, rng):
        costs = np.array(self._workspace.predict(self._lines(snapshot)))
        return draw_greedy(-costs, order, ListOptions().uniform_share, rng)

    def learn(self, lesson):
        shared, *actions = self._lines(shown(lesson.step))
        for action, slot, reward in zip(actions, lesson.slots, lesson.rewards, strict=True):
            self._workspace.learn([shared, f"0:{-reward}:1 {action} |P depth:{math.log1p(slot):.3f}"])


def play(readers, name, seed):
    """Clicks for each starting reader, the click rate, and the readers who are still active."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    world = Readers(seed, START, readers=readers, candidates=40)
    trial = Trial(world, Settings(learning={"seed": seed}, surfaces={"default": POLICIES[name]}))
    if name == PEER:
        peer = Bandit()
        trial.loop.ranker.install("default", peer, 1)
        for _ in range(STEPS):
            for lesson in trial.step():
                if isinstance(lesson, Transition) and lesson.revision == 0:
                    peer.learn(lesson)
    else:
        trial.play(STEPS, PUBLISH_EVERY)
    return world.tally.clicks / readers, world.tally.clicks / world.tally.shown, world.active_readers


def run(_report):
    for readers, names in AUDIENCES.items():
        compare(readers, names)


def compare(readers, names):
    with ProcessPoolExecutor() as pool:
        runs = list(pool.map(play, *zip(*product([readers], names, SEEDS), strict=True)))
    results = dict(zip(names, np.reshape(runs, (len(names), len(SEEDS), 3)), strict=True))
    print(f"{readers} simulated | clicks each | click rate | active at the end | drn's lead | in active")
    for name, own in results.items():
        lead = results["drn"] - own
        print(" | ".join([name, *map(interval, own.T), interval(lead[:, 0]), interval(lead[:, 2])]))
    print(f"drn's clicks over {PEER}'s: {interval(results['drn'][:, 0] / results[PEER][:, 0])}", flush=True)
