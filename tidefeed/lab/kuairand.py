"""Turns the KuaiRand logs (Gao et al., 2022) into an event file. docs/kuairand.md gives the mapping."""

import heapq
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from tidefeed.core.errors import TidefeedError
from tidefeed.lab.tables import Table, read_table

Event = dict[str, Any]

LOGS = "log_standard*.csv"
KINDS = {"is_click": "click", "is_like": "like", "is_hate": "dislike"}
USER_NAMES = ("user_active_degree",)
USER_CODES = ("is_live_streamer", "is_video_author", "onehot_feat0", "onehot_feat1")
USER_QUANTITIES = ("follow_user_num", "fans_user_num", "friend_user_num", "register_days")
VIDEO_NAMES = ("video_type", "upload_type")
VIDEO_CODES = ("music_type",)
VIDEO_QUANTITIES = ("video_duration",)
BEIJING_OFFSET_MS = 8 * 3_600_000


def convert(path: Path, output: Path) -> dict[str, int]:
    """Write the events for a KuaiRand folder or one log file, and return how many there are of each type."""
    logs = _find_logs(path)
    user_file = _find_one(logs[0].parent, "user_features*.csv")
    video_file = _find_one(logs[0].parent, "video_features_basic*.csv")
    if os.path.realpath(output) in {
        os.path.realpath(file) for file in (*logs, user_file, video_file) if file
    }:
        raise TidefeedError(f"{output}: is one of the input files; choose another name for the output")

    rows = pl.concat([_read_log(log) for log in logs]).sort("time_ms", maintain_order=True)
    if rows.is_empty():
        raise TidefeedError(f"{path}: the log has no rows below its header")
    groups = _group(rows)
    videos = _first_use(
        groups.explode("video_id"), "video_id", _read_videos(video_file) if video_file else None
    )
    users = _first_use(groups, "user_id", _read_users(user_file) if user_file else None)
    streams = _items(videos), _users(users), _feedback(groups), _requests(groups)
    return _write(heapq.merge(*streams, key=lambda event: event["ts"]), output)


