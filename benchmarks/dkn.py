"""DKN with and without knowledge in the simulated newsroom, and the cost of serving it.

`python -m benchmarks.dkn FOLDER` instead trains and tests it on the authors' sample.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import numpy as np
import torch
from sklearn.metrics import f1_score, roc_auc_score

from benchmarks.models import SEEDS, cpu_us, print_comparison
from tidefeed.core.codec import encode
from tidefeed.core.events import Request, User
from tidefeed.core.settings import Settings
from tidefeed.features.snapshot import observe
from tidefeed.features.state import profile_key
from tidefeed.lab.convert.dkn import TEST_FROM
from tidefeed.lab.graph.build import Embedding, Graph, assemble
from tidefeed.lab.trial import START, Trial
from tidefeed.lab.worlds.newsroom import Newsroom
from tidefeed.models.translations import embed
from tidefeed.serving.policy import Order

LEARNING_STEPS, MEASURED_STEPS = 14, 10  # about 80 lists each


def write_graph(seed, folder):
    """As `tidefeed graph` does by default."""
    graph, path = Graph.of(Newsroom(seed, START).triples()), Path(folder, f"{seed}.graph")
    entities = Embedding(graph.ids, embed(graph.triples, "transd", 32, 100)[0])
    path.write_bytes(encode(assemble({"entities": entities, "contexts": graph.contexts(entities)}, None, 32)))
    return path


def new_trial(seed, learning=None, **surface):
    settings = Settings(surfaces={"default": {"model": "dkn"} | surface}, learning=learning or {})
    settings.learning.seed = seed
    trial = Trial(Newsroom(seed, START), settings)
    for gate in trial.loop.gates.values():
        gate.saved.earned = True  # probation would let trending stand in for a weak contender
    return trial


def clicks_a_list(trial):
    trial.play(LEARNING_STEPS, 2)
    tally = trial.play(MEASURED_STEPS, 2)
    return tally.clicks / tally.requests


def quality():
    with tempfile.TemporaryDirectory() as folder:
        graphs = [write_graph(seed, folder) for seed in SEEDS]
        untrained = {"learning": {"replay_ratio": 0.01}, "learning_rate": 1e-12}
        contenders = {
            "DKN with the graph": lambda seed: new_trial(seed, graph=graphs[seed]),
            "No graph file": new_trial,
            "Without knowledge": lambda seed: new_trial(seed, knowledge="none"),
            "Untrained, with the graph": lambda seed: new_trial(seed, graph=graphs[seed], **untrained),
            "Trending": lambda seed: new_trial(seed, model="trending"),
        }
        results = {name: [clicks_a_list(new(seed)) for seed in SEEDS] for name, new in contenders.items()}
    print_comparison("Clicks a list", results)


def serving_times(**surface):
    """CPU for the policy, the unsplit module on ready tensors, and a whole request: 100 × 30 titles."""
    trial = new_trial(0, {"replay_ratio": 0.1}, **surface)
    trial.play(1)
    loop, now, stories = trial.loop, trial.world.now, [f"default-n{n}" for n in range(150)]
    loop.send(User("keen", {"age": "50+"}, history=stories[100:], ts=now))
    request = Request("r", "keen", candidates=stories[:100], context={"device": "phone"}, ts=now + 1)
    assert loop.ranker.answer(request, request.ts)[0].fallback is None
    served, learner = loop.ranker.surfaces["default"], loop.trainings["default"].learner
    profile, rows = loop.timeline.state.get(profile_key("keen")), loop.catalogue.rows(request.candidates)
    rule = Settings().learning.activeness
    snapshot = observe(loop.catalogue, rule, profile, {}, rows, request.ts, request.ts, served.options.view)
    assert len(snapshot.past.cards) == served.options.history
    policy, order, rng = served.new("policy", loop.gates["default"].release()), Order(10), Random(0)
    network, batch = learner.served(), learner.collate([learner.inputs(snapshot, np.zeros((100, 3)))])
    with torch.inference_mode():
        return cpu_us(
            lambda: policy.choose(snapshot, order, rng),
            lambda: network(*batch),
            lambda: loop.ranker.answer(request, request.ts),
            repeats=15,
        )


def speed(report):
    with tempfile.TemporaryDirectory() as folder:
        graph = write_graph(0, folder)
        for preset in ("default", "paper"):
            policy, unsplit, whole = serving_times(graph=graph, preset=preset)
            report.ratio(f"DKN, {preset}: ONNX policy", policy, "unsplit torch", unsplit, "µs", at_most=0.2)
            report.figure(
                f"DKN, {preset}: a whole request", whole, "µs", 1000 if preset == "default" else None
            )


def auc_and_f1(labels, chances):
    """As the paper has them: pooled over all rows, with F1 at a threshold of a half."""
    return roc_auc_score(labels, chances), f1_score(labels, np.greater(chances, 0.5))


def sample(path):
    with tempfile.TemporaryDirectory() as folder:
        events, scores = Path(folder, "events.jsonl"), Path(folder, "scores.jsonl")
        for command in (
            ["convert", "dkn", path, "-o", events],
            ["evaluate", events, "--model", "dkn", "--test-from", str(TEST_FROM), "--scores", scores],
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
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    quality()
    speed(report)


if __name__ == "__main__":
    sample(sys.argv[1])
