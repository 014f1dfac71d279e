"""The Microsoft News Dataset (Wu et al., 2020)."""

import re
from dataclasses import replace
from datetime import UTC
from pathlib import Path

import msgspec

from tidefeed.core.errors import TidefeedError
from tidefeed.core.times import format_time
from tidefeed.lab.convert.cells import expected, identifier, words
from tidefeed.lab.convert.files import find, find_logs
from tidefeed.lab.convert.lists import LoggedList, Reaction, add_each_once
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.tables import Row, Source, Table, named
from tidefeed.lab.convert.writer import Fields, Writer, present

_BEHAVIORS = named(("impression_id", "user_id", "time", "history", "impressions"))
_NEWS = named(
    ("news_id", "category", "subcategory", "title"),
    ("abstract", "url", "title_entities", "abstract_entities"),
)
_LABELLED = re.compile(r"([^\s-]+)-([01])")


class _Entity(msgspec.Struct, rename="pascal"):
    wikidata_id: str
    surface_forms: list[str] = []


def read(path: Path, source: Source, writer: Writer) -> None:
    # The format puts the month first and names no zone.
    given = source.spelling
    source = replace(source, spelling=replace(given, zone=given.zone or UTC, day_first=bool(given.day_first)))
    logs = find_logs(path, "behaviors.tsv", "*/behaviors.tsv")
    lists = Sorter[LoggedList](LoggedList, source.report, "making lists")
    for log in logs:
        # Each split numbers its impressions from 1.
        _read_behaviors(log, f"{log.parent.name}-" if len(logs) > 1 else "", source, writer, lists)
        if not (news := find(log.parent, "news.tsv")):
            raise TidefeedError(f"{log.parent}: no news.tsv beside {log.name}; unpack the whole split")
        for article in Table(news[0], source, _NEWS, headless=True).read(_article):
            writer.describe("item", *article)
    for _, copies in lists.groups():
        add_each_once(writer, copies, "mind")


def _read_behaviors(
    path: Path, prefix: str, source: Source, writer: Writer, lists: Sorter[LoggedList]
) -> None:
    def parse(row: Row) -> tuple[LoggedList, list[str]]:
        request_id, user = prefix + row.need("impression_id", identifier), row.need("user_id", identifier)
        ms, (items, clicked) = row.need("time", source.spelling.time), row.need("impressions", _shown)
        reactions = [Reaction(item, ms) for item in clicked or ()]
        logged = LoggedList(row.where, request_id, user, ms, items, reactions, labelled=clicked is not None)
        return logged, row.get("history", lambda text: list(map(identifier, text.split()))) or []

    start = None
    for logged, history in Table(path, source, _BEHAVIORS, headless=True).read(parse):
        lists.add(logged.request_id, 0, logged)
        start = min(start or logged.ms, logged.ms)
        if history and logged.user:
            writer.use("item", history, logged.ms)
            writer.describe("user", logged.user, {"history": history}, logged.where, logged.ms - 1)
        if not logged.labelled:
            source.report.note("{} lists have no labels, so they are requests with no feedback")
    if prefix and start:
        source.report.note(f"to test on {path.parent.name}, use --test-from {format_time(start / 1000)}")


def _shown(text: str) -> tuple[list[str], list[str] | None]:
    """The items, and those that were clicked if the list has labels."""
    if "-" not in text:
        return list(dict.fromkeys(text.split())), None
    pairs = _LABELLED.findall(text)
    if [f"{item}-{label}" for item, label in pairs] != text.split():
        raise expected("a label on every item, as in N1-1 N2-0, or on none")
    return list(dict.fromkeys(item for item, _ in pairs)), [item for item, label in pairs if label == "1"]


def _article(row: Row) -> tuple[str, Fields, str]:
    fields = {
        "title": row.get("title", words),
        "category": row.text("category"),
        "topic": row.text("subcategory"),
        "entities": row.get("title_entities", _entities),
    }
    return row.need("news_id", identifier), fields, row.where


def _entities(text: str) -> list[Fields]:
    try:
        entities = msgspec.json.decode(text, type=list[_Entity])
    except (msgspec.DecodeError, RecursionError) as error:
        raise expected(f"a JSON list of entities: {error}") from None
    return [present({"id": e.wikidata_id, "mention": next(iter(e.surface_forms), "")}) for e in entities]
