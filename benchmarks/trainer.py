"""The trainer's CPU for each step, from transitions' bytes on, beside the torch step on ready tensors."""

import gc
import statistics
import time
from unittest.mock import patch

from benchmarks.models import cpu_us
from benchmarks.traffic import Traffic, warm_loop
from tidefeed.core.codec import encode
from tidefeed.core.records import decode_lesson
from tidefeed.core.settings import LearningSettings
from tidefeed.models import drn
from tidefeed.models.training import Training

WARM_UP, BATCH = 9000, 64  # lists; by then batches have their full size
ROUND = 1000  # lists


def learn(training, records):
    for raw in records:
        training.take(decode_lesson(raw))
        while training.tallies.owed >= BATCH:
            training.step()


def run(report):
    loop = warm_loop(Traffic(1_700_000_000.0))
    records = [encode(held.transition) for held in loop.trainings["default"].recent.held]
    training = Training(loop.ranker.surfaces["default"], settings := LearningSettings())
    learn(training, records[:WARM_UP])
    examples = training.latest_examples(BATCH)
    ready, rounds = drn.collate([example.now for example in examples]), []
    gc.freeze()  # as in a worker
    gc.set_threshold(20_000)
    for first in range(WARM_UP, len(records), ROUND):
        steps, began = training.tallies.steps, time.process_time()
        learn(training, records[first : first + ROUND])
        whole = (time.process_time() - began) / (training.tallies.steps - steps) * 1e6
        with patch.object(drn, "collate", lambda _: ready):
            rounds.append((whole, *cpu_us(lambda: training.learner.step(examples), rounds=1)))
    gc.unfreeze()
    whole, bare = map(statistics.median, zip(*rounds, strict=True))
    report.ratio("Trainer, CPU a step of 64 lists", whole, "its torch step", bare, "µs", at_most=2)
    report.figure("Trainer, at the full replay ratio", BATCH / settings.replay_ratio / whole * 1e6, "lists/s")
