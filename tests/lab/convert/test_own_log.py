import gzip
import io
import unicodedata
from datetime import UTC

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.support.converted import assert_sound, converted, of_type
from tidefeed.cli import logs
from tidefeed.core.errors import TidefeedError
from tidefeed.lab.convert import sorter, writer
from tidefeed.lab.convert.columns import Columns
from tidefeed.lab.convert.spelling import Spelling, find_zone

T = 1_710_410_400_000  # 2024-03-14T10:00:00Z
HEADER = "user_id,item_id,timestamp,clicked,position,propensity,dwell_s,price,title\n"
ROWS = [
    'u1,b,2024-03-14T10:00:00Z,1,1,0.25,2.5,1234.5,"Tides, explained"\n',
    "u1,a,2024-03-14T10:00:00Z,0,2,0.125,,12.25,Café moon\n",
    "u2,a,2024-03-14T11:00:00Z,0,1,0.5,,13.5,\n",
]
LOG = HEADER + "".join(ROWS)
PRICE = Columns(features={"item": ["price"]})


@pytest.fixture
def run(tmp_path):
    def run(text, columns=None, name="log.csv", **spelling):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return converted("table", tmp_path / name, tmp_path / "events.jsonl", columns, Spelling(**spelling))

    return run


def test_usual_column_names_need_no_flags_and_a_list_sees_no_later_value(run):
    events, _ = run(LOG, PRICE)
    assert_sound(events)
    ids = {"request_id": f"u1-{T}", "user_id": "u1"}
    assert of_type(events, "request")[0] == {
        "type": "request",
        "ts": T,
        **ids,
        "k": 2,
        "candidates": ["a", "b"],
    }
    assert of_type(events, "impression")[0] == {
        "type": "impression",
        "ts": T + 1,
        **ids,
        "items": ["b", "a"],
        "ranker": "log",
        "positions": [0, 1],
        "propensities": [0.25, 0.125],
    }
    assert [(each["item_id"], each["dwell_ms"]) for each in of_type(events, "click")] == [("b", 2500)]
    a = {"type": "item", "item_id": "a", "title": "Café moon"}
    assert [each for each in of_type(events, "item") if each["item_id"] == "a"] == [
        {**a, "ts": T - 1, "features": {"price": 12.25}},
        {**a, "ts": T + 3_599_999, "features": {"price": 13.5}, "published_at": T - 1},
    ]


def separated(mark):
    return LOG.replace(",", mark).replace(f"Tides{mark}", "Tides,")


SAME = {
    "unsorted": HEADER + "".join(ROWS[::-1]),
    "repeated rows": LOG + "".join(ROWS),
    "windows": "\ufeff" + LOG.replace("\n", "\r\n"),
    "tabs": separated("\t"),
    "unquoted tabs": separated("\t").replace('"', ""),
    "decimal commas": separated(";").replace(".", ",").replace("1234", "1.234"),
    "thousands": LOG.replace("1234.5", '"1,234.5"'),
    "title rows": "Clicks, March\nsep=,\n\n" + LOG + ",,,\n \n",
    "header words": LOG.replace(HEADER, HEADER.replace("_", " ").title()),
    "words for labels": LOG.replace("Z,1,", "Z,TRUE,").replace("Z,0,", "Z,no,"),
    "decomposed accents": unicodedata.normalize("NFD", LOG),
    "no-break spaces": LOG.replace("é m", "é\xa0m"),
    "exponents": LOG.replace("Z,1,1,", "Z,1.000e+00,1.000e+00,"),
    "nulls": LOG.replace("13.5,", "13.5,NULL"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_gives_the_same_events(run, text):
    events, report = run(text, PRICE)
    assert (events, report.refused) == (run(LOG, PRICE)[0], 0)


def test_gzip_and_parquet_give_the_same_events(run):
    pl.read_csv(LOG.encode(), try_parse_dates=True).write_parquet(parquet := io.BytesIO())
    expected = run(LOG, PRICE)[0]
    assert run(parquet.getvalue(), PRICE, "log.parquet")[0] == expected
    assert run(gzip.compress(LOG.encode()), PRICE, "log.CSV.GZ")[0] == expected
    with pytest.raises(TidefeedError, match="cut short"):
        run(gzip.compress(LOG.encode())[:-20], PRICE, "log.csv.gz")
    with pytest.raises(TidefeedError, match="cannot be read as Parquet"):
        run(LOG, PRICE, "log.parquet")


def test_spilling_to_disk_after_every_row_changes_nothing(run, monkeypatch):
    expected = run(LOG, PRICE)[0]
    monkeypatch.setattr(sorter, "PROGRESS_EVERY", 1)
    monkeypatch.setattr(writer, "_USES_HELD", 0)
    assert run(LOG, PRICE)[0] == expected


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ("1710410400", {}),
        ("1710410400000", {}),
        ("1710410400000000000", {}),
        ("1.7104104e+09", {}),
        ("2024-03-14 15:30:00+0530", {}),
        ("2024-03-14 10:00:00 UTC", {}),
        ("Thu Mar 14 2024 11:00:00 GMT+0100", {}),
        ("2024/03/14 11:00", {"zone": find_zone("Europe/Paris")}),
        ("14.03.2024 18:00", {"zone": find_zone("+08:00")}),
        ("3/14/2024 10:00 AM", {"zone": UTC}),
        ("20240314100000", {"zone": UTC}),
        ("10h 14-3-24", {"zone": UTC, "time_format": "%Hh %d-%m-%y"}),
    ],
)
def test_every_spelling_of_an_instant_gives_that_instant(run, text, spelling):
    events, _ = run(f"user,item,time,click\nu,a,{text},1\n", **spelling)
    assert of_type(events, "request")[0]["ts"] == T


