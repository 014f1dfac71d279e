"""The checks that every registered model that learns must pass."""

import math

import numpy as np
import pytest
import torch

from tests.support.offline import LIKES, SHELF
from tests.support.stage import Stage
from tidefeed.core.codec import Decoder, encode
from tidefeed.core.events import User
from tidefeed.export.bundles import Exporter
from tidefeed.models.training import SavedTraining
from tidefeed.serving.bundle import Session, decode_bundle
from tidefeed.serving.registry import AD_MODELS, MODELS

LEARNED = [name for name, model in (MODELS | AD_MODELS).items() if model.learner]


@pytest.fixture(scope="module", params=LEARNED)
def trained(request):
    stage = Stage(request.param)
    loop = stage.loop(
        {"long_share": 0.5, "activeness": {"horizon_s": 600, "visit_gap_s": 600}, "revise_s": 0}
    )
    return stage, loop, *stage.train(loop, 16)


def test_it_learns_a_planted_preference(trained):
    stage, loop, _, now = trained
    for age, liked in LIKES.items():
        loop.send(User(age, {"age": age}, ts=now))
        assert all(liked in item for item in stage.favourites(loop, age, now + 1))


def test_onnx_agrees_with_torch_on_other_shapes_and_weights_than_were_traced(trained):
    stage, loop, lessons, _ = trained
    learner, exporter = loop.trainings[stage.name].learner, Exporter()
    untrained = stage.loop().trainings[stage.name].learner
    exporter.export(*untrained.graphs(untrained.example(lessons[0])))
    for lesson in lessons[::37]:
        graphs, facts = learner.graphs(learner.example(lesson))
        bundle = decode_bundle(encode(exporter.export(graphs, facts)))
        for name, graph in graphs.items():
            expected = graph.module(*(torch.tensor(array) for array in graph.inputs.values()))
            np.testing.assert_allclose(Session(bundle, name)(graph.inputs), expected, atol=1e-5)


def test_a_checkpoint_resumes_exactly(trained):
    stage, _, lessons, _ = trained
    unbroken, resumed = (stage.loop({"recent_lists": 150}).trainings[stage.name] for _ in "12")

    def learn(training, part):
        for lesson in part:
            training.take(lesson)
            while training.steps_owed > 2:
                training.step()

    half = len(lessons) // 2
    learn(unbroken, lessons[:half])
    resumed.load(Decoder(SavedTraining)(encode(unbroken.save())))
    before = unbroken.tallies.steps
    for training in (unbroken, resumed):
        learn(training, lessons[half:])
    assert resumed.tallies.steps > before > 0
    assert encode(resumed.save()) == encode(unbroken.save())


def test_empty_histories_and_unknown_items_are_scored(trained):
    stage, loop, _, now = trained
    for user in (None, "never seen"):
        for candidates in (["unknown"], ["unknown", "art0", "新闻"]):
            found = stage.scores(loop, user, candidates, now + 2, context={"new name": ["new value"]})
            assert found.keys() == set(candidates)
            assert all(map(math.isfinite, found.values()))


def test_a_score_does_not_depend_on_the_other_candidates(trained):
    stage, loop, _, now = trained
    alone, together = (
        stage.scores(loop, None, candidates, now + 3)["art0"] for candidates in (["art0"], SHELF)
    )
    assert alone == pytest.approx(together, abs=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("model", LEARNED)
def test_it_learns_on_a_gpu_and_its_checkpoint_goes_on_without_one(model):
    stage = Stage(model)
    loop = stage.loop(
        {"device": "cuda", "long_share": 0.5, "activeness": {"horizon_s": 600, "visit_gap_s": 600}}
    )
    _, now = stage.train(loop, 16)
    for age, liked in LIKES.items():
        loop.send(User(age, {"age": age}, ts=now))
        assert all(liked in item for item in stage.favourites(loop, age, now + 1))
    training, moved = loop.trainings[stage.name], stage.loop().trainings[stage.name]
    assert next(training.learner.online.parameters()).is_cuda
    moved.load(Decoder(SavedTraining)(encode(training.save())))
    assert moved.step() == pytest.approx(training.step(), rel=0.2, abs=0.02)
