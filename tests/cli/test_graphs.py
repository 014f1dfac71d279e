import json

import numpy as np
import pytest
from typer.testing import CliRunner

from tidefeed.cli.main import app
from tidefeed.core.errors import TidefeedError
from tidefeed.features.knowledge import decode_knowledge, key_of, keys_of
from tidefeed.lab.graph.build import Embedding, Graph

TRIPLES = "a\tknows\tb\t0.9\nb\tknows\tc\t1\nc\tknows\td\t\na\tknows\tz\t0.8\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(arguments, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text, "utf-8")
        command = ["graph", "-o", "out", "--epochs", "2", *arguments.split()]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return decode_knowledge((tmp_path / "out").read_bytes())

    return run


def holds(table, ids):
    return sorted(table.keys) == sorted(keys_of(ids))


def test_a_context_is_the_mean_over_the_set_of_neighbours():
    graph = Graph.of([("e", "r1", "a", 1), ("e", "r2", "a", 1), ("b", "r1", "e", 1), ("e", "r3", "c", 1)])
    contexts = graph.contexts(Embedding(["c", "a", "b"], np.array([[2, 2], [1, 0], [0, 1]])))
    assert dict(zip(contexts.ids, contexts.vectors.tolist(), strict=True)) == {
        "e": [1, 1],
        **{name: [0, 0] for name in "abc"},
    }


def test_the_subgraph_keeps_triples_between_neighbours_and_none_beyond():
    graph = Graph.of([(head, "r", tail, 1) for head, tail in ("sb", "cs", "bc", "ca", "ad")]).around(
        [key_of("s")]
    )
    assert sorted(graph.ids[head] + graph.ids[tail] for head, _, tail in graph.triples) == ["bc", "cs", "sb"]


@pytest.mark.parametrize("method", ["transe", "TransH", "transr", "transd"])
def test_triples_above_the_confidence_are_embedded(run, method):
    knowledge = run(f"kg --method {method} --width 6", kg=TRIPLES)
    assert holds(knowledge.entities, "abcd")
    a, b, c = knowledge.entities.take(keys_of("abc"))
    np.testing.assert_allclose(knowledge.contexts.take(keys_of("ab")), [b, (a + c) / 2], atol=0.03)


def test_a_header_and_the_order_of_rows_and_columns_change_nothing(run):
    saved = "\ufeffMy graph\nObject;Subject;Predicate;Score\n"
    saved += "d;c;knows;\nz;a;knows;0,8\nb;a;knows;90%\nc;b;knows;1\n"
    np.testing.assert_array_equal(run("kg", kg=saved).entities.values, run("kg", kg=TRIPLES).entities.values)


@pytest.mark.parametrize("item", [{"entities": ["a"]}, {"title": "Ann Lee wins"}])
def test_items_cut_the_graph_by_their_entities_or_by_names(run, item):
    events = json.dumps({"type": "item", "item_id": "n", "ts": 1_700_000_000, **item})
    knowledge = run("kg --items events --names names", kg=TRIPLES, events=events, names="a,Ann Lee\nd,Di\n")
    assert holds(knowledge.entities, "ab")


def test_ready_made_vectors_keep_their_geometry(run):
    knowledge = run(
        "--entity-vectors mind --context-vectors around --word-vectors words --width 2 --most-words 2",
        mind="Q1\t3\t0\t4\t\nQ2\t0\t-5\t0\t\n",
        around="Q1\t0\t-10\t0\t\n",
        words="5 2\nThe 1 0\nthe 0 1\n. . . 1 1\n雪 0 -1\nrare 1 1\n",
    )
    entities = knowledge.entities.take(keys_of(["Q1", "Q2", "Q3"]))
    np.testing.assert_allclose(entities @ entities.T, np.diag([2, 2, 0]), atol=0.03)
    np.testing.assert_allclose(knowledge.contexts.take(keys_of(["Q1"]))[0], 2 * entities[1], atol=0.03)
    np.testing.assert_allclose(
        knowledge.words.take(keys_of(["the", "雪", "rare"])) / 2**0.5, [[1, 0], [0, -1], [0, 0]], atol=0.01
    )


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("", "", "give a triples file"),
        ("missing", "", "missing: cannot be read"),
        ("f", "a\tr\tb\nc\tr\n", "f, line 2: tail is empty"),
        ("f", "a\tr\tb\t90\n", "line 1: confidence is '90'; expected a number from 0 to 1"),
        ("f", "head,relation,end\na,r,b\n", "no column tail"),
        ("f", "a,r,b,0.5\n", "no triple with a confidence above 0.8"),
        ("f -o f", TRIPLES, "is one of the inputs"),
        ("f -o no/out", TRIPLES, "cannot write no/out"),
        ("--entity-vectors f", "a 1 2\nb 1 2 3\nc 1\nd 1 nan\n", "(?s)line 2: .*2 numbers.*line 3.*line 4"),
        ("--entity-vectors f", "a about 1 2\nb 1 2\n", "f, line 1: expected a key"),
        ("--entity-vectors f", "a 1 2\na 1 3\n", "a has two different vectors"),
        ("--word-vectors f", "a 0,5 0,1\n", "line 1: .*decimal points"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(run, tmp_path, arguments, text, message):
    with pytest.raises(TidefeedError, match=message):
        run(arguments, f=text)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", text)]


def test_bad_rows_can_be_left_out(run):
    assert holds(run("kg --skip-bad", kg=TRIPLES + "broken\n").entities, "abcd")