def _find_logs(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises where the parent is unreadable
        return [path]
    logs = sorted(path.glob(LOGS)) or sorted(path.glob(f"data/{LOGS}"))
    if not logs:
        raise TidefeedError(f"{path}: no {LOGS} here or under data/; give the unpacked KuaiRand folder")
    return logs


def _find_one(folder: Path, pattern: str) -> Path | None:
    files = sorted(folder.glob(pattern))
    if len(files) > 1:
        names = " and ".join(file.name for file in files)
        raise TidefeedError(f"{folder}: holds {names}; keep each edition of KuaiRand in its own folder")
    return files[0] if files else None


def _read_log(path: Path) -> pl.DataFrame:
    table = read_table(path, ("user_id", "video_id", "date", "time_ms", "tab", *KINDS), ("play_time_ms",))
    numbers = [table.integers(name) for name in ("user_id", "video_id", "time_ms", "tab", "play_time_ms")]
    rows = pl.DataFrame([*numbers, table.dates("date"), *map(table.flags, KINDS)])
    table.check("time_ms", rows["time_ms"].is_between(10**12, 10**13 - 1), "epoch milliseconds (13 digits)")
    return rows


def _read_users(path: Path) -> pl.DataFrame:
    table = read_table(path, ("user_id",), (*USER_NAMES, *USER_CODES, *USER_QUANTITIES))
    return _one_row_each(table, "user_id", [_features(table, USER_NAMES, USER_CODES, USER_QUANTITIES)])


def _read_videos(path: Path) -> pl.DataFrame:
    features = (*VIDEO_NAMES, *VIDEO_CODES, *VIDEO_QUANTITIES)
    table = read_table(path, ("video_id",), ("author_id", "upload_dt", "tag", *features))
    tags = table.text("tag", r"[0-9]+( *, *[0-9]+)*", "tag numbers such as 39,68").str.extract_all("[0-9]+")
    columns = [
        tags.list.get(0, null_on_oob=True).alias("category"),
        tags.list.get(1, null_on_oob=True).alias("topic"),
        table.integers("author_id").cast(pl.String).alias("provider"),
        (table.dates("upload_dt").dt.epoch("ms") - BEIJING_OFFSET_MS).alias("published_at"),
        _features(table, VIDEO_NAMES, VIDEO_CODES, VIDEO_QUANTITIES),
    ]
    return _one_row_each(table, "video_id", columns)


def _features(
    table: Table, names: Iterable[str], codes: Iterable[str], quantities: Iterable[str]
) -> pl.Series:
    # Codes become strings so that no model reads an order into them.
    as_text = [table.integers(code).cast(pl.String) for code in codes]
    columns = [*map(table.text, names), *as_text, *map(table.integers, quantities)]
    return pl.DataFrame(columns).to_struct("features")


def _one_row_each(table: Table, key: str, columns: list[pl.Series]) -> pl.DataFrame:
    frame = pl.DataFrame([table.integers(key), *columns])
    repeated = ~table.cells.to_struct().is_first_distinct()
    table.check(
        key, frame[key].is_first_distinct() | repeated, "one row for each id, but an earlier one differs"
    )
    return frame.filter(~repeated)


def _group(rows: pl.DataFrame) -> pl.DataFrame:
    """One row per request: its distinct videos in logged order, and those that got each kind of click."""
    video = pl.col("video_id")
    longest = pl.when("is_click").then("play_time_ms").max().over("user_id", "date", "tab", "video_id")
    return (
        rows.with_columns(dwell_ms=longest)
        .group_by("user_id", "date", "tab", maintain_order=True)
        .agg(
            video.unique(maintain_order=True),
            *(video.filter(flag).unique(maintain_order=True).alias(kind) for flag, kind in KINDS.items()),
            pl.col("dwell_ms").filter(video.is_first_distinct()),
            first=pl.col("time_ms").min(),
            last=pl.col("time_ms").max(),
        )
        .with_columns(
            request_id=pl.format("{}-{}-{}", "user_id", pl.col("date").dt.to_string("%Y%m%d"), "tab")
        )
    )


def _first_use(groups: pl.DataFrame, key: str, details: pl.DataFrame | None) -> pl.DataFrame:
    used = groups.group_by(key).agg(ts=pl.col("first").min() - 1)
    return (used if details is None else used.join(details, on=key, how="left")).sort("ts", key)


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    nested = {name: _present(value) if isinstance(value, dict) else value for name, value in fields.items()}
    return {name: value for name, value in nested.items() if value not in (None, {})}


def _items(videos: pl.DataFrame) -> Iterator[Event]:
    for row in videos.iter_rows(named=True):
        yield {"type": "item", "ts": row.pop("ts"), "item_id": str(row.pop("video_id")), **_present(row)}


def _users(users: pl.DataFrame) -> Iterator[Event]:
    for row in users.iter_rows(named=True):
        yield {"type": "user", "ts": row.pop("ts"), "user_id": str(row.pop("user_id")), **_present(row)}


def _requests(groups: pl.DataFrame) -> Iterator[Event]:
    for group in groups.sort("first", maintain_order=True).iter_rows(named=True):
        yield {
            "type": "request",
            "ts": group["first"],
            "request_id": group["request_id"],
            "user_id": str(group["user_id"]),
            "k": len(group["video_id"]),
            # By id: the logged order would hand the logging ranker's opinion to any model that breaks ties.
            "candidates": [str(video) for video in sorted(group["video_id"])],
            "context": {"tab": str(group["tab"])},
        }


def _feedback(groups: pl.DataFrame) -> Iterator[Event]:
    for group in groups.sort("last", maintain_order=True).iter_rows(named=True):
        shared = {
            "ts": group["last"] + 1,
            "request_id": group["request_id"],
            "user_id": str(group["user_id"]),
        }
        items = [str(video) for video in group["video_id"]]
        yield {"type": "impression", **shared, "items": items, "ranker": "kuairand"}
        dwell = dict(zip(group["video_id"], group["dwell_ms"], strict=True))
        for kind in KINDS.values():
            for video in group[kind]:
                timed = _present({"dwell_ms": dwell[video]}) if kind == "click" else {}
                yield {"type": "click", **shared, "item_id": str(video), "kind": kind, **timed}


def _write(events: Iterable[Event], output: Path) -> dict[str, int]:
    counts = dict.fromkeys(("item", "user", "request", "impression", "click"), 0)
    try:
        # The rename below would replace a device or a pipe instead of writing to it.
        if output.exists() and not output.is_file():
            raise TidefeedError(f"{output}: is not a regular file; give a file name such as events.jsonl")
        target = output.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                for event in events:
                    file.write(msgspec.json.encode(event) + b"\n")
                    counts[event["type"]] += 1
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TidefeedError(f"{output}: cannot be written: {error.strerror or error}") from error
    return counts
