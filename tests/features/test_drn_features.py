import numpy as np

from tidefeed.core.events import Item
from tidefeed.core.settings import Settings
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.drn import CROSSES, encode_request, pad_tokens
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import observe
from tidefeed.features.tokens import PROPERTIES, feature_tokens, item_tokens, pack_tokens

T0 = 1_700_000_000.0


def test_crosses_count_each_property_in_each_of_the_five_windows():
    settings = Settings()
    catalogue, profile = Catalogue(settings), Profile(history=["s0"])
    for n, age in enumerate([None, 60, 2 * HOUR, 12 * HOUR, 3 * DAY, 100 * DAY, -5]):
        catalogue.put(Item(f"s{n}", category="sport", provider=f"p{n % 2}", ts=T0 - 200 * DAY))
        if age:
            profile.clicks.add(T0 - age, [f"s{n}"])
    catalogue.put(Item("new", category="sport", provider="p1", ts=T0))
    profile.shown.add(T0 - 2 * HOUR, ["new"])
    rows = catalogue.rows(["new", "unknown"])
    feed = encode_request(observe(catalogue, settings.learning.activeness, profile, {}, rows, T0, T0))
    crosses = np.expm1(feed["action"][:, :CROSSES]).round().reshape(2, PROPERTIES, -1)
    own_id, category, topic, provider = crosses[0, :4].tolist()
    assert category == [1, 2, 3, 4, 6, 0, 1]
    assert provider == [1, 1, 2, 2, 3, 0, 1]
    assert (own_id, topic) == ([0, 0, 0, 0, 0, 0, 1], [0] * 7)
    assert not crosses[1].any()
    assert all(np.isfinite(array).all() for array in feed.values())


def test_padding_keeps_tokens_that_end_in_zero_bytes():
    assert pad_tokens([pack_tokens([5, 0, 7]), pack_tokens([1, 0])]).tolist() == [[5, 0, 7], [1, 0, 0]]


def test_features_do_not_depend_on_their_order_and_near_numbers_share_a_token():
    assert feature_tokens("u", {"a": "x", "b": True}) == feature_tokens("u", {"b": True, "a": "x"})
    near, nearer, far = (
        set(np.frombuffer(feature_tokens("u", {"n": n}), np.uint16)) for n in (70.0, 100.0, 900.0)
    )
    assert (len(near & nearer), len(near & far)) == (1, 0)


def test_a_title_without_spaces_is_split_into_characters():
    assert len(item_tokens(Item("a", "北京 news"))) == 2 * (PROPERTIES + 3)
