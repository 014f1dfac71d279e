"""Which column of a team's own log holds what: as the flags say, or else by its name."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.lab.convert.cells import expected, identifier
from tidefeed.lab.convert.report import UnclearError
from tidefeed.lab.convert.tables import Column, Row, Source, Table, column_key
from tidefeed.lab.convert.writer import Fields, present

_NAMES = {
    "user": "user_id user uid customer_id visitor_id reader_id member_id customer visitor",
    "item": "item_id item article_id product_id video_id news_id content_id movie_id sku article product",
    "time": "timestamp ts time_ms timestamp_ms event_time datetime shown_at created_at time date",
    "label": "clicked click is_click is_clicked label",
    "kind": "kind event_type event action event_name",
    "request": "request_id impression_id list_id ranking_id slate_id request",
    "position": "position pos rank slot",
    "propensity": "propensity propensity_score pscore",
    "dwell": "dwell_ms dwell_time_ms play_time_ms watch_time_ms dwell_s dwell_sec dwell_seconds",
    "click_time": "click_time clicked_at click_ts",
    "title": "title headline item_title",
    "category": "category item_category section genre",
}
_REQUIRED = ("item", "time")
_CODE_NAME = re.compile(r"(^|_)(id|code|zip|zipcode|postcode)$")
_WITH_UNIT = re.compile(r"-?[$€£¥] ?-?[0-9][0-9.,]*|-?[0-9][0-9.,]*(\s?[$€£¥%]|\s[A-Za-z]{1,3})")
_NO_VALUE = ("NA", "-")  # only in a column of numbers


@dataclass(frozen=True)
class Columns:
    """The flags. A role given as "" is absent, whatever the header suggests."""

    roles: dict[str, str] = field(default_factory=dict)
    features: dict[str, list[str]] = field(default_factory=dict)  # for item, user and context
    dwell_unit: str | None = None
    first_position: int | None = None


class Layout:
    """A table, and what its columns mean."""

    def __init__(self, path: Path, source: Source, given: Columns) -> None:
        if given.roles.get("label") and given.roles.get("kind"):
            raise TidefeedError(
                "--label is for a row per shown item, and --kind for a row per event; give one"
            )
        columns = {
            role: _column(role, given.roles.get(role), usual.split(), given) for role, usual in _NAMES.items()
        }
        wanted = [(group, *spec.partition(":")) for group, specs in given.features.items() for spec in specs]
        for group, name, _, _ in wanted:
            columns[f"{group} {name}"] = Column([name], True, f"given as --{_flag(group)}")
        self.table = table = Table(path, source, columns)
        if "label" in table.places and "kind" in table.places:
            del table.places["label" if given.roles.get("kind") else "kind"]
        header = ", ".join(name.strip() for name in table.header)[:300]
        if not {"label", "kind"} & table.places.keys():
            raise TidefeedError(
                f"{path}: nothing in {header!r} says what was clicked; name a column of 0 and 1 "
                "with --label, or one of words such as impression and click with --kind"
            )
        if not {"user", "request"} & table.places.keys():
            raise TidefeedError(
                f"{path}: no column for the user in {header!r}; name it with --user or --request"
            )
        self.dwell_scale = self._dwell_scale(path, given.dwell_unit) if "dwell" in table.places else 1
        self._features: dict[str, dict[str, tuple[str, Callable[[str], Any]]]] = {}
        for group, name, _, form in wanted:
            column, key = f"{group} {name}", re.sub(r"\s+", "_", name.strip().lower())
            self._features.setdefault(group, {})[key] = column, self._reader(column, key, form)
        used = ", ".join(f"{role} = {table.name(role)}" for role in _NAMES if role in table.places)
        source.report.note(f"columns: {used}")
        if spare := [
            n.strip() for i, n in enumerate(table.header) if i not in table.places.values() and n.strip()
        ]:
            flags = ", ".join(f"--{_flag(group)}" for group in ("item", "user", "context"))
            source.report.note(f"not used: {', '.join(spare)} (see {flags})")

    def features(self, row: Row, group: str) -> Fields:
        readers = self._features.get(group)
        return present({name: row.get(*reader) for name, reader in readers.items()}) if readers else {}

    def _dwell_scale(self, path: Path, unit: str | None) -> int:
        name = self.table.name("dwell")
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
        unit = unit or (words[-1] if words else "")
        if unit in ("ms", "millis", "milliseconds"):
            return 1
        if unit in ("s", "sec", "secs", "seconds"):
            return 1000
        raise TidefeedError(f"{path}: column {name} does not name its unit; add --dwell-unit ms or s")

    def _reader(self, column: str, name: str, form: str) -> Callable[[str], Any]:
        """A column holds numbers if most of its first values are, and nothing marks them as codes."""
        if form not in ("", "text", "number"):
            raise TidefeedError(f'"{name}:{form}" is not a type; write {name}:text or {name}:number')
        sample = [text for row in self.table.sample if (text := row.text(column)) and text not in _NO_VALUE]
        if not form and sample and all(map(_WITH_UNIT.fullmatch, sample)):
            raise UnclearError(
                f"{self.table.where(self.table.sample[0].line)}: {name} holds values such as {sample[0]!r}; "
                f"remove the unit to have numbers, or give {name}:text"
            )
        coded = _CODE_NAME.search(name) or any(re.match("0[0-9]", text) for text in sample)
        if form == "text" or (not form and (coded or 2 * sum(map(self._is_number, sample)) < len(sample))):
            return _text

        def number(text: str) -> Any:
            try:
                return None if text in _NO_VALUE else self.table.number(text)
            except InvalidEventError:
                if form or sample:
                    raise expected(
                        f"a number with no unit; if the column holds names, give {name}:text"
                    ) from None
                return _text(text)

        return number

    def _is_number(self, text: str) -> bool:
        try:
            self.table.number(text)
        except (InvalidEventError, UnclearError) as error:
            return isinstance(error, UnclearError)
        return True


def _column(role: str, name: str | None, usual: Sequence[str], given: Columns) -> Column:
    flag = "--" + role.replace("_", "-")
    if name:
        return Column([name], True, f"given as {flag}")
    if name == "" and role not in _REQUIRED:
        return Column([])
    taken = set(map(column_key, given.roles.values()))
    free = [each for each in usual if column_key(each) not in taken]
    return Column(free or usual, role in _REQUIRED, f"name it with {flag}")


def _flag(group: str) -> str:
    return group if group == "context" else f"{group}-features"


def _text(text: str) -> str | bool | list[str]:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith("["):
        try:
            return list(map(str, msgspec.json.decode(text, type=list[str | int])))
        except msgspec.DecodeError:
            return text
    return identifier(text) if text.endswith(".0") else text
