"""Requests without candidates, and the upkeep between them, on a small and on a large made-up catalogue.

RETRIEVAL_ITEMS=10000,50000 tries other sizes. A stall is the serving thread's CPU time in one call.
"""

import gc
import os
import time
from types import SimpleNamespace

import numpy as np
import psutil

from benchmarks.traffic import load_version
from tidefeed.core.codec import encode
from tidefeed.core.events import Click, Impression, Item, Request
from tidefeed.core.settings import Settings
from tidefeed.core.times import DAY
from tidefeed.core.topics import home_partition
from tidefeed.export.bundles import Exporter
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import Tally
from tidefeed.features.profile import Profile
from tidefeed.features.state import encode_value, profile_key
from tidefeed.lab.loop import Loop
from tidefeed.serving.neighbours import embed
from tidefeed.serving.profiles import Profiles
from tidefeed.serving.ranker import Ranker

START = 1_700_000_000.0
USERS, REQUESTS, RARE, QUERIES = 5000, 1000, 60, 200
PER_TOPIC = 200  # items
BURST = 48  # records that a serving scorer takes at a time


def items(first, end, total):
    """Titles mix their topic's words with common ones. One topic in ten has vectors in place of them."""
    rng, topics = np.random.default_rng(first), total // PER_TOPIC
    own, common = rng.integers(12, size=(end - first, 4)), rng.zipf(1.3, (end - first, 4))
    for n, mine, others in zip(range(first, end), own.tolist(), common.tolist(), strict=True):
        topic, vector = n % topics, []
        if topic % 10 == 0:
            vector = (np.random.default_rng(topic).normal(size=32) + 0.6 * rng.normal(size=32)).tolist()
        yield Item(
            f"item{n}",
            " ".join([f"t{topic}w{word}" for word in mine] + [f"w{word}" for word in others]),
            "rare" if n % (total // RARE) == 7 else f"c{topic % 40}",
            f"t{topic}",
            f"p{n * 7919 % 503}",
            vector=vector,
            ts=START - 30 * DAY * (1 - n / total),
        )


def records(first, end, total):
    return [
        SimpleNamespace(topic="catalogue", partition=0, key=b"", value=encode(item))
        for item in items(first, end, total)
    ]


def trained_bundle():
    loop = Loop(Settings(learning={"replay_ratio": 0.05}))
    loop.catalogue.put_all(items(0, 1000, 1000))
    for n in range(300):
        shown = [f"item{(7 * n + slot) % 1000}" for slot in range(10)]
        loop.send(Impression(f"r{n}", shown, f"user{n}", ranker="earlier", ts=START + n))
        loop.send(Click(shown[n % 10], f"r{n}", f"user{n}", ts=START + n + 1))
    loop.advance(START + 1000, publish=False)
    training = loop.trainings["default"]
    return Exporter().export(*training.learner.graphs(*training.latest_examples(1)))


def readers(total, rng):
    """Each has clicked 30 items of three topics, the popular ones more often, and was shown 20 others."""
    profiles, tally, topics, stored = Profiles(4), Tally(), total // PER_TOPIC, []
    profiles.hold({0, 1, 2, 3})
    for user in (f"user{n}" for n in range(USERS)):
        liked = rng.choice(rng.integers(topics, size=3), 30) + topics * (rng.zipf(1.3, 30) % PER_TOPIC)
        clicked, skipped = ([f"item{n}" for n in each] for each in (liked, rng.integers(total, size=20)))
        profile, ts = Profile(), START - rng.uniform(60, DAY / 2)
        profile.clicks.add(ts, clicked)
        profile.shown.add(ts, clicked + skipped)
        tally.add(clicked, ts, ts, clicked=1)
        tally.add(clicked + skipped, ts, ts, shown=1)
        stored.append((home_partition(user, 4), profile_key(user), encode_value(profile)))
    profiles.write(stored)
    return profiles, [block for _, block in tally.drain()]


def timed(call, *arguments):
    """Milliseconds of this thread's CPU, and the result."""
    began = time.thread_time()
    result = call(*arguments)
    return (time.thread_time() - began) * 1000, result


def resident_mb():
    return psutil.Process().memory_info().rss / 1e6


def load(catalogue, total):
    """In a starting scorer's batches. The time to make the records is left out."""
    return sum(
        timed(catalogue.apply_all, records(first, min(first + 2000, total), total))[0]
        for first in range(0, total, 2000)
    )


def worst_growth(total):
    """Bare items, in a serving scorer's batches, which passes every size at which something is enlarged."""
    catalogue = Catalogue(Settings())
    return max(
        timed(catalogue.put_all, [Item(f"item{n}", ts=START) for n in range(first, first + BURST)])[0]
        for first in range(0, total, BURST)
    )


def recall(catalogue, neighbours, rng):
    """The share of the ten nearest, by exact search, that the index has among its 40."""
    queries, cosines = embed(catalogue, rng.integers(catalogue.size, size=QUERIES)), []
    for first in range(0, catalogue.size, 10_000):
        part = queries @ embed(catalogue, np.arange(first, min(first + 10_000, catalogue.size))).T
        cosines.append(np.partition(part, -11)[:, -11:].copy())
    floors = np.sort(np.concatenate(cosines, axis=1))[:, -11] - 1e-5  # the query itself is one of the eleven
    found = [
        embed(catalogue, neighbours.near(np.rint(127 * query).astype(np.int8), 40)[0]) @ query
        for query in queries
    ]
    return np.mean(
        [np.clip((each >= floor).sum() - 1, 0, 10) / 10 for each, floor in zip(found, floors, strict=True)]
    )


def measure(report, total, bundle):
    def figure(name, *rest, **target):
        report.figure(f"{total:,}: {name}", *rest, **target)

    rng, settings = np.random.default_rng(0), Settings()
    profiles, blocks = readers(total, rng)
    catalogue, before = Catalogue(settings), resident_mb()
    figure("load, CPU", load(catalogue, total) / 1000, "s")
    figure("catalogue", resident_mb() - before, "MB")
    before = resident_mb()
    figure("2,000 counts, worst", max(timed(catalogue.count, 0, block)[0] for block in blocks), "ms")
    figure("counters", resident_mb() - before, "MB")
    ranker = Ranker(settings, catalogue, profiles.get, 0)
    ranker.retriever.follow(profiles.users)
    load_version(ranker, bundle)
    now = START

    def ask(**fields):
        nonlocal now
        now += 0.002
        request = Request("r", f"user{rng.integers(USERS)}", ts=now, **fields)
        cost, (answer, _) = timed(ranker.answer, request, now)
        assert answer.fallback is None
        assert len(answer.items) == 10
        return cost

    def similar():
        return {"similar_to": f"item{rng.integers(total)}"}

    before, early, chores = resident_mb(), [ask()], []
    while not ranker.retriever.neighbours.whole:
        chores.append(timed(ranker.retriever.tend)[0])
        if len(chores) % 200 == 0:
            early += [ask(), ask(**similar())]
        ranker.retriever.neighbours.wait()
    figure("index, CPU", sum(chores) / 1000, "s")
    figure("index and the rest", resident_mb() - before, "MB")
    figure("first request", early[0], "ms")
    figure("request while indexing", 1000 * np.mean(early), "µs")
    stalls = list(early)
    for name, fields in {
        "with 120 candidates named": lambda: {
            "candidates": [f"item{n}" for n in rng.integers(total, size=120)]
        },
        "request": dict,
        "with similar_to": similar,
        "with a rare category": lambda: {"categories": ["rare"]},
        "with a common category": lambda: {"categories": ["c3"]},
        "with 5,000 excluded": lambda: {"exclude": [f"item{total - n}" for n in range(1, 5001)]},
    }.items():
        costs = []
        for _ in range(REQUESTS // (10 if "excluded" in name else 1)):
            costs.append(ask(**fields()))
            chores.append(timed(ranker.retriever.tend)[0])
        figure(
            name, 1000 * np.mean(costs), "µs", at_most=None if "excluded" in name or "named" in name else 2000
        )
        stalls += costs
    figure("request, p99", np.percentile(stalls, 99), "ms")
    figure("request, worst", max(stalls), "ms")
    figure("chore, p99", np.percentile(chores, 99), "ms")
    figure("chore, worst", max(chores), "ms")
    figure("recall of the ten nearest", 100 * recall(catalogue, ranker.retriever.neighbours, rng), "%")


def run(report):
    bundle = trained_bundle()
    gc.freeze()  # as in a worker
    gc.set_threshold(20_000)
    sizes = list(map(int, os.environ.get("RETRIEVAL_ITEMS", "10000,1000000").split(",")))
    for total in sizes:
        measure(report, total, bundle)
    report.figure(f"{sizes[-1]:,}: growth, worst", worst_growth(sizes[-1]), "ms")
    gc.unfreeze()