@pytest.mark.parametrize(
    ("row", "message", "answer", "expected"),
    [
        ("2024-03-14 10:00;2", "time is '2024-03-14 10:00'.* --timezone", {"zone": UTC}, (T, 2)),
        ("01/02/2024 00:00Z;2", "time .* --day-first", {"day_first": True}, (1_706_745_600_000, 2)),
        ("01/02/2024 00:00Z;2", "time .* --month-first", {"day_first": False}, (1_704_153_600_000, 2)),
        (f"{T};1.234", "price is '1.234'.* --decimal", {"decimal": ","}, (T, 1234)),
        (f"{T};1,234", "price is '1,234'.* --decimal", {"decimal": ","}, (T, 1.234)),
        ("45365;2", "time is '45365'.* --time-format epoch", {"time_format": "epoch"}, (45365, 2)),
    ],
)
def test_an_unclear_value_names_its_line_and_the_flag_that_settles_it(run, row, message, answer, expected):
    text = f"user;item;click;time;price\nu;a;1;{row}\n"
    with pytest.raises(TidefeedError, match=f"line 2: {message}"):
        run(text, PRICE)
    events, _ = run(text, PRICE, **answer)
    assert (of_type(events, "request")[0]["ts"], events[0]["features"]["price"]) == expected


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b'u3,c,2024-03-14T10:00:00Z,1,1,0.5,,1,"never closed', "a quote is unclosed"),
        (b"u3,c,2024-03-14T10:00:00Z,1,1,0.5,,1,one, two", "10 cells, not 9"),
        (b"u3,c,2024-03-14T10:00:00Z,1,1,0.5,,1,Caf\xe9", "not UTF-8"),
        (b"u3,c,2024-03-14T10:00:00Z,3,1,0.5,,1,", "clicked is '3'"),
        (b"u3,c,2024-03-14T10:00:00Z,1,1,1.5,,1,", "propensity is '1.5'"),
        (b"u3,c,2024-03-14T10:00:00Z,1,1,0.5,,3 kg,", "give price:text"),
        (b"u3,1.23457E+15,2024-03-14T10:00:00Z,1,1,0.5,,1,", "a spreadsheet has rounded it"),
        (b"u3,c,2024-03-14 10:00 CST,1,1,0.5,,1,", "in place of CST"),
        (b"u3,c,March 2024,1,1,0.5,,1,", "timestamp is 'March 2024'"),
        (b"u3,c,2999-01-01T00:00:00Z,1,1,0.5,,1,", "ahead"),
        (b"Exported on Monday", "'Exported on Monday' is not a row"),
        (b"Total,,,2", "item_id is empty"),
    ],
)
def test_a_bad_row_is_named_and_nothing_else_is_lost(run, row, reason):
    events, report = run(HEADER.encode() + row + b"\n" + "".join(ROWS).encode(), PRICE)
    (refusal,) = report.refusals
    assert "log.csv, line 2: " in refusal
    assert reason in refusal
    assert (events, report.rows.total()) == (run(LOG, PRICE)[0], 4)


