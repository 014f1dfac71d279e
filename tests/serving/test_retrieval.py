import random
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.offline import SHELF, T0, new_loop, stock, visit
from tidefeed.core.codec import encode
from tidefeed.core.events import Ad, Click, Item, Request, User
from tidefeed.core.settings import Settings
from tidefeed.core.times import DAY, HOUR
from tidefeed.core.topics import home_partition
from tidefeed.features import catalogue as catalogue_module
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.profile import Profile
from tidefeed.features.state import encode_value, profile_key
from tidefeed.serving import coclicks, neighbours, shelves
from tidefeed.serving.coclicks import CoClicks
from tidefeed.serving.profiles import Profiles
from tidefeed.serving.ranker import Ranker


@pytest.fixture
def loop():
    return new_loop(model="trending", uniform_share=0)


def ids(host, ts=T0, fallback=None, **fields):
    answer, _ = host.ranker.answer(Request("r", ts=ts, **fields), ts, fallback)
    return [item.item_id for item in answer.items]


def pool(host, ts=T0, **fields):
    return {item.item_id for item in host.ranker.scores(Request("r", ts=ts, **fields), ts).items}


def fill(host, count, name="filler", ts=T0 - HOUR, **fields):
    host.catalogue.put_all(Item(f"{name}{n}", ts=ts + n / 1000, **fields) for n in range(count))


def scorer(profiles=lambda user: None, **options):
    """As the scorer role has them: upkeep happens only in `tend`."""
    settings = Settings(surfaces={"default": {"model": "trending", "uniform_share": 0} | options})
    catalogue = Catalogue(settings)
    return SimpleNamespace(catalogue=catalogue, ranker=Ranker(settings, catalogue, profiles, 0))


def tend(host):
    steps, retriever = 0, host.ranker.retriever
    while retriever.tend():
        steps += 1
        if retriever.neighbours:
            retriever.neighbours.wait()
    return steps


def topical(count, topics, vectors):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(topics, 64))
    for n in range(count):
        topic, item = n % topics, Item(f"t{n % topics}-{n}", ts=T0 - DAY + n)
        if vectors:
            item.vector = (centres[topic] + 0.3 * rng.normal(size=64)).tolist()
        else:
            item.title = " ".join(f"t{topic}w{word}" for word in rng.choice(6, 4, replace=False))
            item.category, item.topic = f"c{topic % 4}", topic
        yield item


def click(loop, user, *items):
    for n, item in enumerate(items):
        loop.send(Click(item, user_id=user, ts=T0 - 2 * DAY + n))


def test_two_requests_in_a_row_do_not_repeat_retrieved_items(loop):
    stock(loop)
    first, second = (ids(loop, T0 + n, user_id="u", k=9) for n in (0, 1))
    assert sorted(first + second) == sorted(SHELF)
    visit(loop, "seen", "u", T0 + HOUR, ["art0"])
    assert sorted(ids(loop, T0 + 2 * HOUR, user_id="u", k=99)) == sorted(set(SHELF) - {"art0"})


def test_retrieval_offers_fresh_and_trending_items_and_those_near_the_users_own(loop):
    fill(loop, 2000, category="filler")
    for item_id, category in [("hit", "pop"), ("read", "chess"), ("niche", "chess")]:
        loop.send(Item(item_id, category=category, ts=T0 - 9 * DAY))
    fill(loop, 300, "later", T0 - 20 * DAY)
    for n in range(5):
        visit(loop, f"r{n}", f"fan{n}", T0 - 100, ["hit"], clicks=lambda item: True)
    loop.send(User("u", history=["read"], ts=T0 - 50))
    loop.send(Item("embargoed", published_at=T0 + DAY, ts=T0 - 50))
    loop.advance(T0 - 1)
    found = ids(loop, user_id="u", k=120)
    assert found[0] == "hit"
    assert {"filler1999", "niche"} <= set(found)
    assert "embargoed" not in found
    assert len(pool(loop, user_id="u")) == 120
    assert "niche" not in pool(loop, user_id="stranger")
    assert ids(loop, similar_to="read", k=1) == ["niche"]
    assert ids(loop, similar_to="read", k=0) == []


def test_a_history_of_unknown_items_does_not_break_retrieval(loop):
    stock(loop)
    loop.send(User("u", history=[f"old{n}" for n in range(50)], ts=T0 - 1))
    assert len(ids(loop, user_id="u")) == len(ids(loop, user_id="u", k=8)) + 2 == 10


