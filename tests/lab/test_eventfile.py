import gzip

import pytest

from tidefeed.core.errors import TidefeedError
from tidefeed.lab.eventfile import EventFile

LINES = [
    '{"type": "return", "user_id": "c", "ts": "2023-11-15T08:00:00+08:00"}',
    '{"type": "return", "user_id": "a", "ts": 1700000000000}',
    '{"type": "click", "user_id": "b", "item_id": "i", "ts": 1700000000.5}',
]


@pytest.mark.parametrize(("start", "between"), [("", "\n"), ("\ufeff", "\r\n"), ("\n", "\n \n")])
def test_lines_come_in_time_order_and_in_steps_however_the_file_was_saved(tmp_path, start, between):
    (tmp_path / "e.jsonl").write_bytes((start + between.join(LINES)).encode())
    file = EventFile(tmp_path / "e.jsonl")
    assert file.problems == []
    assert list(file.steps(60)) == [
        (1_700_000_000, [("return", LINES[1].encode()), ("click", LINES[2].encode())]),
        (1_700_006_400, [("return", LINES[0].encode())]),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("user,item", "not a UTF-8 JSON object"),
        ('{"type": "return"}', "`ts`"),
        ('{"type": "view", "ts": 5}', "is not one of item"),
        ('{"type": "return", "ts": "2023-11-15 08:00"}', "no time zone"),
        ('{"type": "return", "ts": "2999-01-01T00:00:00Z"}', "ahead"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_are_kept(tmp_path, line, words):
    (tmp_path / "e.jsonl").write_text("\n".join([LINES[0], line, LINES[1]]))
    file = EventFile(tmp_path / "e.jsonl")
    (problem,) = file.problems
    assert (len(file), "line 2: " in problem, words in problem) == (2, True, True)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(TidefeedError, match=r"cannot read .*absent"):
        EventFile(tmp_path / "absent")


def test_a_gzipped_file_reads_as_the_plain_one_and_a_cut_one_is_named(tmp_path):
    packed = gzip.compress("\n".join(LINES).encode())
    (tmp_path / "e.jsonl.gz").write_bytes(packed)
    (tmp_path / "e.jsonl").write_text("\n".join(LINES))
    assert list(EventFile(tmp_path / "e.jsonl.gz").steps(60)) == list(
        EventFile(tmp_path / "e.jsonl").steps(60)
    )
    (tmp_path / "e.jsonl.gz").write_bytes(packed[:-20])
    with pytest.raises(TidefeedError, match=r"cannot read .*e\.jsonl\.gz"):
        EventFile(tmp_path / "e.jsonl.gz")


def test_at_one_instant_a_request_comes_before_its_feedback(tmp_path):
    kinds = ["click", "impression", "request", "user", "item"]
    (tmp_path / "e.jsonl").write_text("\n".join(f'{{"type": "{kind}", "ts": 5}}' for kind in kinds))
    ((_, events),) = EventFile(tmp_path / "e.jsonl").steps(60)
    assert [kind for kind, _ in events] == kinds[::-1]
