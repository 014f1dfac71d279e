from collections import Counter

import pytest

from tests.support.converted import SHARED, assert_sound, converted
from tidefeed.core.errors import TidefeedError
from tidefeed.lab.convert import convert
from tidefeed.lab.convert.report import Report

REAL = SHARED / "kuairand"
T = 1_650_850_000_000

HEADER = "user_id,video_id,date,time_ms,is_click,is_like,is_hate,play_time_ms,tab\n"
LOG = HEADER + (
    f"1,30,20220425,{T},1,1,0,9000,1\n"
    f"1,30,20220425,{T},0,1,0,9000,1\n"
    f"1,20,20220425,{T + 9000},0,0,1,500,1\n"
    f"1,10,20220425,{T + 5000},0,0,0,700,1\n"
    f"2,10,20220425,{T + 6000},0,1,0,800,1\n"
    f"1,10,20220425,{T + 7000},1,0,0,8000,4\n"
    f"1,40,20220426,{T + 86_400_000},0,0,0,100,1\n"
)
USERS = "user_id,user_active_degree,is_live_streamer,fans_user_num\n1,high_active,-124,12\n9,day_new,1,0\n"
VIDEOS = (
    "video_id,author_id,video_type,upload_dt,video_duration,music_type,tag\n"
    '30,77,NORMAL,2022-04-10,8000.0,9.0,"5,6,7"\n'
    "20,78,AD,2022-04-11,,,\n"
)
LOG_FILE, USER_FILE, VIDEO_FILE = "log_standard_a.csv", "user_features_a.csv", "video_features_basic_a.csv"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "KuaiRand [made up]" / "data"
    folder.mkdir(parents=True)
    for name, text in {LOG_FILE: LOG, USER_FILE: USERS, VIDEO_FILE: VIDEOS}.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def output(tmp_path):
    return tmp_path / "events.jsonl"


def events_of(path, output):
    return converted("kuairand", path, output)[0]


def counts_of(path, output):
    return convert("kuairand", path, output).events


def test_a_group_is_one_request_with_its_feedback_after_the_last_row(folder, output):
    ids = {"request_id": "1-20220425-1", "user_id": "1"}
    after = {"ts": T + 9001, **ids}
    assert [event for event in events_of(folder, output) if event.get("request_id") == "1-20220425-1"] == [
        {
            "type": "request",
            "ts": T,
            **ids,
            "k": 3,
            "candidates": ["10", "20", "30"],
            "context": {"tab": "1"},
        },
        {"type": "impression", **after, "items": ["30", "10", "20"], "ranker": "kuairand"},
        {"type": "click", **after, "item_id": "30", "kind": "click", "dwell_ms": 9000},
        {"type": "click", **after, "item_id": "30", "kind": "like"},
        {"type": "click", **after, "item_id": "20", "kind": "dislike"},
    ]


def test_events_are_in_time_order_unrepeated_and_follow_what_they_name(folder, output):
    assert_sound(events_of(folder, output))
    assert counts_of(folder, output) == {"item": 4, "user": 2, "request": 4, "impression": 4, "click": 5}


def test_codes_are_strings_quantities_are_numbers_and_blanks_are_left_out(folder, output):
    events = events_of(folder, output)
    items = {event["item_id"]: event for event in events if event["type"] == "item"}
    assert items["30"] == {
        "type": "item",
        "ts": T - 1,
        "item_id": "30",
        "category": "5",
        "topic": "6",
        "provider": "77",
        "published_at": 1_649_520_000_000,
        "features": {"video_type": "NORMAL", "music_type": "9", "video_duration": 8000},
    }
    assert "category" not in items["20"]
    assert items["20"]["features"] == {"video_type": "AD"}
    assert items["10"] == {"type": "item", "ts": T - 1, "item_id": "10"}
    assert [event.get("features") for event in events if event["type"] == "user"] == [
        {"user_active_degree": "high_active", "is_live_streamer": "-124", "fans_user_num": 12},
        None,
    ]


def test_the_folder_its_parent_and_its_log_file_give_the_same_events(folder, output):
    assert (
        events_of(folder, output) == events_of(folder.parent, output) == events_of(folder / LOG_FILE, output)
    )


def test_every_standard_log_is_read_and_the_random_one_is_not(folder, output):
    (folder / "log_standard_b.csv").write_text(LOG + f"3,10,20220425,{T},0,0,0,1,1\n")
    (folder / "log_random_a.csv").write_text(HEADER + f"4,10,20220425,{T},0,0,0,1,1\n")
    assert counts_of(folder, output) == {"item": 4, "user": 3, "request": 5, "impression": 5, "click": 5}


