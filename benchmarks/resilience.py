"""How long the scorer takes to be itself again: after an overload, and after another scorer is killed."""

import time
from contextlib import closing

import numpy as np

from benchmarks.latency import RATE, WINDOW_S, Load, prepare
from benchmarks.live import live
from benchmarks.traffic import Traffic

OVERLOAD_S, AFTER_S = 60, 20
NORMAL_MS = 100  # far above any usual answer, and far below one that has queued


def back_after(latencies, answers):
    """Seconds from the start of a run at the usual rate to its last answer that was slow or a fallback."""
    (bad,) = ((latencies > NORMAL_MS) | ["fallback" in answer for answer in answers]).nonzero()
    return max((n / RATE + latencies[n] / 1000 for n in bad), default=0.0)


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S, "replay_ratio": 0.5}) as system:
        prepare(system, traffic)
        with closing(Load(system.kafka, traffic)) as load:
            load.run((10, RATE))
            latencies, _ = load.run((1, 20_000), deadline_ms=60_000)
            capacity = round(len(latencies) / (1 + latencies[-1] / 1000))
            latencies, answers = load.run((OVERLOAD_S, 2 * capacity), (AFTER_S, RATE))
            calm = -AFTER_S * RATE
            late = np.mean([answer.get("fallback") == "late" for answer in answers[:calm]])
            report.figure("One scorer's capacity, sharing the machine", capacity, "requests/s")
            report.figure(f"Answered `late` in {OVERLOAD_S} s at twice that", 100 * late, "%")
            report.figure("Back to normal after it", back_after(latencies[calm:], answers[calm:]), "s", 5)

            system.settle()
            system.deployment.start_worker("scorer", "second")
            system.deployment.wait_until_ready()
            load.run((10, RATE))
            system.process("second").kill()
            latencies, answers = load.run((AFTER_S, RATE))
            report.figure(
                "Back to normal after kill -9 of one of two", back_after(latencies, answers), "s", 10
            )
