"""What swapping versions does to p99, for requests without candidates on a million items."""

import threading
import time
from contextlib import closing
from itertools import cycle

from benchmarks.latency import ROUNDS, SECONDS, WINDOW_S, Load, percentiles, prepare
from benchmarks.live import live
from benchmarks.retrieval import items
from benchmarks.traffic import Traffic
from tidefeed.core.versions import Versions, pin

ITEMS, RATE, EVERY_S = 1_000_000, 200, 5


def swap(system, numbers, stopping):
    for version in cycle(numbers):
        if stopping.wait(EVERY_S / 2):
            return
        pin(system.sender, "default", version)
        stopping.wait(EVERY_S / 2)


def is_idle(system):
    began = system.cpu("scorer")
    time.sleep(2)
    return system.cpu("scorer") - began < 0.3


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S}) as system:
        system.publish(items(0, ITEMS, ITEMS))
        prepare(system, traffic)
        with closing(Versions(system.kafka).catch_up()) as versions:
            numbers = [each.version for each in versions.newest_first("default")[1::-1]]
        rounds = []
        with closing(Load(system.kafka, traffic)) as load:
            load.run((1, RATE), candidates=None)
            system.until(lambda: is_idle(system))  # the index is built
            load.run((SECONDS, RATE), candidates=None)
            for _ in range(ROUNDS + 2):
                steady = load.run((SECONDS, RATE), candidates=None)[0]
                swapper = threading.Thread(target=swap, args=(system, numbers, stopping := threading.Event()))
                swapper.start()
                latencies, answers = load.run((SECONDS, RATE), candidates=None)
                stopping.set()
                swapper.join()
                assert {answer["version"] for answer in answers} == set(numbers)
                rounds.append((latencies, steady))
        memory = system.process("scorer").memory_info().rss / 1e6
    swapping, steady = map(percentiles, zip(*rounds, strict=True))
    for index, (which, limit) in enumerate((("p50", None), ("p99", 2))):
        report.excess(
            f"{which}, a swap every {EVERY_S} s", swapping[index], "no swaps", steady[index], "ms", limit
        )
    report.figure("The scorer's memory", memory, "MB")
