"""The KuaiRand logs (Gao et al., 2022). A row is one shown video, and a user's day on one tab is a list."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta, timezone
from pathlib import Path

from tidefeed.core.errors import TidefeedError
from tidefeed.lab.convert.cells import MAX_DWELL_MS, expected, flag, within
from tidefeed.lab.convert.files import find, find_logs
from tidefeed.lab.convert.lists import LoggedList, Reaction, add_list
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.tables import Row, Source, Table, named
from tidefeed.lab.convert.writer import Fields, Writer, present

LOGS = "log_standard*.csv"
KINDS = {"is_click": "click", "is_like": "like", "is_hate": "dislike"}
# Names, codes and quantities
USER_FEATURES = (
    ("user_active_degree",),
    ("is_live_streamer", "is_video_author", *(f"onehot_feat{n}" for n in range(18))),
    ("follow_user_num", "fans_user_num", "friend_user_num", "register_days"),
)
VIDEO_FEATURES = (("video_type", "upload_type"), ("music_type",), ("video_duration",))
BEIJING = timezone(timedelta(hours=8))

View = tuple[int, int, int, list[str], int | None]  # time, row, video, kinds, play time


def read(path: Path, source: Source, writer: Writer) -> None:
    logs = find_logs(path, LOGS, f"data/{LOGS}")
    if users := _find_one(logs[0].parent, "user_features*.csv"):
        _read_users(users, source, writer)
    if videos := _find_one(logs[0].parent, "video_features_basic*.csv"):
        _read_videos(videos, source, writer)
    views = Sorter[View](View, source.report, "making lists")
    for log in logs:
        _read_log(log, source, views)
    for request_id, group in views.groups():
        rows = list(group)
        (first, row, *_), last = rows[0], rows[-1][0]
        user, _, tab = request_id.split()
        shown = dict.fromkeys(video for _, _, video, _, _ in rows)
        logged = LoggedList(
            f"{path}, user {user}",
            request_id.replace(" ", "-"),
            user,
            first,
            list(map(str, shown)),
            [
                Reaction(str(video), last, kind, played if kind == "click" else None)
                for kind in KINDS.values()
                for _, _, video, kinds, played in rows
                if kind in kinds
            ],
            {"tab": tab},
            last,
            list(map(str, sorted(shown))),
        )
        add_list(writer, logged, "kuairand", tie=f"{first}{row:012}")


def _find_one(folder: Path, pattern: str) -> Path | None:
    files = find(folder, pattern)
    if len(files) > 1:
        names = " and ".join(file.name for file in files)
        raise TidefeedError(f"{folder}: holds {names}; keep each edition of KuaiRand in its own folder")
    return files[0] if files else None


def _read_log(path: Path, source: Source, views: Sorter[View]) -> None:
    columns = named(("user_id", "video_id", "date", "time_ms", "tab", *KINDS), ("play_time_ms",))
    table, before = Table(path, source, columns), source.report.rows.total()
    integer, date, play_time = table.integer, source.spelling.day, within(table.integer, 0, MAX_DWELL_MS)

    def time_ms(text: str) -> int:
        if not 10**12 <= (ms := integer(text)) < 10**13:
            raise expected("epoch milliseconds (13 digits)")
        return ms

    def parse(row: Row) -> tuple[str, View]:
        user, video, day = row.need("user_id", integer), row.need("video_id", integer), row.need("date", date)
        ms, played = row.need("time_ms", time_ms), row.get("play_time_ms", play_time)
        kinds = [kind for column, kind in KINDS.items() if row.need(column, flag)]
        key = f"{user} {day.year}{day.month:02}{day.day:02} {row.need('tab', integer)}"
        return key, (ms, before + row.line, video, kinds, played)

    for key, view in table.read(parse):
        views.add(key, view[0], view)


def _read_users(path: Path, source: Source, writer: Writer) -> None:
    table = Table(path, source, named(("user_id",), sum(USER_FEATURES, ())))

    def parse(row: Row) -> tuple[str, Fields, str]:
        features = _features(row, table.integer, *USER_FEATURES)
        return str(row.need("user_id", table.integer)), {"features": features}, row.where

    for user in table.read(parse):
        writer.describe("user", *user)


def _read_videos(path: Path, source: Source, writer: Writer) -> None:
    table = Table(path, source, named(("video_id",), sum(VIDEO_FEATURES, ("author_id", "upload_dt", "tag"))))

    def parse(row: Row) -> tuple[str, Fields, str]:
        day, author = row.get("upload_dt", source.spelling.day), row.get("author_id", table.integer)
        fields = {
            **dict(zip(("category", "topic"), row.get("tag", _tags) or (), strict=False)),
            "provider": None if author is None else str(author),
            "published_at": day and int(datetime.combine(day, time(), BEIJING).timestamp()) * 1000,
            "features": _features(row, table.integer, *VIDEO_FEATURES),
        }
        return str(row.need("video_id", table.integer)), fields, row.where

    for video in table.read(parse):
        writer.describe("item", *video)


def _tags(text: str) -> list[str]:
    if not re.fullmatch(r"[0-9]+( *, *[0-9]+)*", text := text.removesuffix(".0")):
        raise expected("tag numbers such as 39,68")
    return re.findall("[0-9]+", text)


def _features(
    row: Row,
    integer: Callable[[str], int],
    names: Sequence[str],
    codes: Sequence[str],
    quantities: Sequence[str],
) -> Fields:
    # Codes become strings so that no model reads an order into them.
    return present(
        {name: row.text(name) for name in names}
        | {name: row.get(name, lambda text: str(integer(text))) for name in codes}
        | {name: row.get(name, integer) for name in quantities}
    )
