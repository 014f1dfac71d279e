import random

import pytest

from tests.support.logs import GAP_S, evaluate, planted_log, write
from tests.support.offline import SHELF, T0
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import Settings
from tidefeed.lab.history import History
from tidefeed.lab.loop import Loop

LOG, TEST_FROM = planted_log(240), T0 + GAP_S * 180
CUT = T0 + GAP_S * 215


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return evaluate(tmp_path_factory.mktemp("plain"), LOG, TEST_FROM, "drn")


def test_drn_finds_the_planted_taste_and_the_baselines_do_not(plain):
    models = plain[0].models
    assert models["drn"].metrics["list_auc"].value > 0.75
    assert models["drn"].over_trending["pooled_auc"].low > 0.1
    assert models["random"].metrics["pooled_auc"].value == 0.5


def test_each_test_request_has_all_its_candidates_in_the_order_of_their_scores(plain):
    requests = [event for event in LOG if event["type"] == "request" and event["ts"] >= TEST_FROM]
    assert list(plain[1]) == [request["request_id"] for request in requests]
    for request, answer in zip(requests, plain[1].values(), strict=True):
        assert {item.item_id for item in answer.items} == set(request["candidates"])
        assert answer.items == sorted(answer.items, key=lambda item: -item.score)
        assert (answer.fallback, answer.version > 0) == (None, True)


def test_changing_later_feedback_leaves_a_requests_scores_unchanged(plain, tmp_path):
    changed = [event for event in LOG if event["ts"] <= CUT or event["type"] != "click"]
    for event in LOG:
        if event["ts"] > CUT and event["type"] == "impression":
            ids = {name: event[name] for name in ("ts", "request_id", "user_id")}
            changed.append(
                {"type": "click", **ids, "item_id": event["items"][0], "kind": "like", "dwell_ms": 9}
            )
    changed.append({"type": "click", "ts": CUT + 0.001, "request_id": "r190", "item_id": SHELF[0]})
    answers = evaluate(tmp_path, changed, TEST_FROM, "drn")[1]
    differing = [int(name[1:]) for name, answer in answers.items() if answer != plain[1][name]]
    assert min(differing) > 215


def test_line_order_learning_curves_and_the_episode_test_change_no_score(plain, tmp_path):
    shuffled = random.Random(0).sample(LOG, len(LOG))
    evaluation, answers = evaluate(tmp_path, shuffled, TEST_FROM, "drn", from_start=True, episodes=True)
    assert [answer.items for answer in answers.values()] == [answer.items for answer in plain[1].values()]
    drn, trending = evaluation.models["drn"], evaluation.models["trending"]
    assert drn.curve[0].ts < TEST_FROM
    assert drn.episodes["map"].value > trending.episodes["map"].high


def test_with_shuffled_labels_the_auc_is_a_half(tmp_path):
    # 39,000 test items put the standard error at 0.003.
    log = planted_log(2200, users=100, shown=18)
    clicked = {(event["request_id"], event["item_id"]) for event in log if event["type"] == "click"}
    shown = [(event, item) for event in log if event["type"] == "impression" for item in event["items"]]
    events = [event for event in log if event["type"] != "click"]
    for event, item in random.Random(0).sample(shown, len(clicked)):
        events.append(
            {"type": "click", "ts": event["ts"], "request_id": event["request_id"], "item_id": item}
        )
    for event in events:  # fewer versions, which cost most
        event["ts"] = T0 + (event["ts"] - T0) / 20
    evaluation, _ = evaluate(tmp_path, events, T0 + 10, "drn", learning={"replay_ratio": 0.5}, cutoffs=[5])
    metrics = evaluation.models["drn"].metrics
    assert [metrics[name].value for name in ("pooled_auc", "list_auc")] == pytest.approx([0.5, 0.5], abs=0.01)


def lessons_of(tmp_path, events):
    history, loop = (
        History(write(tmp_path / "e.jsonl", events), Settings()),
        Loop(Settings(surfaces={"default": {"model": "trending"}})),
    )
    for event, _ in history.events(lambda _: None):
        loop.send(event)
    return {lesson.request_id: lesson for lesson in loop.advance(T0 + 900)}, loop


def test_a_logged_list_earns_no_propensity_even_where_it_matches_ours(tmp_path):
    lessons, _ = lessons_of(
        tmp_path,
        [
            {"type": "request", "ts": T0, "request_id": "seen", "user_id": "u", "candidates": ["a"]},
            {"type": "impression", "ts": T0 + 1, "request_id": "seen", "items": ["a"]},
            {"type": "request", "ts": T0, "request_id": "clicked", "user_id": "u", "candidates": ["a", "b"]},
            {"type": "click", "ts": T0 + 1, "request_id": "clicked", "item_id": "b"},
            {"type": "request", "ts": T0, "request_id": "unseen", "user_id": "u", "candidates": ["a"]},
        ],
    )
    found = {name: (lesson.user, lesson.items, lesson.propensities) for name, lesson in lessons.items()}
    assert found == {"seen": ("u", ["a"], [None]), "clicked": ("u", ["b"], [None])}


def test_a_request_that_is_missing_bare_or_later_than_its_click_is_scored_before_its_feedback(tmp_path):
    events = [
        {"type": "impression", "ts": T0, "request_id": "missing", "items": ["a", "b"], "surface": "mail"},
        {"type": "request", "ts": T0, "request_id": "bare", "k": 1},
        {"type": "impression", "ts": T0 + 1, "request_id": "bare", "items": ["c", "d"]},
        {"type": "click", "ts": T0 + 2, "request_id": "skewed", "item_id": "e"},
        {
            "type": "request",
            "ts": T0 + 4000,
            "request_id": "skewed",
            "user_id": "u",
            "candidates": ["f", "e"],
        },
    ]
    answers = evaluate(tmp_path, events, T0, "trending")[1]
    found = {name: sorted(item.item_id for item in answer.items) for name, answer in answers.items()}
    assert found == {"missing": ["a", "b"], "bare": ["c", "d"], "skewed": ["e", "f"]}
    assert len({item.score for item in answers["skewed"].items}) == 1


def test_a_label_counts_one_kind_alone(tmp_path):
    events = planted_log(30)
    clicks = [event for event in events if event["type"] == "click"]
    clicks[0]["kind"], clicks[1]["kind"] = "like", "dislike"
    counts = [
        evaluate(tmp_path, events, T0, "trending", label=label)[0].counts for label in (None, "click", "like")
    ]
    assert [each["positive"] for each in counts] == [len(clicks) - 1, len(clicks) - 2, 1]


@pytest.mark.parametrize(
    ("without", "test_from", "model", "words"),
    [
        ({"click"}, T0, "drn", "has a click, so there is nothing to rank"),
        ({"impression"}, T0, "drn", "were clicked, so there is nothing to compare"),
        ({"click", "impression"}, T0, "drn", "has no impressions"),
        ({"item", "user", "request", "click", "impression"}, T0, "drn", "has no events"),
        (set(), T0 + 1e6, "drn", "no request in the test period; its requests run from 2023-11-14T22:13:20Z"),
        (set(), T0, "dnr", "is not one of drn"),
        (set(), T0, "drn:gamma", "write options as in"),
        (set(), T0, "drn:gamma=2", "gamma"),
    ],
)
def test_a_log_or_model_that_cannot_be_judged_gets_a_message(tmp_path, without, test_from, model, words):
    with pytest.raises(TidefeedError, match=words):
        evaluate(
            tmp_path, [event for event in planted_log(10) if event["type"] not in without], test_from, model
        )
