import json

import pytest

from tidefeed.core.receipts import UndeliveredError
from tidefeed.web.gateway import MAX_BATCH

JSON = {"Content-Type": "application/json"}
RETURN = {"type": "return", "user_id": "ann"}


def ids(response):
    return [item["item_id"] for item in response.json()["items"]]


@pytest.mark.parametrize("given", [{}, {"request_id": None}])
def test_a_request_without_an_id_gets_a_new_one_each_time(web, given):
    made = [web.http.post("/v1/recommend", json=given).json()["request_id"] for _ in range(2)]
    assert made == [request.request_id for request in web.kafka.asked]
    assert made[0] != made[1]


def test_an_integer_id_is_kept_as_its_string(web):
    answer = web.http.post("/v1/recommend", json={"request_id": 0, "user_id": 7}).json()
    assert (answer["request_id"], answer["user_id"]) == ("0", "7")


@pytest.mark.parametrize(("broken", "reason"), [("scoring", "late"), ("reachable", "unavailable")])
@pytest.mark.parametrize("candidates", [None, ["hidden", "a", "expired", "advert", "b", "c", "d"]])
def test_the_fallback_has_no_hidden_expired_or_excluded_item_and_no_ad(web, broken, reason, candidates):
    setattr(web.kafka, broken, False)
    pins = [{"item_id": "d", "position": 1}, {"item_id": "hidden", "position": 0}]
    request = {"candidates": candidates, "exclude": ["b"], "pinned": pins, "deadline_ms": 1}
    response = web.http.post("/v1/recommend", json=request)
    assert (response.json()["fallback"], sorted(ids(response)), ids(response)[1]) == (
        reason,
        list("acd"),
        "d",
    )
    assert len(web.kafka.asked) == (reason == "late")


def test_the_fallback_keeps_to_the_grid_and_the_categories(web):
    web.kafka.reachable = False
    response = web.http.post("/v1/recommend", json={"surface": "shop", "categories": ["a", "b", "c"]})
    assert sorted(ids(response)) == ["a", "b", "c"]
    assert [(item["row"], item["col"]) for item in response.json()["items"]] == [(0, 0), (0, 1), (1, 0)]


def test_before_the_catalogue_is_whole_there_is_no_fallback_and_no_readiness(web):
    web.kafka.reachable = web.fallback.whole = False
    statuses = [web.http.post("/v1/recommend", json={}), web.http.get("/readyz"), web.http.get("/healthz")]
    assert [response.status_code for response in statuses] == [503, 503, 200]
    web.fallback.whole = True
    assert web.http.get("/readyz").raise_for_status().json() == {"ready": True, "kafka": False, "scorers": 0}


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"", 400, "not UTF-8 JSON"),
        (b'{"k": NaN}', 400, "not UTF-8 JSON"),
        (b'{"\xff": 1}', 400, "not UTF-8 JSON"),
        (b'{"x": ' + b"[" * 100_000, 400, "not UTF-8 JSON"),
        (b"[]", 422, "Expected `object`"),
        (b'{"k": -1}', 422, "$.k"),
        (b'{"k": 2.0, "deadline_ms": 1e999}', 422, "out of range"),
        (b'{"type": "click"}', 422, "$.type"),
        (b'{"surface": "nowhere"}', 409, "default, shop"),
        (b'{"ts": "2026-03-01 10:00"}', 409, "no time zone"),
        (b'{"x": "' + b"x" * 1_000_000 + b'"}', 413, "1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_request_is_refused_with_its_reason_and_never_sent(web, body, status, words):
    response = web.http.post("/v1/recommend", content=body, headers=JSON)
    assert (response.status_code, words in response.json()["error"], web.kafka.asked) == (status, True, [])


def test_a_body_of_unstated_length_is_limited_too(web):
    chunks = (b" " * 600_000 for _ in range(2))
    assert web.http.post("/v1/recommend", content=chunks, headers=JSON).status_code == 413


def test_each_event_goes_unchanged_to_its_topic(web):
    batch = [RETURN, {"type": "item", "item_id": 5, "later": True}, {"type": "request", "request_id": "r"}]
    assert web.http.post("/v1/events", json=batch).json() == {"accepted": 3, "errors": []}
    assert web.http.post("/v1/events", json=RETURN).json() == {"accepted": 1, "errors": []}
    sent = [(topic, json.loads(raw)) for topic, raw in web.kafka.records]
    assert sent == list(zip(["returns", "items", "requests", "returns"], [*batch, RETURN], strict=True))


def test_a_bad_event_is_named_by_its_index_and_stops_no_other(web):
    batch = [
        {"user_id": "ann"},
        RETURN,
        {"type": "click", "item_id": "a", "user_id": "ann", "kind": "wink"},
        5,
    ]
    response = web.http.post("/v1/events", json=batch)
    errors = {each["index"]: each["error"] for each in response.json()["errors"]}
    assert (response.status_code, response.json()["accepted"], len(web.kafka.records)) == (422, 1, 1)
    assert (list(errors), "`type`" in errors[0], "wink" in errors[2]) == ([0, 2, 3], True, True)


def test_a_batch_over_the_limit_is_refused_whole(web):
    response = web.http.post("/v1/events", json=[RETURN] * (MAX_BATCH + 1))
    assert (response.status_code, web.kafka.records) == (422, [])


@pytest.mark.parametrize("fault", [{"reachable": False}, {"failure": UndeliveredError("timed out")}])
def test_events_that_kafka_has_not_confirmed_are_not_acknowledged(web, fault):
    vars(web.kafka).update(fault)
    response = web.http.post("/v1/events", json=RETURN)
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
