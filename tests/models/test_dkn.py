import numpy as np
import pytest
import torch

from benchmarks.dkn import auc_and_f1, clicks_a_list
from benchmarks.dkn import write_graph as newsroom_graph
from tests.support.offline import SHELF, T0, new_loop, scores, stock, visit
from tidefeed.core.codec import encode
from tidefeed.core.errors import DamagedError, TidefeedError
from tidefeed.core.events import Entity, Item, Request, User
from tidefeed.core.settings import Settings
from tidefeed.features.knowledge import Knowledge
from tidefeed.features.snapshot import unpack_snapshot
from tidefeed.lab.graph.build import Embedding, assemble, name_table
from tidefeed.lab.trial import START
from tidefeed.lab.worlds.newsroom import Newsroom
from tidefeed.models.dkn_network import DknNetwork, Kcnn
from tidefeed.serving.dkn import DknOptions
from tidefeed.serving.registry import load_surfaces

NEWS = [
    Item("mentioned", "Ann Lee wins", entities=[Entity("e1", "Ann Lee")], ts=T0),
    Item("named", "北京下雪", ts=T0),
    Item("untitled", entities=["e3", "outside the graph"], ts=T0),
    Item("long", "word " * 40, ts=T0),
]
IDS = [item.item_id for item in NEWS]


def write_graph(path, seed=0, entities=4):
    rng, ids = np.random.default_rng(seed), [f"e{n}" for n in range(entities)]
    parts = {part: Embedding(ids, rng.normal(size=(entities, 8))) for part in ("entities", "contexts")}
    parts["words"] = Embedding(["wins", "雪"], rng.normal(size=(2, 5)))
    path.write_bytes(encode(assemble(parts, name_table([("e2", "北京")]), 8)))
    return path


@pytest.fixture
def graph(tmp_path):
    return write_graph(tmp_path / "news.graph")


def taught(*, publish=True, **options):
    loop = new_loop(model="dkn", **options)
    loop.gates["default"].saved.earned = True  # four lists could not pass probation
    stock(loop)
    for event in (*NEWS, User("u", history=IDS[:3], ts=T0)):
        loop.send(event)
    for n in range(4):
        visit(
            loop, f"r{n}", "u" if n else "new", T0 + 1 + n, IDS + SHELF[:2], 6, lambda item: "named" in item
        )
    loop.advance(T0 + 600, publish=publish)
    return loop


def test_kcnn_matches_the_worked_example():
    kcnn = Kcnn(DknOptions(width=1, filters=1), 1)
    weights = {
        "transform.0": ([[1]], 0),
        "filters.0": ([[1, 1, 1]], 0),
        "filters.1": ([[1, 0, 1, -1, 1, 0]], 0.1),
    }
    for name, (weight, bias) in weights.items():
        kcnn.get_submodule(name).load_state_dict(
            {"weight": torch.tensor(weight), "bias": torch.tensor([bias])}
        )
    words, *knowledge = torch.tensor([[1, 2, -1], [0.5, 0, 1], [0.2, 0, -0.4]])[:, None, :, None]
    for present, expected in (([1, 1, 1], [2, 3.861594]), ([1, 1, 0], [2, 0]), ([1, 0, 0], [1.659492, 0])):
        assert kcnn(words, knowledge, torch.tensor([present]))[0].tolist() == pytest.approx(
            expected, abs=1e-5
        )


def test_attention_matches_the_worked_example_and_ignores_padding():
    network = DknNetwork(DknOptions(attention="network", filters=1, hidden=2), Knowledge())
    eye = torch.eye(2)
    network.attend.load_state_dict(
        {"other.weight": eye, "candidate.weight": eye, "candidate.bias": -torch.ones(2)}
        | {"out.weight": torch.ones(1, 2), "out.bias": torch.zeros(1)}
    )
    candidates = torch.cat([eye, eye, network.attend.candidate(eye)], 1)[None]
    history = torch.tensor([[[1.0, 0], [0, 1], [9, 9]]])
    weights = network.weigh(candidates, history, None, torch.tensor([[1.0, 1, 0]]))
    np.testing.assert_allclose(
        (weights @ history)[0].detach(), [[0.731059, 0.268941], [0.268941, 0.731059]], atol=1e-5
    )
    assert not network.weigh(candidates, history, None, torch.zeros(1, 3)).any()


