import gzip
import json
from collections import Counter

import pytest

from tests.support.converted import SHARED, assert_sound, converted, of_type
from tidefeed.core.errors import TidefeedError
from tidefeed.lab.convert.dkn import TEST_FROM

ENTITY = json.dumps([{"Label": "Port Mira", "WikidataId": "Q7", "SurfaceForms": ["Mira"]}])
NEWS = (
    f'N1\tnews\tlocal\t"Tide of the year hits Mira\tSo they "say"\t\t{ENTITY}\t[]\n'
    'N2\tsports\t\t"Rowing"\t\t\t[]\t[]\n'
    "N3\tnews\tworld\tOld story\t\t\t[]\t[]\n"
    "N4\tnews\tworld\tNever used\t\t\t[]\t[]\n"
)
BEHAVIORS = "1\tU1\t11/9/2019 1:05:58 PM\tN3\tN2-0 N1-1\n2\tU2\t11/9/2019 12:00:00 AM\t\tN1-0\n"
AFTERNOON = 1_573_304_758_000


@pytest.fixture
def output(tmp_path):
    return tmp_path / "events.jsonl"


def folder_of(folder, files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder


def test_mind_gives_lists_histories_and_articles_just_before_their_first_use(tmp_path, output):
    folder = folder_of(tmp_path / "train", {"news.tsv": NEWS, "behaviors.tsv.gz": BEHAVIORS})
    events, report = converted("mind", folder, output)
    assert_sound(events)
    assert not report.refused
    assert events[0] == {
        "type": "item",
        "ts": 1_573_257_600_000 - 1,
        "item_id": "N1",
        "title": '"Tide of the year hits Mira',
        "category": "news",
        "topic": "local",
        "entities": [{"id": "Q7", "mention": "Mira"}],
    }
    before, ids = {"ts": AFTERNOON - 1}, {"request_id": "1", "user_id": "U1"}
    assert events[4:] == [
        {"type": "item", **before, "item_id": "N2", "title": '"Rowing"', "category": "sports"},
        {
            "type": "item",
            **before,
            "item_id": "N3",
            "title": "Old story",
            "category": "news",
            "topic": "world",
        },
        {"type": "user", **before, "user_id": "U1", "history": ["N3"]},
        {"type": "request", "ts": AFTERNOON, **ids, "k": 2, "candidates": ["N1", "N2"]},
        {"type": "impression", "ts": AFTERNOON + 1, **ids, "items": ["N2", "N1"], "ranker": "mind"},
        {"type": "click", "ts": AFTERNOON + 1, **ids, "item_id": "N1", "kind": "click"},
    ]


def test_mind_splits_keep_their_ids_apart_and_an_unlabelled_one_gives_no_feedback(tmp_path, output):
    folder_of(tmp_path / "all/train", {"news.tsv": NEWS, "behaviors.tsv": BEHAVIORS})
    test = "1\tU1\t11/16/2019 9:00:00 AM\tN3 N1\tN2 N4\n"
    folder_of(tmp_path / "all/test", {"news.tsv": NEWS, "behaviors.tsv": test})
    events, report = converted("mind", tmp_path / "all", output)
    assert_sound(events)
    assert [each["request_id"] for each in of_type(events, "request")] == ["train-2", "train-1", "test-1"]
    assert [each["request_id"] for each in of_type(events, "impression")] == ["train-2", "train-1"]
    assert [each.get("history") for each in of_type(events, "user")] == [None, ["N3"], ["N3", "N1"]]
    assert "to test on test, use --test-from 2019-11-16T09:00:00Z" in report.notes
    assert not report.refused


def test_mind_refuses_half_labelled_lists_and_reused_ids(tmp_path, output):
    bad = "3\tU1\t11/9/2019 2:00:00 PM\t\tN1-1 N2\n1\tU9\t11/9/2019 3:00:00 PM\t\tN1-1\n"
    folder = folder_of(tmp_path / "train", {"news.tsv": NEWS, "behaviors.tsv": BEHAVIORS + bad})
    _, report = converted("mind", folder, output)
    assert "line 3: impressions is 'N1-1 N2'; expected a label on every item" in report.refusals[0]
    assert "line 4: the id 1 is taken" in report.refusals[1]
    assert report.events["request"] == 2


OBD = {
    "men.csv": ",timestamp,item_id,position,click,propensity_score,user_feature_0,user-item_affinity_2\n"
    "0,2019-11-24 00:00:09.5+00:00,1,3,1,0.25,abc,2.0\n"
    "1,2019-11-24 00:00:01+00:00,0,1,0,0.5,def,0.0\n"
    "2,2019-11-24 00:00:02+00:00,0,1,0,0,def,0.0\n",
    "item_context.csv": ",item_id,item_feature_0,item_feature_1\n0,0,-0.5,x\n1,1,0.5,y\n2,2,1.5,y\n",
}


def test_open_bandit_offers_the_whole_campaign_and_keeps_slots_and_propensities(tmp_path, output):
    events, report = converted("obd", folder_of(tmp_path / "men", OBD), output)
    assert_sound(events)
    assert "line 4: propensity_score is '0'" in report.refusals[0]
    assert events[0]["features"] == {"item_feature_0": -0.5, "item_feature_1": "x"}
    request, impression, click = events[-3:]
    assert (request["ts"], request["candidates"]) == (1_574_553_609_500, ["0", "1", "2"])
    assert request["context"] == {"user_feature_0": "abc", "clicked_before": ["2"]}
    assert (impression["items"], impression["positions"], impression["propensities"]) == (["1"], [2], [0.25])
    assert click["item_id"] == "1"


def test_open_bandit_asks_which_of_several_logs_is_meant(tmp_path, output):
    for policy in ("bts", "random"):
        folder_of(tmp_path / "obd" / policy / "men", OBD)
    with pytest.raises(TidefeedError, match=r"give one policy and campaign: .*bts.* or .*random"):
        converted("obd", tmp_path / "obd", output)


def test_dkn_times_put_training_first_and_nothing_follows_the_order_of_the_rows(tmp_path, output):
    rows = [f"7\tstory {'x' * n}\t{int(n > 12)}\t\n" for n in range(1, 26)]
    test = "7\tcaptain ada marsh sails\t1\t5:Ada B. Marsh;6:The 1975\n"
    events, _ = converted(
        "dkn", folder_of(tmp_path / "a", {"raw_train.txt": "".join(rows), "raw_test.txt": test}), output
    )
    assert_sound(events)
    requests = of_type(events, "request")
    assert [(r["ts"] > TEST_FROM * 1000, r["k"]) for r in requests] == [(0, 9), (0, 8), (0, 8), (1, 1)]
    assert len(of_type(events, "click")) == 14
    assert of_type(events, "item")[-1]["entities"] == [{"id": "5", "mention": "ada marsh"}, {"id": "6"}]
    other = folder_of(tmp_path / "b", {"raw_train.txt": "".join(rows[::-1]), "raw_test.txt": test})
    assert converted("dkn", other, output)[0] == events


def test_metarank_events_in_any_order_join_their_ranking(tmp_path, output):
    t = 1_700_000_000_000

    def fields(**named):
        return [{"name": name, "value": value} for name, value in named.items()]

    def event(name, at, **rest):
        return json.dumps({"event": name, "id": rest.pop("id", "x"), "timestamp": at, **rest})

    lines = [
        event("interaction", str(t), ranking="r", item="a", type="click"),
        event("interaction", t + 9, ranking="gone", user="u", item="a", type="cart"),
        event("item", t + 5, item="a", fields=fields(price=3)),
        event("ranking", t, id="r", session="s", items=[{"id": "b"}, {"id": "a"}], fields=fields(query="q")),
        "{not json",
        event(
            "item", "2023-11-14T23:13:19+01:00", item="a", fields=fields(title="A", price=2, tags=["x", 1])
        ),
        event("ranking", t, id="r2"),
    ]
    folder = folder_of(tmp_path / "log", {"events.jsonl.gz": "\n".join(lines)})
    events, report = converted("metarank", folder, output)
    assert_sound(events)
    assert [each.split(": ")[0].split(", ")[-1] for each in report.refusals] == ["line 5", "line 7"]
    ids, a = {"request_id": "r", "user_id": "s"}, {"type": "item", "item_id": "a", "title": "A"}
    assert events == [
        {**a, "ts": t - 1000, "features": {"price": 2, "tags": ["x", "1"]}},
        {"type": "item", "ts": t - 1, "item_id": "b"},
        {"type": "user", "ts": t - 1, "user_id": "s"},
        {"type": "request", "ts": t, **ids, "k": 2, "candidates": ["a", "b"], "context": {"query": "q"}},
        {"type": "impression", "ts": t + 1, **ids, "items": ["b", "a"], "ranker": "metarank"},
        {"type": "click", "ts": t + 1, **ids, "item_id": "a", "kind": "click"},
        {**a, "ts": t + 5, "published_at": t - 1000, "features": {"price": 3, "tags": ["x", "1"]}},
        {"type": "click", "ts": t + 9, "user_id": "u", "item_id": "a", "kind": "cart"},
    ]


@pytest.mark.skipif(not SHARED.is_dir(), reason="the public samples are not beside the checkout")
def test_the_real_open_bandit_and_dkn_samples_are_read_whole(output):
    events, report = converted("obd", SHARED / "obd/bts/men", output)
    assert (report.refused, report.events["request"], report.events["click"]) == (0, 10_000, 69)
    assert Counter(each["k"] for each in of_type(events, "request")) == {34: 10_000}
    events, report = converted("dkn", SHARED / "dkn", output)
    assert_sound(events)
    assert (report.refused, report.rows.total()) == (0, 10_863)
    for item in of_type(events, "item"):
        assert all(entity.get("mention", "") in item["title"] for entity in item["entities"])
