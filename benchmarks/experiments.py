"""How often an experiment on simulated readers gives a verdict: for equal arms, and DRN against random.

python -m benchmarks experiments
"""

import numpy as np
import torch

from tidefeed.core import experiments
from tidefeed.core.settings import Settings
from tidefeed.lab.trial import Trial
from tidefeed.lab.worlds.readers import Readers
from tidefeed.lab.worlds.visitors import START

RUNS = 200


def verdicts(seed, control, other, steps, **world):
    surface = {"model": control, "arms": {f"b{seed}": {"model": other}}}
    trial = Trial(Readers(seed, START, **world), Settings(surfaces={"default": surface}))
    trial.play(steps, 3)
    arm = experiments.report([trial.loop.timeline.progress])[1]
    return [getattr(arm, measure).verdict for measure in experiments.MEASURES]


def run(report):
    torch.set_num_threads(1)
    claims = [
        [bool(each) for each in verdicts(seed, "random", "random", 24, readers=150, candidates=6)]
        for seed in range(RUNS)
    ]
    for measure, share in zip(experiments.MEASURES, np.mean(claims, 0), strict=True):
        report.figure(f"Verdicts in {RUNS} A/A runs, {measure}", 100 * share, "%")
    found = verdicts(1, "random", "drn", 144, readers=400)
    print("drn against random:", dict(zip(experiments.MEASURES, found, strict=True)))
