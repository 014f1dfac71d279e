"""A team's own log as a table: a row for each shown item with its label, or a row for each event."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from tidefeed.core.errors import InvalidEventError
from tidefeed.core.times import DAY
from tidefeed.lab.convert import cells
from tidefeed.lab.convert.cells import flag, identifier, within
from tidefeed.lab.convert.columns import Columns, Layout
from tidefeed.lab.convert.files import find_logs
from tidefeed.lab.convert.lists import LoggedList, Reaction, add_list, add_lone
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.tables import Row, Source
from tidefeed.lab.convert.writer import Fields, Writer, present

SHOWN = frozenset(("impression", "impressions", "show", "shown", "view", "viewed", "display", "skip"))
_KINDS = {"clicked": "click", "liked": "like", "disliked": "dislike", "purchased": "purchase"}
_REACTS_WITHIN_MS = DAY * 1000


class _Entry(Struct, array_like=True, gc=False):
    where: str
    request: str | None
    user: str | None
    item: str
    ms: int
    shown: bool
    reaction: Reaction | None
    position: int | None
    propensity: float | None
    context: Fields


def read(path: Path, source: Source, writer: Writer, columns: Columns) -> None:
    entries = Sorter[_Entry](_Entry, source.report, "making lists")
    lowest = None
    for log in find_logs(path, "*.parquet", "*.csv", "*.tsv"):
        for entry in _read_rows(Layout(log, source, columns), source, writer, columns.first_position or 0):
            key = f"list {entry.request}" if entry.request else f"user {entry.user}"
            entries.add(key, 2 * entry.ms + (not entry.shown), entry)
            if entry.position is not None:
                lowest = entry.position if lowest is None else min(lowest, entry.position)
    top = min(lowest or 0, 1) if columns.first_position is None else columns.first_position
    if top and columns.first_position is None:
        source.report.note("no position is 0, so they were taken to count from 1 (see --first-position)")
    for key, group in entries.groups():
        for request_id, rows in _by_request(list(group)) if key.startswith("list") else _by_time(group):
            _add(writer, request_id, rows, top)


def _read_rows(layout: Layout, source: Source, writer: Writer, top: int) -> Iterator[_Entry]:
    table, time = layout.table, source.spelling.time
    position = within(table.integer, top, cells.MAX_POSITION)
    propensity = within(table.number, cells.MIN_PROPENSITY, 1)
    dwell = within(table.number, 0, cells.MAX_DWELL_MS / layout.dwell_scale)
    labelled = "label" in table.places

    def parse(row: Row) -> _Entry:
        item, ms, where = row.need("item", identifier), row.need("time", time), row.where
        request, user = row.get("request", identifier), row.get("user", identifier)
        if not request and not user:
            raise InvalidEventError("the row has neither a user nor a request id")
        kind = ("click" if row.need("label", flag) else None) if labelled else row.need("kind", _kind) or None
        reaction = None
        if kind:
            stayed, at = row.get("dwell", dwell), row.get("click_time", time) or ms
            reaction = Reaction(item, at, kind, stayed and stayed * layout.dwell_scale)
        slot = row.get("position", position), row.get("propensity", propensity)
        context = layout.features(row, "context")
        entry = _Entry(where, request, user, item, ms, labelled or not kind, reaction, *slot, context)
        names = {"title": row.get("title", cells.words), "category": row.get("category", identifier)}
        about, traits = (
            present(names | {"features": layout.features(row, "item")}),
            layout.features(row, "user"),
        )
        # A row's values hold from its own time, but those of a reaction may reflect it.
        known_at = ms - 1 if entry.shown else ms + 1
        if about:
            writer.describe("item", item, about, where, known_at)
        if traits and user:
            writer.describe("user", user, {"features": traits}, where, known_at)
        return entry

    return table.read(parse)


def _kind(text: str) -> str:
    """Empty for a row that only shows its item."""
    word = "_".join(text.lower().split())
    if not word[0].isalpha():
        raise cells.expected("a word such as impression or click; for 0 and 1, use --label")
    return "" if word in SHOWN else identifier(_KINDS.get(word, word))


def _by_request(rows: list[_Entry]) -> Iterator[tuple[str, list[_Entry]]]:
    users: dict[str | None, list[_Entry]] = {}
    for row in rows:
        users.setdefault(row.user, []).append(row)
    if len(users.keys() - {None}) <= 1:
        yield str(rows[0].request), rows
    else:  # the log numbers each user's lists
        yield from ((f"{rows[0].request}-{user or ''}", own) for user, own in users.items())


def _by_time(rows: Iterable[_Entry]) -> Iterator[tuple[str, list[_Entry]]]:
    """One user's rows. Those shown together are a list, and a reaction joins the last that had its item."""
    lists: dict[int, list[_Entry]] = {}
    last_shown: dict[str, int] = {}
    for row in rows:
        while lists and (oldest := next(iter(lists))) < row.ms - _REACTS_WITHIN_MS:
            yield f"{row.user}-{oldest}", lists.pop(oldest)
        if row.shown:
            last_shown[row.item] = row.ms
            lists.setdefault(row.ms, []).append(row)
        elif joined := lists.get(last_shown.get(row.item, -1)):
            joined.append(row)
        else:
            yield "", [row]
    yield from ((f"{rows[0].user}-{ms}", rows) for ms, rows in lists.items())


def _add(writer: Writer, request_id: str, rows: list[_Entry], top: int) -> None:
    user = next((row.user for row in rows if row.user), None)
    sightings = [row for row in rows if row.shown]
    firsts: dict[str, _Entry] = {}
    for row in sightings:
        firsts.setdefault(row.item, row)
    reactions = []
    for row in rows:
        if row.reaction and row.item in firsts:
            reactions.append(row.reaction)
        elif row.reaction:
            add_lone(writer, row.reaction, user, row.where)
    if not firsts:
        return
    shown, first = list(firsts.values()), sightings[0]
    positions = sorted(row.position - top for row in shown if row.position is not None)
    if placed := len(positions) == len(shown):
        shown.sort(key=lambda row: (row.position, row.item))
    elif positions:
        writer.report.note("{} lists lack some positions, so they are in the order of their rows")
    reactions.sort(key=lambda each: (each.ms, each.item, each.kind))
    logged = LoggedList(
        first.where,
        request_id,
        user,
        first.ms,
        [row.item for row in shown],
        reactions,
        next(row for row in shown if row.ms == first.ms).context,
        sightings[-1].ms,
        positions=positions if placed else None,
        propensities=[row.propensity for row in shown],
    )
    add_list(writer, logged, "log")
