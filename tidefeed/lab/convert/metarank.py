"""Metarank's event files: items, users, rankings and interactions as JSON Lines."""

from pathlib import Path

import msgspec
from msgspec import Struct

from tidefeed.core.errors import InvalidEventError
from tidefeed.lab.convert.cells import identifier
from tidefeed.lab.convert.files import checked, find_logs, read_lines
from tidefeed.lab.convert.lists import LoggedList, Reaction, add_each_once, add_lone
from tidefeed.lab.convert.report import UnclearError
from tidefeed.lab.convert.sorter import Sorter
from tidefeed.lab.convert.tables import Source
from tidefeed.lab.convert.writer import Fields, Writer, present

Id = str | int
_OWN_FIELDS = ("title", "category", "topic", "provider")


class _Field(Struct):
    name: str
    value: str | float | bool | list[str | int | float | bool] | None = None


class _Event(Struct, kw_only=True, tag_field="event", tag=lambda name: name[1:].lower()):
    timestamp: str | int | float
    fields: list[_Field] | None = None
    session: Id | None = None


class _Item(_Event):
    item: Id


class _User(_Event):
    user: Id


class _Ranked(Struct):
    id: Id


class _Ranking(_Event):
    id: Id
    items: list[_Ranked]
    user: Id | None = None


class _Interaction(_Event):
    item: Id
    type: str
    ranking: Id | None = None
    user: Id | None = None


class _Part(Struct, array_like=True):
    """A ranking, or an interaction that names one."""

    where: str
    user: str | None
    logged: LoggedList | None = None
    reaction: Reaction | None = None


_DECODER = msgspec.json.Decoder(_Item | _User | _Ranking | _Interaction)


def read(path: Path, source: Source, writer: Writer) -> None:
    report = source.report
    parts = Sorter[_Part](_Part, report, "making lists")
    for log in find_logs(path, "*.jsonl", "*.json"):
        for number, line in read_lines(log, report):
            if line.strip():
                report.rows[log] += 1
                where = f"{log}, line {number}"
                try:
                    _take(line, where, source, writer, parts)
                except InvalidEventError as error:
                    report.refuse(where, error)
    for _, group in parts.groups():
        together = list(group)
        copies = [part.logged for part in together if part.logged]
        for part in together:
            if part.reaction and copies and part.reaction.item in copies[0].items:
                copies[0].reactions.append(part.reaction)
            elif part.reaction:
                add_lone(writer, part.reaction, part.user or (copies[0].user if copies else None), part.where)
        if copies:
            add_each_once(writer, copies, "metarank")


def _take(line: str, where: str, source: Source, writer: Writer, parts: Sorter[_Part]) -> None:
    try:
        event = _DECODER.decode(checked(line))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidEventError(f"expected one Metarank event on each line: {error!s:.200}") from None
    try:
        ms = source.spelling.time(str(event.timestamp).strip())
    except UnclearError as error:
        raise UnclearError(f"{where}: timestamp is {event.timestamp!r:.60}; {error}") from None
    except InvalidEventError as error:
        raise InvalidEventError(f"timestamp is {event.timestamp!r:.60}; {error}") from None
    fields = present({field.name: field.value for field in event.fields or ()})
    if isinstance(event, _Item):
        return writer.describe("item", _id(event.item), _item_fields(fields), where, ms)
    if isinstance(event, _User):
        return writer.describe("user", _id(event.user), {"features": _features(fields)}, where, ms)
    user = next((_id(each) for each in (event.user, event.session) if each not in (None, "")), None)
    if isinstance(event, _Ranking):
        items = list(dict.fromkeys(_id(each.id) for each in event.items))
        if not items:
            raise InvalidEventError("the ranking has no items")
        logged = LoggedList(where, _id(event.id), user, ms, items, context=_features(fields))
        return parts.add(logged.request_id, ms, _Part(where, user, logged))
    reaction = Reaction(_id(event.item), ms, _id(event.type.strip().lower()))
    if reaction.kind == "impression":
        return source.report.note("{} interactions of type impression only repeat their ranking")
    if event.ranking in (None, ""):
        return add_lone(writer, reaction, user, where)
    return parts.add(_id(event.ranking), ms, _Part(where, user, reaction=reaction))


def _id(given: object) -> str:
    if given == "":
        raise InvalidEventError("an id or a type is empty")
    return identifier(str(given))


def _item_fields(fields: Fields) -> Fields:
    own = {name: fields.pop(name) for name in _OWN_FIELDS if isinstance(fields.get(name), str)}
    for name in ("vector", "embedding"):
        if isinstance(given := fields.get(name), list) and not any(isinstance(x, str) for x in given):
            own["vector"] = fields.pop(name)
    return own | {"features": _features(fields)}


def _features(fields: Fields) -> Fields:
    return {name: list(map(str, v)) if isinstance(v, list) else v for name, v in fields.items()}
