import random

import numpy as np
import pytest
import torch

from tidefeed.core.events import Item
from tidefeed.export.bundles import Exporter
from tidefeed.features.cards import card_of
from tidefeed.features.sequences import CARD_AXES, card_arrays
from tidefeed.features.tokens import item_tokens
from tidefeed.models.item_vectors import ItemVectors
from tidefeed.models.learner import Traceable
from tidefeed.serving.bundle import Session


def card(item_id, **fields):
    item = Item(item_id, **fields)
    return card_of(item, item_tokens(item))


def look_up(vectors, cards):
    return vectors(*map(torch.from_numpy, card_arrays(cards).values())).numpy()


def teach(vectors, groups, steps=150):
    rng = random.Random(0)
    for _ in range(steps):
        vectors.learn([tuple(rng.sample(rng.choice(groups), 2)) for _ in range(30)])


@pytest.fixture
def vectors():
    torch.manual_seed(0)
    return ItemVectors()


def test_items_that_are_clicked_together_come_together_with_no_content_at_all(vectors):
    groups = [[card(f"{group}{n}") for n in range(10)] for group in "abcd"]
    teach(vectors, groups)
    found = look_up(vectors, [each for group in groups for each in group])
    cosines, same = found @ found.T, np.kron(np.eye(4), np.ones((10, 10))) > 0
    assert cosines[same].min() > cosines[~same].max() + 0.3
    np.testing.assert_allclose(cosines.diagonal(), 1, atol=1e-5)


def test_an_item_that_was_never_clicked_lies_where_its_content_has_been_learned_to(vectors):
    tastes = [("tents", "boots"), ("pans", "knives"), ("pens", "ink")]
    teach(vectors, [[card(f"{c}{n}", category=c) for c in taste for n in range(10)] for taste in tastes])
    new, boots, pans = look_up(vectors, [card(f"{c}99", category=c) for c in ("tents", "boots", "pans")])
    assert new @ boots == pytest.approx(np.log(3) / 2, abs=0.1)  # together three times as often as by chance
    assert new @ pans < 0


def test_the_teams_own_vector_is_used_and_stays_as_it_is(vectors):
    own = card("own", category="tents", vector=[3, 4])
    teach(vectors, [[own, card("a")], [card("b"), card("c")]], 5)
    np.testing.assert_allclose(look_up(vectors, [own])[0], [0.6, 0.8] + [0] * 48, atol=1e-3)


def test_no_other_loss_can_move_them(vectors):
    assert not any(weight.requires_grad for weight in vectors.parameters())


def test_they_export_as_an_item_graph(vectors):
    graph = Traceable(vectors, card_arrays([card("a")]), CARD_AXES)
    session = Session(Exporter().export({"item": graph}, {}), "item")
    for cards in ([card("b", title="a longer title"), card("c", vector=[1.0])], [card("d")]):
        np.testing.assert_allclose(session(card_arrays(cards)), look_up(vectors, cards), atol=1e-5)