def test_a_click_brings_its_neighbours_into_the_next_pool(loop):
    loop.catalogue.put_all(topical(1000, 40, vectors=True))
    click(loop, "u", "t1-1")
    assert sum(item.startswith("t7-") for item in pool(loop, user_id="u")) < 8
    loop.send(Click("t7-7", user_id="u", ts=T0 - 1))
    topics = Counter(item.split("-")[0] for item in pool(loop, user_id="u"))
    assert min(topics["t1"], topics["t7"]) >= 12


@pytest.mark.parametrize("vectors", [False, True])
def test_the_whole_list_is_near_similar_to_even_under_a_random_ranking(vectors):
    loop = new_loop(model="random")
    loop.catalogue.put_all(topical(720, 60, vectors))  # eleven others to a topic
    for n in range(20):
        found = ids(loop, similar_to=f"t{n}-{n}")
        assert [item.split("-")[0] for item in found] == [f"t{n}"] * 10
        assert f"t{n}-{n}" not in found
    assert ids(loop, similar_to="t0-0", candidates=["t0-0", "t1-1"]) == ["t1-1"]


def test_similar_to_finds_twins_among_many_items_that_have_only_a_category(loop):
    loop.catalogue.put_all(Item(f"{n % 30}-{n}", category=n % 30, ts=T0 - 9) for n in range(3000))
    for n in range(30):
        assert {item.split("-")[0] for item in ids(loop, similar_to=f"{n}-{n}")} == {str(n)}


def test_similar_to_an_unknown_or_bare_item_gives_the_usual_list(loop):
    assert ids(loop, similar_to="nothing") == []
    fill(loop, 11)
    assert len(ids(loop, similar_to="nothing")) == 10
    assert sorted(ids(loop, similar_to="filler3")) == sorted(f"filler{n}" for n in range(11) if n != 3)


def test_an_edit_moves_an_item_in_the_index(loop):
    items = list(topical(600, 60, vectors=True))
    loop.catalogue.put_all(items)
    assert "t1-1" in ids(loop, similar_to="t1-61", k=9)
    loop.send(Item("t1-1", vector=items[2].vector, ts=T0))
    assert "t1-1" not in ids(loop, similar_to="t1-61", k=8)
    assert ids(loop, similar_to="t2-2", k=1) == ["t1-1"]


@pytest.mark.parametrize("fields", [{}, {"similar_to": "ok0"}, {"user_id": "u"}, {"fallback": "late"}])
def test_filters_hold_for_every_source_before_any_upkeep_has_seen_the_change(fields):
    host = scorer(lambda user: Profile(history=["ok0", "ok1", "hidden0", "ad0"]), uniform_share=0.5)
    for name in ("ok", "hidden", "expired", "ad", "excluded", "moved", "deleted"):
        fill(host, 20, name, category="news")
    host.ranker.retriever.follow(lambda: iter("ab"))
    ids(host, similar_to="ok0")
    tend(host)
    edits = {"hidden": {"hidden": True}, "expired": {"expires_at": T0 - 1}, "ad": {"ad": Ad(1)}}
    for name, edit in edits.items():
        fill(host, 20, name, T0 - 9, category="news", **edit)
    fill(host, 20, "moved", T0 - 9, category="other")
    for n in range(20):
        host.catalogue.apply("catalogue", 0, f"deleted{n}".encode(), b"")
    for _ in range(2):
        found = ids(host, k=9, categories=["news"], exclude=[f"excluded{n}" for n in range(20)], **fields)
        assert [item[:2] for item in found] == ["ok"] * 9


@pytest.mark.parametrize("fields", [{}, {"similar_to": "filler5"}])
def test_a_rare_category_or_a_huge_exclude_is_answered_in_full_from_the_first_request(monkeypatch, fields):
    monkeypatch.setattr(shelves, "_SLICE", 64)
    host = scorer()
    fill(host, 3, "rare", T0 - 99 * DAY, category=7)
    fill(host, 5000, category="common")
    rare = ["rare0", "rare1", "rare2"]
    assert sorted(ids(host, categories=[7, "unheard of"], **fields)) == rare
    assert sorted(ids(host, exclude=[f"filler{n}" for n in range(5000)], **fields)) == rare
    assert ids(host, categories=["unheard of"], **fields) == []