def test_numbers_with_a_unit_are_not_taken_for_names(run):
    with pytest.raises(TidefeedError, match=r"line 2: price holds values such as '\$3.5'; remove the unit"):
        run(f"user,item,ts,click,price\nu,a,{T},1,$3.5\n", PRICE)


def test_lines_are_counted_as_an_editor_counts_them(run):
    _, report = run(HEADER + ROWS[0].replace(", e", "\ne") + "\nu2,a,soon,0\n")
    assert "line 5: timestamp is 'soon'" in report.refusals[0]


def test_a_reaction_row_joins_the_last_list_that_showed_its_item(run):
    rows = [("a", 0, "view"), ("b", 0, "view"), ("a", 10, "view"), ("a", 20, "Click"), ("b", 30, "like")]
    rows += [("c", 40, "click"), ("a", 10**8, "purchase")]
    events, _ = run("user,item,ts,event\n" + "".join(f"u,{i},{T + ms},{kind}\n" for i, ms, kind in rows))
    assert_sound(events)
    assert [(each["ts"] - T, each.get("request_id"), each["kind"]) for each in of_type(events, "click")] == [
        (20, f"u-{T + 10}", "click"),
        (30, f"u-{T}", "like"),
        (40, None, "click"),
        (10**8, None, "purchase"),
    ]


def test_a_list_id_groups_rows_and_is_kept_apart_where_users_share_it(run):
    rows = [
        ("u", "r", "a", 0),
        ("", "r", "b", 9),
        ("u", "1", "a", 20),
        ("v", "1", "a", 30),
        ("", "anon", "a", 40),
    ]
    text = "user,list_id,item,ts,click\n" + "".join(f"{u},{r},{i},{T + ms},0\n" for u, r, i, ms in rows)
    events, _ = run(text)
    assert_sound(events)
    assert [
        (e["request_id"], e.get("user_id"), e["ts"] - T, e["items"]) for e in of_type(events, "impression")
    ] == [
        ("r", "u", 10, ["a", "b"]),
        ("1-u", "u", 21, ["a"]),
        ("1-v", "v", 31, ["a"]),
        ("anon", None, 41, ["a"]),
    ]


def test_a_list_too_long_for_a_deployment_is_refused(run):
    _, report = run("user,item,ts,click\n" + "".join(f"u,{n},{T},0\n" for n in range(5001)) + f"v,a,{T},1\n")
    assert "line 2: its list of 5,001 is left out" in report.refusals[0]
    assert report.events["request"] == 1


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("user,thing,time,click", None, r"line 1: no column item_id \(name it with --item\) in 'user, thing"),
        ("user,item,time,stars", None, "says what was clicked.* --label.* --kind"),
        ("who,item,time,click", None, "--user or --request"),
        ("user,item,time,click", Columns({"title": "name"}), r"no column name \(given as --title\)"),
        ("user,item,time,click,stay", Columns({"dwell": "stay"}), "--dwell-unit"),
        ("user,item,time,click", None, "nothing was written. It has no rows"),
    ],
)
def test_what_is_needed_and_missing_is_named_with_its_flag(run, header, columns, message):
    with pytest.raises(TidefeedError, match=message):
        run(header + "\n", columns)


def test_the_command_takes_flags_and_sums_up(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "stop_on_signals", lambda: None)
    log, output, refused = tmp_path / "log.tsv", tmp_path / "events.jsonl", tmp_path / "refused.txt"
    rows = ["Who\tWhat\tWhen\tDid\tAge\tFloor\tDevice\tNotes", "u\ta\t01/02/2024 10:00\tshown\t40\t3\tphone"]
    log.write_text("\n".join([*rows, "u\ta\t01/02/2024 10:01\tshare", *["u\ta\tnever\tshown"] * 21]))
    flags = "--user who --item what --time when --kind did --user-features age,floor:text --context device"
    flags += " --timezone UTC --day-first --refused"
    done = CliRunner().invoke(
        logs.app, ["convert", "tsv", str(log), "-o", str(output), *flags.split(), str(refused)]
    )
    assert done.exit_code == 0, done.output
    for said in (
        "23 rows",
        "not used: Notes",
        "1 clicks, from 2024-02-01T",
        "21 refused",
        "give share a value",
    ):
        assert said in done.stdout
    assert "line 4: When is 'never'" in done.stderr
    assert "and 1 more" in done.stderr
    assert len(refused.read_text().splitlines()) == 21
    assert '"features":{"age":40.0,"floor":"3"}' in output.read_text()
    assert '"context":{"device":"phone"}' in output.read_text()