def test_the_loss_and_the_papers_metrics_match_the_worked_example(monkeypatch):
    labels, chances = [1, 0, 1, 0], [0.8, 0.6, 0.4, 0.2]
    training = taught(publish=False).trainings["default"]
    (example,), network = training.latest_examples(1), training.learner.served()
    example.labels = np.array([(0, label, 1) for label in labels], np.float32)
    monkeypatch.setattr(network, "logits", lambda *_: torch.tensor([chances]).logit())
    assert training.learner.misfit(network, [example]).item() == pytest.approx(0.569717, abs=1e-5)
    assert auc_and_f1(labels, chances) == (0.75, 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"knowledge": "entity", "transform": "linear"},
        {"knowledge": "context", "transform": "none", "width": 8},
        {"knowledge": "none", "attention": "mean"},
        {"output": "cosine"},
        {"preset": "paper", "width": 12, "filters": 10},
    ],
    ids=str,
)
def test_each_variant_trains_and_serves_what_its_whole_network_computes(graph, options):
    loop = taught(graph=graph, **options)
    graph.unlink()  # a scorer has only the bundle
    learner = loop.trainings["default"].learner
    assert learner.steps
    for user in ("u", None):
        request = Request("probe", user, k=5, candidates=[*IDS, "unknown"], ts=T0 + 700)
        answer, decision = loop.ranker.answer(request, request.ts)
        example = learner.inputs(unpack_snapshot(decision.snapshot), np.zeros((5, 3), np.float32))
        assert answer.fallback is None
        whole = learner.served()(*learner.collate([example]))[0].sigmoid()
        np.testing.assert_allclose([item.score for item in answer.items], whole, atol=1e-4)


@pytest.mark.parametrize(("knowledge", "heard"), [("both", True), ("none", False)])
def test_an_article_published_a_second_ago_is_scored_by_its_entities(graph, knowledge, heard):
    loop, found = taught(graph=graph, knowledge=knowledge), set()
    for n, entities in enumerate([[], ["e1"], ["e3"], ["e0", "e1"]]):
        loop.send(Item("fresh", "a storm", entities=entities, ts=T0 + 700 + 2 * n))
        found.add(round(scores(loop, "u", ["fresh"], T0 + 701 + 2 * n)["fresh"], 6))
    assert len(found) == (4 if heard else 1)


def test_weights_are_never_paired_with_another_graph(graph):
    saved = taught(graph=graph, publish=False).trainings["default"]
    assert new_loop(model="dkn", graph=graph).trainings["default"].fits(saved.save())
    changed = new_loop(model="dkn", graph=write_graph(graph, seed=1)).trainings["default"]
    assert not changed.fits(saved.save())
    with pytest.raises(DamagedError, match="another graph"):
        changed.learner.load(saved.learner.state())


def test_weights_are_not_kept_when_the_transform_is_taken_away():
    before, after = (new_loop(model="dkn", transform=each).trainings["default"] for each in ("tanh", "none"))
    assert not after.fits(before.save())


def test_a_large_graph_adds_nothing_to_a_checkpoint(tmp_path):
    graphs = (write_graph(tmp_path / str(count), entities=count) for count in (4, 20_000))
    small, large = (new_loop(model="dkn", graph=each).trainings["default"].save() for each in graphs)
    assert len(small.learner) == len(large.learner)


def test_only_the_trainer_opens_the_graph_and_it_says_what_is_wrong(graph):
    options = {"model": "dkn", "graph": graph}
    with pytest.raises(TidefeedError, match="needs width = 8"):
        new_loop(**options, transform="none")
    for content in (graph.read_bytes()[:-5], b"a\tlikes\tb\n", encode({"graphs": {}})):
        graph.write_bytes(content)
        with pytest.raises(TidefeedError, match=r"news\.graph: .* `tidefeed graph` wrote"):
            new_loop(**options)
    graph.unlink()
    assert load_surfaces(Settings(surfaces={"default": options}))
    with pytest.raises(TidefeedError, match=r"news\.graph: cannot be read"):
        new_loop(**options)


@pytest.mark.parametrize(
    "bad", [{"windows": []}, {"history": 51}, {"knowledge": "all"}, {"width": 0}], ids=str
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(TidefeedError, match=f"surfaces.default.{next(iter(bad))}"):
        new_loop(model="dkn", **bad)


def test_with_the_newsrooms_graph_it_beats_trending(request, tmp_path):
    if not request.config.getoption("--long"):
        pytest.skip("plays 1,900 lists twice; run with --long")
    ours = clicks_a_list(0, graph=newsroom_graph(0, tmp_path))
    assert ours > 1.2 * clicks_a_list(0, model="trending")


def test_the_newsroom_tells_the_same_stories_whatever_is_recommended():
    read, unread = Newsroom(3, START), Newsroom(3, START)
    for _ in range(3):
        events = read.step()
        assert [each for each in unread.step() if each["type"] == "item"] == [
            each for each in events if each["type"] == "item"
        ]
        for each in events:
            if each["type"] == "request":
                items = [{"item_id": item} for item in each["candidates"][: each["k"]]]
                read.react({"request_id": each["request_id"], "items": items})
    assert read.tally.clicks