@pytest.mark.parametrize("fields", [{}, {"similar_to": "filler5"}, {"fallback": "late"}])
def test_the_pool_can_fill_a_list_under_a_category_cap(fields):
    host = scorer(category_cap=2)
    for category in "abcd":
        fill(host, 2, category, T0 - 99 * DAY, category=category)
    fill(host, 3000, category="filler")
    assert Counter(item[0] for item in ids(host, **fields)) == dict.fromkeys("abcdf", 2)


def test_a_new_item_is_in_the_next_pool_and_soon_has_a_slot_although_it_is_dated_long_ago():
    host = scorer(uniform_share=0.02)
    fill(host, 9000)
    ids(host)
    tend(host)
    host.catalogue.put(Item("new", published_at=T0 - 999 * DAY, ts=T0))
    assert "new" in pool(host)
    answers = [host.ranker.answer(Request("r", ts=T0), T0)[0].items[5] for _ in range(10)]
    assert {item.propensity for item in answers if item.item_id == "new"} == {1.0}


def test_every_item_of_a_flood_gets_a_showing_and_then_makes_way():
    loop = new_loop(model="trending", uniform_share=0.1)
    fill(loop, 30, "hit", T0 - DAY)
    for n in range(9):
        visit(loop, f"r{n}", f"fan{n}", T0 - 99, [f"hit{n}" for n in range(30)], 30, lambda item: True)
    loop.advance(T0 - 1)
    fill(loop, 300, "flood", T0 - 1, published_at=T0 - 99 * DAY)
    served = Counter(item for _ in range(620) for item in ids(loop))
    assert all(served[f"flood{n}"] for n in range(300))
    debuts = loop.catalogue.debuts
    assert (debuts[:30].max(), debuts.max()) == (0, 5)


def test_co_clicks_need_two_users_and_lose_a_forgotten_one(loop):
    fill(loop, 500, "old", T0 - 9 * DAY)
    fill(loop, 500)
    click(loop, "a", "old1", "old2", "old3")
    assert "old2" not in ids(loop, similar_to="old1")
    click(loop, "b", "old1", "old2")
    click(loop, "c", "old1")
    loop.advance(T0 - 9)
    assert ids(loop, similar_to="old1", k=1) == ["old2"]
    assert {"old2", "old3"} & pool(loop, user_id="c") == {"old2"}
    for user in "ab":
        loop.send(User(user, forget=True, ts=T0 - 5))
    loop.advance(T0 - 1)
    assert "old2" not in pool(loop, user_id="c")
    held = vars(loop.ranker.retriever._co_clicks)
    assert not any(held[name].any() for name in ("_baskets", "_readers", "_serials"))
    assert not held["_slots"]


def test_a_scorer_reads_co_clicks_from_the_profiles_it_holds_and_drops_those_it_loses():
    profiles = Profiles(2)
    profiles.hold({0, 1})
    host, users = scorer(profiles.get), [f"u{n}" for n in range(150)]
    fill(host, 500)
    pairs = [Profile(history=["filler0", f"filler{1 + home_partition(user, 2)}"]) for user in users]
    profiles.write(
        [(home_partition(u, 2), profile_key(u), encode_value(p)) for u, p in zip(users, pairs, strict=True)]
    )
    assert sorted(profiles.users()) == sorted(users)
    for held, expected in [({0, 1}, {"filler1", "filler2"}), ({1}, {"filler2"})]:
        profiles.hold(held)
        host.ranker.retriever.follow(profiles.users)
        ids(host, similar_to="filler0")
        tend(host)
        assert pool(host, similar_to="filler0") & {"filler1", "filler2"} == expected


def test_co_clicks_keep_the_latest_users_only_and_do_not_pass_to_an_item_that_inherits_a_row(monkeypatch):
    monkeypatch.setattr(coclicks, "USERS", 4)
    monkeypatch.setattr(catalogue_module, "_SWEEP_AFTER", 1)
    catalogue = Catalogue(Settings())
    catalogue.put_all(Item(name, ts=T0) for name in "abc")
    clicks = CoClicks(catalogue, lambda user: Profile(history=["a", user[0]]), iter([]))
    for user in ["b1", "b2", "c1", "c2", "c3", "c4"]:
        clicks.touch(user)
        clicks.step()
    a, c = catalogue.rows(["a"]), catalogue.rows(["c"])
    assert set(catalogue.ids[clicks.near(a)]) == {"a", "c"}
    catalogue.apply("catalogue", 0, b"c", b"")
    catalogue.sweep(T0)
    catalogue.put(Item("heir", ts=T0))
    assert catalogue.rows(["heir"]) == c
    assert (set(catalogue.ids[clicks.near(a)]), len(clicks.near(c))) == ({"a"}, 0)


