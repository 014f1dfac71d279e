"""The public contract, through real Kafka, Faust and ONNX Runtime."""

import json
import signal
import time
from contextlib import ExitStack, closing

import pytest

from tests.support.live import printed, read_profiles, read_topic
from tidefeed.core.admin import Admin
from tidefeed.core.client import Client
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import Item
from tidefeed.core.kafka import Follower
from tidefeed.core.records import Transition, decode_lesson
from tidefeed.core.times import format_time
from tidefeed.core.topics import Topic
from tidefeed.export.checkpoints import load_checkpoint
from tidefeed.features.snapshot import unpack_snapshot
from tidefeed.features.tokens import feature_tokens, item_tokens
from tidefeed.serving.store import ModelStore

WINDOW_S = 2


@pytest.fixture(scope="module")
def live(deploy):
    with ExitStack() as stack:
        learning = {"click_window_s": WINDOW_S, "publish_every_s": 0.5, "checkpoint_every_s": 1}
        learning["short_read_ms"], learning["rewards"] = 1000, {"share": 3}
        surfaces = {
            "plain": {"model": "trending", "uniform_share": 0},
            "page": {"model": "trending", "grid": [2, 2], "category_cap": 3},
            "paid": {"model": "trending", "ads": "best_paying", "ad_load": 1, "ad_options": {"slot": 1}},
        }
        yield deploy(stack, learning=learning, surfaces=surfaces)


@pytest.fixture
def app(live):
    return live[1]


def transitions(app, *request_ids):
    app.settle(WINDOW_S)
    lessons = (decode_lesson(record.value) for record in read_topic(app.kafka, "transitions"))
    found = [t for t in lessons if isinstance(t, Transition) and t.request_id in request_ids]
    return sorted(found, key=lambda transition: request_ids.index(transition.request_id))


def test_an_answer_has_the_contracts_fields_and_is_keyed_by_user(app):
    answer = app.ask(request_id=41, user_id=7, k=2, candidates=["a", "b", 3], surface="plain", colour="red")
    assert answer.pop("items")[0].keys() == {"item_id", "score", "propensity"}
    assert answer == {
        "request_id": "41",
        "user_id": "7",
        "surface": "plain",
        "model": "trending",
        "version": 0,
        "arm": "main",
    }
    assert [r.key for r in read_topic(app.kafka, "recommendations") if b'"request_id":"41"' in r.value] == [
        b"7"
    ]


def test_hidden_expired_and_excluded_items_are_left_out_and_a_delayed_edit_loses(app):
    now = time.time()
    for item_id in ("kept", "retracted", "excluded"):
        app.send("items", item_id=item_id, title="A title", category="news", ts=now - 60)
    app.send("items", item_id="expired", expires_at=now - 1)
    app.send("items", item_id="retracted", hidden=True, ts=now - 10)
    app.settle()
    app.send("items", item_id="retracted", title="Edited", ts=now - 30)
    app.settle()
    everything = ["kept", "retracted", "excluded", "expired"]
    assert app.ids(candidates=everything, exclude=["excluded"]) == app.ids(exclude=["excluded"]) == ["kept"]
    assert b"Edited" not in [r.value for r in read_topic(app.kafka, "catalogue") if r.key == b"retracted"][-1]


def test_a_request_that_waited_past_its_deadline_gets_the_cheap_fallback(live, app):
    scorer = live[0].supervisor.children["scorer"].process
    scorer.send_signal(signal.SIGSTOP)
    try:
        app.send("requests", request_id="hasty", candidates=["a", "b"], k=1, deadline_ms=200)
        app.send("requests", request_id="patient", candidates=["a"], surface="plain", deadline_ms=60_000)
        app.sender.flush()
        time.sleep(0.5)
    finally:
        scorer.send_signal(signal.SIGCONT)
    app.until(lambda: app.collect().keys() >= {"hasty", "patient"})
    assert (app.answers["hasty"]["fallback"], len(app.answers["hasty"]["items"])) == ("late", 1)
    assert "fallback" not in app.answers["patient"]


