"""The Bing News sample that comes with DKN (Wang et al., 2018). It has no times, lists or article ids."""

import re
from hashlib import blake2b
from itertools import groupby
from math import ceil
from pathlib import Path

from tidefeed.core.times import DAY, format_time
from tidefeed.lab.convert.cells import expected, flag, identifier, words
from tidefeed.lab.convert.files import find_logs
from tidefeed.lab.convert.lists import LoggedList, Reaction, add_list
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.tables import Row, Source, Table, named
from tidefeed.lab.convert.writer import Fields, Writer, present

TEST_FROM = 1_496_880_000  # 8 June 2017, an arbitrary day
# Start, length, and the most items in a list. Several lists in training give each user a history.
_SPLITS = {"train": (TEST_FROM - 7 * DAY, 6 * DAY, 10), "test": (TEST_FROM + 1, DAY, 100)}
_COLUMNS = named(("user_id", "title", "label"), ("entities",))

View = tuple[str, Fields, bool, str]  # item, its fields, clicked, line


def read(path: Path, source: Source, writer: Writer) -> None:
    views = Sorter[View](View, source.report, "making lists")
    for log in find_logs(path, "raw_t*.txt", "news/raw_t*.txt", "data/news/raw_t*.txt"):
        split = "test" if "test" in log.name.lower() else "train"
        for user, view in Table(log, source, _COLUMNS, headless=True).read(_view):
            # The files put a user's skips before their clicks, so their order would give the labels away.
            views.add(f"{split} {user}", _digest(f"{user} {view[0]}"), view)
        if split == "test":
            source.report.note(
                f"the times are made up; the test file is --test-from {format_time(TEST_FROM)}"
            )
    for key, group in views.groups():
        split, user = key.split(" ", 1)
        start, length, most = _SPLITS[split]
        items = [list(repeats) for _, repeats in groupby(group, lambda view: view[0])]
        count, phase = ceil(len(items) / most), int(_digest(user), 16) / 2**64
        for number in range(count):
            ms = int(1000 * (start + length * (number + phase) / count))
            rows = [view for repeats in items[number::count] for view in repeats]
            for item, fields, _, where in rows:
                writer.describe("item", item, fields, where, ms - 1)
            shown = list(dict.fromkeys(item for item, *_ in rows))
            clicks = [Reaction(item, ms) for item, _, clicked, _ in rows if clicked]
            add_list(
                writer, LoggedList(rows[0][3], f"{split}-{user}-{number}", user, ms, shown, clicks), "dkn"
            )


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def _view(row: Row) -> tuple[str, View]:
    user, title = row.need("user_id", identifier), row.need("title", words)
    fields = {"title": title, "entities": row.get("entities", lambda text: _entities(text, title))}
    return user, (_digest(title), fields, row.need("label", flag), row.where)


def _entities(text: str, title: str) -> list[Fields]:
    if not re.match("[0-9]+:", text):
        raise expected("entities as in 12:Name;34:Other name")
    pairs = (each.split(":", 1) for each in re.split(r";\s*(?=[0-9]+:)", text))
    return [present({"id": number, "mention": _mention(name, title)}) for number, name in pairs]


def _mention(name: str, title: str) -> str:
    """Titles have lost case, digits, punctuation and small words, so look for what is left of the name.

    >>> _mention("Taraji P. Henson", "empire star taraji henson talks")
    'taraji henson'
    """
    parts = set(re.findall(r"[^\W\d_]+", name.lower()))
    runs = [list(run) for inside, run in groupby(title.split(), lambda w: w.lower() in parts) if inside]
    longest: list[str] = max(runs, key=len, default=[])
    return " ".join(longest)