def test_feature_files_are_optional(folder, output):
    (folder / USER_FILE).unlink()
    (folder / VIDEO_FILE).unlink()
    assert_sound(events_of(folder, output))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace(HEADER, HEADER.upper()),
        LOG.replace(",", " , "),
        LOG.replace("\n", "\n\n,,,,,,,,\n"),
        LOG.replace("\n", ",,\n"),
        LOG.replace(",", ";"),
        "My export\n\n" + LOG,
    ],
    ids=["windows", "header case", "spaces", "empty rows", "empty columns", "semicolons", "title"],
)
def test_harmless_differences_in_a_file_give_the_same_events(folder, output, text):
    expected = events_of(folder, output)
    (folder / LOG_FILE).write_bytes(text.encode())
    assert events_of(folder, output) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (LOG_FILE, LOG + "\n\n1,10,20220425", "line 11: time_ms is empty"),
        (LOG_FILE, LOG.replace(f"{T + 9000}", "1.65085E+12"), "line 4: time_ms is '1.65085E+12'"),
        (
            LOG_FILE,
            LOG.replace(f"{T + 9000}", "1650850009"),
            "line 4: time_ms is '1650850009'; expected epoch",
        ),
        (LOG_FILE, LOG.replace("20220426", "20220431"), "line 8: date is '20220431'"),
        (LOG_FILE, LOG.replace("0,0,1,500", "2,0,1,500"), "line 4: is_click is '2'; expected 0 or 1"),
        (VIDEO_FILE, VIDEOS.replace('"', ""), "line 2: 9 cells, not 7"),
        (VIDEO_FILE, VIDEOS.replace('7"', "7"), "line 2: a quote is unclosed"),
        (USER_FILE, USERS + "1,day_new,1,0\n", "line 4: user 1 has an earlier row that differs"),
    ],
)
def test_a_bad_row_alone_is_refused_with_its_file_line_and_cause(folder, output, name, text, message):
    (folder / name).write_text(text)
    report = convert("kuairand", folder, output)
    assert len(report.refusals) == 1
    assert f"{name}, {message}" in report.refusals[0]
    assert report.events["request"] == 4 - ("20220431" in text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (LOG_FILE, "", ": is empty"),
        (LOG_FILE, LOG.replace("time_ms,", "when,", 1), ", line 1: no column time_ms"),
        (LOG_FILE, LOG.replace("play_time_ms", "Tab"), ": column Tab appears twice"),
        (VIDEO_FILE, VIDEOS.replace("2022-04-11", "04/11/2022"), ", line 3: upload_dt .* --day-first"),
        (USER_FILE, USERS.replace(",12", ",12.000"), ", line 2: fans_user_num is '12.000'.* --decimal"),
    ],
)
def test_an_unusable_or_unclear_file_stops_the_run(folder, output, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(TidefeedError, match=name + message):
        convert("kuairand", folder, output)
    assert not output.exists()


def test_a_video_clicked_twice_in_a_list_has_its_longest_clicked_play(folder, output):
    rows = [(0, 1, 4000), (1, 1, 6000), (2, 1, 5000), (3, 0, 9000)]
    (folder / LOG_FILE).write_text(
        HEADER + "".join(f"1,30,20220425,{T + n},{c},0,0,{ms},1\n" for n, c, ms in rows)
    )
    assert [event["dwell_ms"] for event in events_of(folder, output) if event["type"] == "click"] == [6000]


def test_wrong_paths_are_explained(folder, output, tmp_path):
    (tmp_path / "wide.csv").write_text(LOG, encoding="utf-16")
    (tmp_path / "empty.csv").write_text(HEADER)
    for path, target, message in [
        (tmp_path / "absent", output, "absent: cannot be read: No such file"),
        (tmp_path, output, "no log_standard"),
        (tmp_path / "wide.csv", output, "not UTF-8"),
        (tmp_path / "empty.csv", output, "no rows"),
        (folder, folder / LOG_FILE, "is one of the input files"),
        (folder, tmp_path, "not a regular file"),
        (folder, tmp_path / "absent" / "events.jsonl", "cannot be written"),
    ]:
        with pytest.raises(TidefeedError, match=message):
            convert("kuairand", path, target)


def test_two_editions_in_one_folder_are_refused(folder, output):
    (folder / "user_features_1k.csv").write_text(USERS)
    with pytest.raises(TidefeedError, match="each edition of KuaiRand in its own folder"):
        convert("kuairand", folder, output)


def test_an_interrupted_run_leaves_the_earlier_output_and_nothing_else(folder, output):
    def interrupt(stage, done, total):
        if stage == "writing":
            raise KeyboardInterrupt

    output.write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        convert("kuairand", folder, output, report=Report(interrupt))
    assert output.read_text() == "earlier"
    assert set(output.parent.iterdir()) == {output, folder.parent}


@pytest.mark.skipif(not REAL.is_dir(), reason="the ten-day KuaiRand-Pure log is not beside the checkout")
def test_the_real_log_gives_the_lists_that_the_benchmark_scores(output, request):
    if not request.config.getoption("long"):
        pytest.skip("takes a quarter of a minute; pass --long")
    events = events_of(REAL, output)
    assert_sound(events)
    counts = Counter(event["type"] for event in events)
    assert (counts["user"], counts["item"], counts["request"]) == (24_076, 6_075, 100_736)
    clicks = Counter(event["request_id"] for event in events if event.get("kind") == "click")
    requests = [e for e in events if e["type"] == "request" and e["request_id"].split("-")[1] >= "20220501"]
    assert sum(0 < clicks[request["request_id"]] < request["k"] for request in requests) == 8_319
