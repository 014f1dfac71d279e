"""DKN with and without knowledge in the simulated newsroom, and the cost of serving it.

`python -m benchmarks.dkn FOLDER` instead trains and tests it on the authors' sample.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.models import (
    SEEDS,
    UNTRAINED,
    measure,
    new_trial,
    print_comparison,
    report_serving,
    snapshot_of,
)
from tidefeed.core.codec import encode
from tidefeed.core.events import Request, User
from tidefeed.lab.convert.dkn import TEST_FROM
from tidefeed.lab.graph.build import Embedding, Graph, assemble
from tidefeed.lab.trial import START
from tidefeed.lab.worlds.newsroom import Newsroom
from tidefeed.models.translations import embed

LEARNING_STEPS, MEASURED_STEPS = 14, 10  # about 85 lists each


def write_graph(seed, folder):
    """As `tidefeed graph` does by default."""
    graph, path = Graph.of(Newsroom(seed, START).triples()), Path(folder, f"{seed}.graph")
    entities = Embedding(graph.ids, embed(graph.triples, "transd", 32, 100)[0])
    path.write_bytes(encode(assemble({"entities": entities, "contexts": graph.contexts(entities)}, None, 32)))
    return path


def clicks_a_list(seed, model="dkn", **surface):
    tally = measure(new_trial(Newsroom, seed, model=model, **surface), LEARNING_STEPS, MEASURED_STEPS)
    return tally.clicks / tally.requests


def quality():
    with tempfile.TemporaryDirectory() as folder:
        graphs = [write_graph(seed, folder) for seed in SEEDS]
        contenders = {
            "DKN with the graph": lambda seed: clicks_a_list(seed, graph=graphs[seed]),
            "No graph file": clicks_a_list,
            "Without knowledge": lambda seed: clicks_a_list(seed, knowledge="none"),
            "Untrained, with the graph": lambda seed: clicks_a_list(seed, graph=graphs[seed], **UNTRAINED),
            "Untrained, no graph file": lambda seed: clicks_a_list(seed, **UNTRAINED),
            "Trending": lambda seed: clicks_a_list(seed, model="trending"),
        }
        results = {name: list(map(play, SEEDS)) for name, play in contenders.items()}
    print_comparison("Clicks a list", results)


def _time(report, preset, graph):
    """100 candidates, for a reader with a full history."""
    trial = new_trial(Newsroom, 0, {"replay_ratio": 0.1}, model="dkn", preset=preset, graph=graph)
    trial.play(1)
    loop, now, stories = trial.loop, trial.world.now, [f"default-n{n}" for n in range(150)]
    loop.send(User("keen", {"age": "50+"}, history=stories[100:], ts=now))
    request = Request("r", "keen", candidates=stories[:100], context={"device": "phone"}, ts=now + 1)
    learner, labels = loop.trainings["default"].learner, np.zeros((100, 3), np.float32)
    assert len(snapshot_of(loop, request).past.cards) == loop.ranker.surfaces["default"].options.history

    def tensors(snapshot):
        return learner.collate([learner.inputs(snapshot, labels)])

    report_serving(report, f"DKN, {preset}", loop, request, tensors, targets=preset == "default")


def speed(report):
    with tempfile.TemporaryDirectory() as folder:
        graph = write_graph(0, folder)
        for preset in ("default", "paper"):
            _time(report, preset, graph)


def auc_and_f1(labels, chances):
    """As the paper has them: pooled over all rows, with F1 at a threshold of a half."""
    return roc_auc_score(labels, chances), f1_score(labels, np.greater(chances, 0.5))


def sample(path):
    models = [f"--model=dkn{options}" for options in ("", ":knowledge=none")]
    with tempfile.TemporaryDirectory() as folder:
        events, scores = Path(folder, "events.jsonl"), Path(folder, "scores.jsonl")
        for command in (
            ["convert", "dkn", path, "-o", events],
            ["evaluate", events, *models, "--test-from", str(TEST_FROM), "--scores", scores],
        ):
            subprocess.run([sys.executable, "-m", "tidefeed", *command], check=True)
        log, answers = (list(map(json.loads, each.read_bytes().splitlines())) for each in (events, scores))
    assert not any(answer.get("fallback") for answer in answers)
    clicks = {(event["request_id"], event["item_id"]) for event in log if event["type"] == "click"}
    rows = [(answer["request_id"], item) for answer in answers for item in answer["items"]]
    labels = [(request, item["item_id"]) in clicks for request, item in rows]
    for name, chances in (("DKN", [item["score"] for _, item in rows]), ("Always a click", [1] * len(rows))):
        print("{}: AUC {:.3f}, F1 {:.3f}".format(name, *auc_and_f1(labels, chances)))


def run(report):
    quality()
    speed(report)


if __name__ == "__main__":
    sample(sys.argv[1])
