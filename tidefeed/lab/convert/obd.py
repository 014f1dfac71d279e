"""The Open Bandit Dataset (Saito et al., 2020). A row is one item in one slot, with its propensity."""

from collections.abc import Iterator
from pathlib import Path

from tidefeed.core.errors import TidefeedError
from tidefeed.lab.convert.cells import MAX_POSITION, MIN_PROPENSITY, flag, identifier, within
from tidefeed.lab.convert.files import find, find_logs
from tidefeed.lab.convert.lists import LoggedList, Reaction, add_list
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.tables import Row, Source, Table, column_key, named
from tidefeed.lab.convert.writer import Fields, Writer, present

_ITEMS = "item_context.csv"
_USER_FEATURES = [f"user_feature_{n}" for n in range(4)]
_ITEM_CODES = [f"item_feature_{n}" for n in (1, 2, 3)]
_AFFINITY = column_key("user-item_affinity")


def read(path: Path, source: Source, writer: Writer) -> None:
    logs = find_logs(path, "*.csv", "*/*.csv", "*/*/*.csv")
    logs = [log for log in logs if not log.name.lower().startswith(_ITEMS)] or logs
    if len(logs) > 1:
        raise TidefeedError(f"{path}: give one policy and campaign: {' or '.join(map(str, logs))}")
    context = find(logs[0].parent, _ITEMS)
    items = _read_items(context[0], source, writer) if context else set()
    if not context:
        source.report.note(f"no {_ITEMS} lies beside the log, so the candidates are the items that it shows")
    rows = Sorter[LoggedList](LoggedList, source.report, "making lists")
    for logged in _read_log(logs[0], source):
        items.update(logged.items)
        rows.add(logged.ms, f"{logged.positions} {logged.items}", logged)
    candidates = sorted(items)
    for ms, group in rows.groups():
        for number, logged in enumerate(group):
            logged.request_id, logged.candidates = f"{ms}-{number}", candidates
            add_list(writer, logged, "obd")


def _read_items(path: Path, source: Source, writer: Writer) -> set[str]:
    table = Table(path, source, named(("item_id",), ("item_feature_0", *_ITEM_CODES)))

    def parse(row: Row) -> str:
        item, features = row.need("item_id", identifier), _codes(row, _ITEM_CODES)
        features |= present({"item_feature_0": row.get("item_feature_0", table.number)})
        writer.describe("item", item, {"features": features}, row.where)
        return item

    return set(table.read(parse))


def _read_log(path: Path, source: Source) -> Iterator[LoggedList]:
    columns = named(("timestamp", "item_id", "position", "click", "propensity_score"), _USER_FEATURES)
    table = Table(path, source, columns)
    affinities = [key for key in map(column_key, table.header) if key.startswith(_AFFINITY)]
    table.locate(named((), affinities))
    position, propensity = within(table.integer, 1, MAX_POSITION), within(table.number, MIN_PROPENSITY, 1)

    def parse(row: Row) -> LoggedList:
        item, ms = row.need("item_id", identifier), row.need("timestamp", source.spelling.time)
        # An affinity counts this reader's earlier clicks on an item. Nearly all are 0.
        liked = [
            key.removeprefix(_AFFINITY)
            for key in affinities
            if row.text(key) != "0.0" and (row.get(key, table.number) or 0) > 0
        ]
        return LoggedList(
            row.where,
            "",
            None,
            ms,
            [item],
            [Reaction(item, ms)] if row.need("click", flag) else [],
            _codes(row, _USER_FEATURES) | present({"clicked_before": sorted(liked)}),
            positions=[row.need("position", position) - 1],
            propensities=[row.need("propensity_score", propensity)],
        )

    return table.read(parse)


def _codes(row: Row, names: list[str]) -> Fields:
    return present({name: row.text(name) for name in names})
