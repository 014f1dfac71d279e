"""What the models' benchmarks share: comparisons over seeds, and CPU time."""

import statistics
import time

import numpy as np

from tidefeed.lab.trial import interval

SEEDS = range(5)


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
