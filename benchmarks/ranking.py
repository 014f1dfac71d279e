"""Ranking quality on KuaiRand-Pure, 25 April to 4 May 2022: DRN beside the usual tools.

KUAIRAND=path/to/the/folder python -m benchmarks ranking

One request for each user, date and tab. The label is `is_click`, the test is the dates from 1 May, and every
scorer learns all the while.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import peers
from tidefeed.core.settings import REWARDS, Settings
from tidefeed.lab.evaluation.bootstrap import figure
from tidefeed.lab.evaluation.prequential import Period
from tidefeed.lab.evaluation.rows import rows_of
from tidefeed.lab.evaluation.run import Plan, Trial
from tidefeed.lab.evaluation.summary import Judge
from tidefeed.lab.evaluation.tables import show
from tidefeed.lab.history import History

SEEDS = (0, 1, 2)
METRICS = ("list_auc", "pooled_auc")
PEERS = {
    "running click rate": peers.click_rate,
    "Vowpal Wabbit": peers.vowpal_wabbit,
    "LightGBM, daily": peers.lightgbm,
    "LightGBM, with watch time and features": partial(peers.lightgbm, rich=True),
}


def print_row(name, list_auc, pooled_auc, seconds):
    print(f"{name:<42}{list_auc:<28}{pooled_auc:<28}{seconds}", flush=True)


def run_peers(history):
    lists = [logged for logged in history.lists if peers.is_test(logged.request_id)]
    judge = Judge(rows_of(lists, REWARDS, "click"), history.items, (5,), 0)
    for name, scorer in PEERS.items():
        began = time.process_time()
        scores = scorer(history)
        seconds = time.process_time() - began
        column = np.array([scores[logged.request_id, item] for logged in lists for item in logged.shown])
        draws = judge.draws(column)
        print_row(name, *(show(figure(draws[metric])) for metric in METRICS), f"{seconds:.0f}")


def run_drn(history):
    start = min(logged.ts for logged in history.lists if peers.is_test(logged.request_id))
    plan = Plan(Period(start), ["drn"], "click", (5,), only=lambda logged: peers.is_test(logged.request_id))
    found = []
    for seed in SEEDS:
        evaluation = Trial(history, Settings(learning={"seed": seed}), plan).run()
        result = evaluation.models["drn"]
        print_row(f"drn, seed {seed}", *(show(result.metrics[m]) for m in METRICS), f"{result.cpu_s:.0f}")
        found.append([*(result.metrics[metric].value for metric in METRICS), result.cpu_s])
    list_auc, pooled_auc, seconds = np.mean(found, axis=0)
    print_row("drn, mean", f"{list_auc:.4f}", f"{pooled_auc:.4f}", f"{seconds:.0f}")
    counts = evaluation.counts
    print(f"{counts['shown']:,} test rows, {counts['lists_with_both_labels']:,} lists with both labels")


def run(report):
    if "KUAIRAND" not in os.environ:
        sys.exit("set KUAIRAND to the folder with the KuaiRand-Pure log of 25 April to 4 May 2022")
    with tempfile.TemporaryDirectory() as folder:
        events = Path(folder) / "events.jsonl"
        convert = ["convert", "kuairand", os.environ["KUAIRAND"], "-o", events]
        subprocess.run([sys.executable, "-m", "tidefeed", *convert], check=True)
        history = History(events, Settings())
        print_row("", "list AUC", "pooled AUC", "CPU s")
        run_peers(history)
        run_drn(history)
