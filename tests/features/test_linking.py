import numpy as np
import pytest

from tidefeed.core.codec import encode
from tidefeed.core.events import Entity, Item
from tidefeed.features.cards import card_of
from tidefeed.features.dkn import TitleReader
from tidefeed.features.knowledge import Knowledge, Vectors, key_of
from tidefeed.features.linking import link, words_of
from tidefeed.features.tokens import item_tokens
from tidefeed.lab.graph.build import name_table

NAMES = name_table(
    [("ny", "New York"), ("nyt", "New York Times"), ("y", "York"), ("bj", "北京"), ("2", "york")]
)


def linked(title, entities=(), names=None):
    ids = {key_of(each): each for each in ("ny", "nyt", "y", "bj", "us", "x")} | {0: "-"}
    return [" ".join(ids[key] for key in part) for part in link(words_of(title), entities, names)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Straße, ＡＢＣ_1!", ["strasse", "abc", "1"]),
        ("北京iPhone发布", ["北", "京", "iphone", "发", "布"]),
        ("हिन्दी समाचार", ["हिन्दी", "समाचार"]),
        ("ข่าว", ["ข่", "า", "ว"]),
        ("Cafe\u0301 Москва", ["café", "москва"]),
        ("…", []),
    ],
)
def test_titles_in_any_script_are_split_into_words(text, words):
    assert words_of(text) == words


def test_every_word_of_a_mention_links_and_a_longer_mention_wins():
    entities = [("ny", "New York"), ("nyt", "new york times")]
    assert linked("New York Times leaves New York", entities) == ["nyt nyt nyt - ny ny", ""]


def test_a_mention_does_not_match_inside_a_word_and_its_entity_still_counts():
    assert linked("business news", [("us", "US"), ("x", ""), ("x", "")]) == ["- -", "us x"]


def test_names_link_a_title_with_no_entities_longest_first():
    assert linked("York reads the New York Times", names=NAMES) == ["y - - nyt nyt nyt", ""]
    assert linked("今天北京下雪", names=NAMES) == ["- - bj bj - -", ""]
    assert linked("", names=NAMES) == ["", ""]


def test_names_only_place_an_items_own_entities():
    assert linked("北京 and New York", [("ny", "")], NAMES) == ["- - - ny ny", ""]


def test_vectors_line_up_with_words_and_an_entity_that_was_cut_off_follows_the_title():
    entities = Vectors.of(["a", "b"], np.array([[1.0, 0.0], [0.0, -2.0]]))
    item = Item(
        "n", "Ann meets Zed and Bob", entities=[Entity("a", "Ann"), Entity("z", "Zed"), Entity("b", "Bob")]
    )
    arrays = TitleReader(encode(Knowledge(entities)), 3, 2).arrays(
        [card_of(each, item_tokens(each)) for each in (item, Item("untitled"))]
    )
    np.testing.assert_allclose(arrays["entities"][0], [[1, 0], [0, 0], [0, 0], [0, -2]], atol=1e-6)
    assert (arrays["word_tokens"][0] > 0).tolist() == [True, True, True, False]
    assert (arrays["entity_tokens"][0] > 0).tolist() == [True, False, True, True]
    assert arrays["present"].tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]
