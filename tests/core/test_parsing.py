import json

import pytest

from tidefeed.core.codec import encode
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import Click, Impression, Item, Request, Return, User
from tidefeed.core.parsing import Parser, address_of
from tidefeed.core.settings import REWARDS
from tidefeed.features.catalogue import decode_item

NOW = 1_772_359_200.0
PARSER = Parser(["default", "shop"], REWARDS)


def parse(kind, raw=None, **fields):
    return PARSER.record(kind, json.dumps(fields).encode() if raw is None else raw, NOW)


@pytest.mark.parametrize(
    "ts",
    [
        1772359100.25,
        1772359100250,
        "1772359100.25",
        "1772359100250",
        "2026-03-01T17:58:20.250+08:00",
        "2026-03-01T09:58:20.25Z",
        "2026-03-01t09:58:20.250000000z",
        "2026-03-01 09:58:20.250+00:00",
    ],
)
def test_every_spelling_of_an_instant_is_the_same(ts):
    assert parse(Return, user_id="u", ts=ts).ts == 1772359100.25


def test_the_records_own_time_counts_without_ts():
    assert parse(Return, user_id="u").ts == NOW


def test_a_time_in_1970_is_taken_as_it_is():
    assert parse(Return, user_id="u", ts=0).ts == 0


def test_integer_ids_are_their_decimal_strings_and_repeated_candidates_count_once():
    request = parse(Request, request_id=1, user_id=0, candidates=[7, "7", 8], exclude=[9])
    assert (request.request_id, request.user_id) == ("1", "0")
    assert (request.candidates, request.exclude) == (["7", "8"], ["9"])


def test_null_means_absent_and_unknown_fields_are_ignored():
    nulls = dict.fromkeys(["type", "ts", "user_id", "surface", "k", "candidates", "exclude", "deadline_ms"])
    assert parse(Request, request_id="r", context={"a": None}, colour="red", **nulls) == Request("r", ts=NOW)


@pytest.mark.parametrize(
    ("kind", "record", "reason"),
    [
        (Return, {"user_id": "u", "ts": "2026-03-01 10:00"}, "has no time zone; add Z or an offset"),
        (Return, {"user_id": "u", "ts": "2027-03-01T10:00:00Z"}, "more than five minutes ahead"),
        (Return, {"user_id": "u", "ts": "yesterday"}, "is not a time"),
        (Return, {"user_id": "u", "ts": "NaN"}, "not between 1970 and 9999"),
        (Return, {"user_id": "u", "ts": -1}, "not between 1970 and 9999"),
        (Return, {"user_id": "u", "ts": 1772359100250000}, "epoch seconds or milliseconds"),
        (Return, {}, "missing required field `user_id`"),
        (Return, {"user_id": ""}, "length >= 1"),
        (Return, {"user_id": "u" * 257}, "length <= 256"),
        (Return, {"user_id": 10**256}, "257 characters; the limit is 256"),
        (User, {"user_id": "u", "history": [10**256]}, "257 characters"),
        (Item, {"item_id": "a", "entities": [{"id": 10**256}]}, "257 characters"),
        (Return, {"user_id": "u", "ts": "9999-12-31T23:59:59.9999Z"}, "not between 1970 and 9999"),
        (Return, {"user_id": 1.5}, "user_id"),
        (Return, {"user_id": "u", "type": "click"}, "type"),
        (Item, b'{"item_id": "a", "features": {"x": NaN}}', "no NaN or Infinity"),
        (Item, b'{"item_id": "a", "features": {"x": Infinity}}', "no NaN or Infinity"),
        (Item, {"item_id": "a", "features": {"x": 1e30}}, "features.x is 1e\\+30"),
        (Item, {"item_id": "a", "features": {"x": {"y": 1}}}, "features"),
        (Item, {"item_id": "a", "expires_at": "2026-03-01"}, "expires_at .* has no time zone"),
        (User, {"user_id": "u", "features": {"tags": ["x"] * 257}}, "257 values; the limit is 256"),
        (Request, {"request_id": "r", "candidates": list(range(5001))}, "length <= 5000"),
        (Request, {"request_id": "r", "k": -1}, "k"),
        (Request, {"request_id": "r", "surface": "home"}, "not in the settings, which have default, shop"),
        (Request, {"request_id": "r", "note": "x" * 1_000_000}, "the limit is 1,000,000"),
        (Impression, {"request_id": "r", "items": ["a"], "positions": [0, 1]}, "2 positions for 1 items"),
        (Click, {"request_id": "r", "item_id": "a", "kind": "share"}, "add it to \\[learning.rewards\\]"),
        (Click, {"item_id": "a"}, "needs a request_id, a user_id or both"),
        (Click, b"", "the record is empty"),
        (Click, b"\xff\x00", "not UTF-8 JSON"),
        (Click, b'{"item_id": "\xff"}', "not UTF-8 JSON"),
        (Click, b"[1, 2]", "Expected `object`, got `array`"),
        pytest.param(
            Click, b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested too deeply", id="deep"
        ),
    ],
)
def test_a_bad_record_is_refused_with_its_cause(kind, record, reason):
    with pytest.raises(InvalidEventError, match=reason):
        parse(kind, record if isinstance(record, bytes) else json.dumps(record).encode())


def test_a_line_in_a_file_needs_its_type_and_time():
    assert PARSER.line(b'{"type": "return", "user_id": 7, "ts": 5}') == Return("7", ts=5)
    with pytest.raises(InvalidEventError, match="ts is missing"):
        PARSER.line(b'{"type": "return", "user_id": "u"}')
    with pytest.raises(InvalidEventError, match="type"):
        PARSER.line(b'{"user_id": "u", "ts": 5}')


def test_an_invalid_request_can_still_be_addressed():
    assert address_of(b'{"request_id": 5, "user_id": "u", "k": "ten"}') == ("5", "u", "default")
    assert address_of(b'{"request_id": "r", "context": {"x": NaN}}') == ("r", None, "default")
    assert address_of(b"\xff") == address_of(b"[1]") == address_of(b"") == (None, None, "default")


def test_an_item_with_huge_integers_can_be_stored():
    item = parse(Item, item_id=2**70, category=2**70, entities=[2**70], expires_at="9999-12-31T23:59:59.999Z")
    assert decode_item(encode(item)) == item


def test_an_id_too_long_to_send_back_is_not_readable():
    assert address_of(json.dumps({"request_id": "r" * 5_000_000}).encode())[0] is None