def test_feedback_without_a_user_id_joins_its_users_request(app):
    shown = app.ids(request_id="terse", user_id="ann", candidates=["a", "b"], surface="plain")
    app.send("impressions", request_id="terse", items=shown, positions=[0, 4])
    app.send("clicks", request_id="terse", item_id=shown[1], kind="purchase")
    closed = transitions(app, "terse")[-1]
    assert (closed.user, closed.slots, closed.rewards, closed.propensities) == (
        "ann",
        [0, 4],
        [0, 5],
        [1, None],
    )


def test_a_shadow_impression_teaches_without_propensities(app):
    app.send(
        "impressions", request_id="shadow", user_id="bo", items=["a", "b"], ranker="legacy", surface="plain"
    )
    app.send("clicks", request_id="shadow", user_id="bo", item_id="a")
    closed = transitions(app, "shadow")[-1]
    assert (closed.surface, closed.rewards, closed.propensities) == ("plain", [1, 0], [None, None])


def test_with_a_tenth_of_records_bad_every_good_one_counts_and_every_bad_one_is_explained(live, app):
    bad = [
        ("clicks", b"", "empty"),
        ("clicks", b"\xff\xfe", "not UTF-8 JSON"),
        ("returns", b"[1]", "Expected `object`"),
        ("returns", b'{"user_id": "u", "ts": "2026-03-01 10:00"}', "no time zone"),
        ("impressions", b'{"request_id": "r"}', "`items`"),
        ("users", b'{"user_id": "u", "features": {"x": 1e30}}', "features.x"),
        ("items", b'{"item_id": "a", "ts": 32503680000}', "ahead"),
        ("items", b'{"x":' + b"[" * 50_000, "nested too deeply"),
        ("requests", b'{"request_id": "invalid", "context": {"x": NaN}}', "NaN"),
        ("requests", b'{"k": 1}', "`request_id`"),
    ]
    app.settle()
    before, letters_before = printed(live[0], "status")["totals"], len(read_topic(app.kafka, "dead-letters"))
    for n in range(30):
        app.send("impressions", request_id=f"mixed{n}", user_id=f"m{n}", items=["a", "b"], surface="plain")
        app.send("clicks", request_id=f"mixed{n}", user_id=f"m{n}", item_id="a")
        app.send("returns", user_id=f"m{n}")
        if n % 3 == 0:
            app.send(*bad[n // 3][:2])
    app.settle()
    after = printed(live[0], "status")["totals"]
    gained = {
        name: after[name] - before[name]
        for name in ("requests", "shown", "clicks", "returns", "dead_letters")
    }
    assert gained == {"requests": 0, "shown": 60, "clicks": 30, "returns": 30, "dead_letters": 10}
    letters = [json.loads(record.value) for record in read_topic(app.kafka, "dead-letters")[letters_before:]]
    reasons = {(letter["topic"], letter["payload"]): letter["reason"] for letter in letters}
    for topic, raw, words in bad:
        assert words in reasons[app.kafka.prefix + topic, raw.decode(errors="backslashreplace")]
    assert all(f"[{letter['partition']}]@{letter['offset']}: " in letter["reason"] for letter in letters)
    assert "NaN" in app.until(lambda: app.collect().get("invalid"))["error"]


def test_a_forgotten_user_is_gone_from_the_profile_the_joins_and_the_replay(live, app):
    settings = live[0].settings

    def held():
        return printed(live[0], "user", "cy")

    def in_replay():
        surfaces = load_checkpoint(ModelStore(settings.store_url)).surfaces.values()
        return any(t.user == "cy" for s in surfaces for ring in s.training.rings for t in ring.transitions)

    began = time.time()
    app.send("users", user_id="cy", features={"city": "Oslo"}, history=["old"])
    shown = app.ids(request_id="cy1", user_id="cy", candidates=["a", "b"])
    app.send("impressions", request_id="cy1", user_id="cy", items=shown)
    app.send("clicks", request_id="cy1", user_id="cy", item_id="a")
    app.until(in_replay)
    found = held()
    assert (found["record"]["features"], found["profile"]["history"]) == ({"city": "Oslo"}, ["old"])
    assert [each["request_id"] for each in found["requests"] + found["replay"]] == ["cy1", "cy1"]

    app.send("users", user_id="cy", forget=True)
    app.settle()
    app.send("clicks", request_id="cy1", user_id="cy", item_id="b", ts=began + 0.01)
    assert len(app.ids(user_id="cy", candidates=["a"])) == 1
    app.settle()
    app.until(lambda: not in_replay())
    nothing = {"record": None, "profile": None, "requests": [], "other_events": [], "replay": []}
    assert held() == {"user_id": "cy", "forgotten": True} | nothing


def test_the_client_recommends_and_publishes_each_event(app):
    app.settle()
    before = app.monitor.totals
    with Client(app.kafka) as client:
        client.publish(Item("c1", hidden=True))
        client.flush()
        app.settle()
        answer = client.recommend("di", candidates=["c1", "c2", "c3"], surface="plain", timeout=60)
        client.shown(answer)
        client.clicked(answer, "c2")
        client.returned("di")
        with pytest.raises(InvalidEventError, match="not in the settings"):
            client.recommend(surface="nowhere", timeout=60)
    app.settle()
    after = app.monitor.totals
    assert [item.item_id for item in answer.items] == ["c2", "c3"]
    assert (after.shown, after.clicks, after.returns) == (
        before.shown + 2,
        before.clicks + 1,
        before.returns + 1,
    )


def test_the_scorer_never_loads_torch(live):
    import psutil

    loaded = {
        name: psutil.Process(child.process.pid).memory_maps()
        for name, child in live[0].supervisor.children.items()
    }
    assert {name for name, maps in loaded.items() if any("libtorch" in each.path for each in maps)} == {
        "trainer"
    }


def test_pins_categories_and_caps_shape_a_page(app):
    goods = {f"{kind}{n}": kind for kind in ("hat", "shoe", "sock") for n in range(5)}
    for item_id, kind in goods.items():
        app.send("items", item_id=item_id, category=kind)
    app.settle()
    for source in ({"candidates": list(goods)}, {}):
        pinned = [{"item_id": "sock0", "position": 1}]
        page = app.ask(surface="page", categories=["hat"], pinned=pinned, **source)["items"]
        assert [(item["row"], item["col"]) for item in page] == [(0, 0), (0, 1), (1, 0), (1, 1)]
        assert [goods[item["item_id"]] for item in page] == ["hat", "sock", "hat", "hat"]
        assert len(app.ids(surface="page", categories=["shoe"], **source)) == 3


def test_similar_to_follows_the_teams_own_vectors(app):
    for n in range(200):
        app.send(
            "items", item_id=f"v{n}", category="vectors", vector=[1, n / 1000] if n < 40 else [-n / 1000, 1]
        )
    app.settle()
    near = {f"v{n}" for n in range(1, 40)}
    app.until(
        lambda: set(found := app.ids(surface="plain", similar_to="v0", k=3)) <= near and len(found) == 3
    )


def test_an_ad_is_marked_never_organic_and_earns_its_value_or_its_clicks(app):
    app.send("items", item_id="cheap", ad={"value": 0.5})
    app.send("items", item_id="dear", ad={"value": 2})
    app.settle()
    for user, ads, click, income in (("ad1", None, {}, 2), ("ad2", ["cheap"], {"value": 0.75}, 0.75)):
        items = app.ask(
            request_id=user, user_id=user, surface="paid", candidates=["x", "cheap", "y"], ads=ads
        )["items"]
        assert [item.get("ad") for item in items] == [None, True, None]
        assert items[1]["item_id"] == (ads or ["dear"])[0]
        app.send("impressions", request_id=user, user_id=user, items=[item["item_id"] for item in items])
        app.send("clicks", request_id=user, user_id=user, item_id=items[1]["item_id"], **click)
        closed = {lesson.surface: lesson for lesson in transitions(app, user)}
        assert (closed["paid+ads"].rewards, sorted(closed["paid"].items)) == ([income], ["x", "y"])


def test_dwell_time_and_a_custom_kind_set_the_reward(app):
    app.send("impressions", request_id="kinds", user_id="kim", items=["a", "b", "c"], ranker="old")
    for click in (
        {"item_id": "a", "dwell_ms": 10},
        {"item_id": "b", "dwell_ms": 9000},
        {"item_id": "c", "kind": "share"},
    ):
        app.send("clicks", request_id="kinds", user_id="kim", **click)
    assert transitions(app, "kinds")[-1].rewards == [0.25, 1, 3]


def test_merged_ids_bring_their_clicks_from_any_partition(app):
    guests = [f"guest{n}" for n in range(6)]
    for guest in guests:
        app.send("clicks", user_id=guest, item_id=f"read by {guest}")
    app.settle()
    for _ in range(2):
        app.send("users", user_id="member", merge_from=guests)
    app.until(
        lambda: "member" in (found := read_profiles(app.kafka)) and len(found["member"].clicks.items) >= 6
    )
    app.settle()
    assert sorted(read_profiles(app.kafka)["member"].clicks.items) == [f"read by {guest}" for guest in guests]


def test_reply_to_uses_an_existing_topic_and_its_deletion_stops_nothing(app):
    admin = Admin(app.kafka)
    assert "replies.nowhere, which does not exist" in app.ask(reply_to="nowhere")["error"]
    admin.create_topics({"replies.web-1": Topic(1)})
    app.until(lambda: "replies.web-1" in admin.topics())
    app.send("requests", request_id="direct", reply_to="web-1", candidates=["a"])
    app.send("requests", request_id="wrong", reply_to="web-1", k=-1)
    replies = []
    with closing(Follower(app.kafka).follow("replies.web-1", [0])) as reader:
        app.until(lambda: replies.extend(reader.poll(10, 0.1)) or len(replies) >= 2)
    assert {(each := json.loads(r.value))["request_id"]: "error" in each for r in replies} == {
        "direct": False,
        "wrong": True,
    }
    assert not app.collect().keys() & {"direct", "wrong"}
    scorer = app.monitor.workers("scorer")[0].worker
    admin.delete_topics(["replies.web-1"])
    app.send("requests", request_id="orphan", reply_to="web-1", candidates=["a"])
    app.settle()
    assert app.ids(candidates=["a"]) == ["a"]
    assert [beat.worker for beat in app.monitor.workers("scorer")] == [scorer]


def test_what_describes_an_item_a_user_and_a_moment_reaches_the_models_inputs(app):
    described = {"title": "Spring tides", "category": "sea", "topic": "tides", "provider": "wire"}
    described["features"] = {"words": 800, "paid": True, "desk": "coast", "tags": ["moon", "sea"]}
    published, entities = time.time() - 7200, ["Q1", {"id": "Q2", "mention": "tides"}]
    item = described | {"item_id": "full", "entities": entities, "published_at": round(1000 * published)}
    app.send("items", json.dumps(item).encode())
    app.send("users", user_id="eve", features={"city": "Oslo"})
    app.settle()
    app.until(lambda: "eve" in read_profiles(app.kafka))
    app.ask(request_id="own", user_id="eve", surface="plain", candidates=["full"], context={"app": "ios"})
    app.send("impressions", request_id="own", user_id="eve", items=["full"])
    app.send("impressions", request_id="theirs", items=["full"], surface="plain", context={"app": "web"})
    own, theirs = (unpack_snapshot(each.step.snapshot) for each in transitions(app, "own", "theirs"))
    assert own.tokens == feature_tokens("user", {"city": "Oslo"}) + feature_tokens("context", {"app": "ios"})
    assert theirs.tokens == feature_tokens("context", {"app": "web"})
    assert own.item_tokens.tolist() == [item_tokens(Item("full", entities=["Q1", "Q2"], **described))]
    assert own.ages[0] == pytest.approx(own.ts - published, abs=0.01)


def test_a_return_starts_a_visit_only_after_a_silence_however_its_time_is_spelled(app):
    first = round(time.time()) - 7200
    for ts in (format_time(first), 1000 * (first + 600), first + 3600, 1000 * first):
        app.send("returns", user_id="fay", ts=ts)
    app.settle()
    visits = read_profiles(app.kafka)["fay"].visits
    assert (visits.starts, visits.ends) == ([first, first + 3600], [first + 600, first + 3600])
