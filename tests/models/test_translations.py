import numpy as np
import pytest
import torch

from tidefeed.models.translations import METHODS, Corrupter, embed

TRUE, FALSE = torch.tensor([[0, 0, 1]]), torch.tensor([[0, 0, 2]])


def example(method, **extra):
    model = METHODS[method](3, 1, 2)
    weights = {"entity": [[1, 0], [0, 1], [1, 1]], "relation": [[0.5, 0.5]], **extra}
    model.load_state_dict({f"{name}.weight": torch.tensor(rows) for name, rows in weights.items()})
    return model


@pytest.mark.parametrize(
    ("method", "extra", "distance"),
    [
        ("transe", {}, 2.5),
        ("transh", {"normal": [[0.6, 0.8]]}, 2.74),
        ("transr", {"matrix": [[1, 2, 0, 1]]}, 4.5),
        ("transd", {"entity_p": [[1, 0], [0, 0.5], [0, 0]], "relation_p": [[1, 1]]}, 4.0),
    ],
)
def test_distances_match_the_worked_example(method, extra, distance):
    assert example(method, **extra)(TRUE).item() == pytest.approx(distance, abs=1e-5)


def test_the_margin_loss_matches_the_worked_example():
    assert example("transe").loss(TRUE, FALSE, 1).item() == pytest.approx(3.0)


def test_norms_are_brought_back_after_a_step():
    model = example("transh", normal=[[3.0, 4.0]])
    model.constrain(FALSE)
    np.testing.assert_allclose(model.entity.weight.detach().norm(dim=1), 1, atol=1e-6)
    assert model.relation.weight.tolist() == [[0.5, 0.5]]
    np.testing.assert_allclose(model.normal.weight.detach(), [[0.6, 0.8]], atol=1e-6)


def test_a_false_triple_differs_at_one_end_and_is_never_a_true_one():
    triples = np.array([(head, 0, tail) for head in range(6) for tail in range(6) if (head + tail) % 3])
    true, false = Corrupter(triples, np.random.default_rng(0))(triples)
    assert not set(map(tuple, false)) & set(map(tuple, triples))
    assert set(map(tuple, true != false)) == {(True, False, False), (False, False, True)}


@pytest.mark.parametrize("method", METHODS)
def test_members_of_one_club_end_up_nearest_to_each_other(method):
    triples = np.array([(member, 0, 40 + member % 4) for member in range(40)])
    vectors = embed(triples, method, 8, 40, rate=0.05)[0][:40]
    distances = np.linalg.norm(vectors[:, None] - vectors, axis=2) + 9 * np.eye(40)
    assert (distances.argmin(1) % 4 == np.arange(40) % 4).mean() > 0.9
