import numpy as np
import onnx
import pytest
import torch

from tidefeed.export.bundles import Exporter
from tidefeed.features.sequences import pad
from tidefeed.models.learner import Traceable
from tidefeed.models.recurrent import MaskedGru
from tidefeed.serving.bundle import Session


@pytest.fixture
def gru():
    torch.manual_seed(0)
    return MaskedGru(3, 4).requires_grad_(False)


def test_the_scalar_cell_of_the_papers():
    gru = MaskedGru(1, 1).requires_grad_(False)
    for name, weight in gru.named_parameters():  # torch's update gate is the papers' 1 − z
        weight.copy_(torch.tensor([[1.0], [-1.0], [1.0]]) if "weight" in name else torch.zeros(3))
    states = gru.states(torch.tensor([1.0, -1.0]).view(2, 1, 1))
    assert states.flatten().tolist() == pytest.approx([0, 0.556770, 0.083379], abs=1e-5)


def test_padding_leaves_a_state_untouched_and_an_empty_history_is_zero(gru):
    vectors, sequences = torch.randn(5, 3), [[1, 2, 3, 4], [], [4, 2]]
    rows, lengths = map(torch.from_numpy, pad(sequences))
    found = gru(vectors[rows], lengths)
    assert not found[1].any()
    for state, sequence in zip(found[::2], sequences[::2], strict=True):
        torch.testing.assert_close(state, gru.gru(vectors[sequence])[1][0])
    assert gru(vectors[rows], lengths, torch.ones(3, 4))[1].tolist() == [1] * 4


def test_it_exports_as_one_gru_node_for_any_length(gru):
    def feed(length):
        vectors = np.random.default_rng(length).normal(size=(length, 3)).astype(np.float32)
        rows, lengths = pad([range(1, len(vectors) + 1)])
        return {"steps": np.pad(vectors, ((1, 0), (0, 0)))[rows], "lengths": lengths}

    bundle = Exporter().export({"gru": Traceable(gru, feed(2), {"steps": [0]})}, {})
    nodes = onnx.load_from_string(bundle.graphs["gru"].onnx).graph.node
    assert [node.op_type for node in nodes].count("GRU") == 1
    for inputs in map(feed, (0, 1, 7)):
        expected = gru(*map(torch.from_numpy, inputs.values()))
        np.testing.assert_allclose(Session(bundle, "gru")(inputs), expected, atol=1e-5)