def test_a_scorer_answers_while_its_index_is_built_in_small_steps(monkeypatch):
    monkeypatch.setattr(neighbours, "_GROWS_AT_ONCE", 64)
    host = scorer()
    host.catalogue.put_all(topical(960, 40, vectors=False))
    assert {item.split("-")[0] for item in ids(host, similar_to="t3-3")} == {"t3"}
    assert not host.ranker.retriever.neighbours.whole
    assert tend(host) >= 960 / 8
    assert host.ranker.retriever.neighbours.whole
    assert {item.split("-")[0] for item in ids(host, similar_to="t3-3")} == {"t3"}


def test_expired_items_do_not_crowd_live_ones_out_of_the_index(loop):
    fill(loop, 600, "stale", vector=[1, 0], expires_at=T0 + 10)
    fill(loop, 600, "far", vector=[0, 1])
    fill(loop, 11, "near", vector=[1, 0.3])
    assert ids(loop, similar_to="stale0", k=1)[0].startswith("stale")
    assert {item[:4] for item in ids(loop, T0 + HOUR, similar_to="stale0")} == {"near"}


def test_nothing_is_built_while_requests_name_their_candidates():
    host = scorer(lambda user: Profile(history=["filler0", "filler1"]))
    fill(host, 100)
    ids(host, user_id="u", candidates=["filler1"])
    host.ranker.note(profile_key("u"), encode_value(Profile()))
    assert (tend(host), host.ranker.retriever.neighbours) == (0, None)


def test_the_same_events_give_the_same_lists():
    def run():
        loop = new_loop(model="trending")
        loop.catalogue.put_all(topical(500, 25, vectors=False))
        for n in range(40):
            yield visit(loop, f"r{n}", f"u{n % 5}", T0 + 9 * n, None, 10, lambda item: item[-1] in "123")
            loop.advance(T0 + 9 * n + 5)

    assert list(run()) == list(run())


def test_loading_in_bulk_is_the_same_as_one_record_at_a_time():
    rng, records, names = random.Random(0), [], [f"i{n}" for n in range(40)]
    for n in range(600):
        name, ad = rng.choice(names), rng.choice([None, None, Ad(2)])
        item = Item(
            name, f"w{n}", n % 3, hidden=n % 4 == 0, vector=[n % 2, 0], ad=ad, ts=T0 + rng.randrange(4)
        )
        value = b"" if n % 23 == 0 else encode(item)
        records.append(SimpleNamespace(topic="catalogue", partition=0, key=name.encode(), value=value))
    bulk, single = Catalogue(Settings(), cards=True), Catalogue(Settings(), cards=True)
    bulk.apply_all(records)
    for record in records:
        single.apply(**vars(record))
    for name in ("ids", "tokens", "cards", "vectors", "ad_values", "published", "expires", "listed"):
        np.testing.assert_array_equal(*(getattr(each, name)[each.rows(names)] for each in (bulk, single)))
    for each in (bulk, single):
        live = each.listed & (each.expires > T0)
        walked = np.concatenate(list(each.stock.walk(None, 0.7)))
        assert sorted(walked) == np.flatnonzero(live & np.isnan(each.ad_values)).tolist()
        assert sorted(each.ad_rows) == np.flatnonzero(live & (each.ad_values > 0)).tolist()


def test_a_large_catalogue_grows_without_moving_and_is_swept_in_slices(monkeypatch):
    monkeypatch.setattr(catalogue_module, "_SWEEP_AFTER", 100)
    host = scorer()
    catalogue = host.catalogue
    fill(host, 5000)
    serials, held = catalogue.serials, catalogue.ids
    catalogue.rows([f"stray{n}" for n in range(20_000)])
    assert np.shares_memory(serials, catalogue.serials)
    assert catalogue.ids[4999] == held[4999] == "filler4999"
    for _ in range(30):
        catalogue.sweep(T0)
    assert (catalogue.find(["stray0", "stray19999", "filler0"]) >= 0).tolist() == [False, False, True]
    fill(host, 20_000, "heir")
    assert catalogue.size == 25_000


def test_the_index_can_be_imported_before_the_models_runtime():
    subprocess.run([sys.executable, "-c", "import tidefeed.serving.neighbours, onnxruntime"], check=True)
