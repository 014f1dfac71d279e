"""JSON Schema for the public records, made from their types and from what the parser adds to those."""

from collections.abc import Iterable
from typing import Any

import msgspec

from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import TOPIC_OF, DeadLetter, Recommendation

DIALECT = "https://json-schema.org/draft/2020-12/schema"
EVENTS: dict[str, type] = {kind.__name__.lower(): kind for kind in TOPIC_OF}
RECORDS = EVENTS | {"recommendation": Recommendation, "dead-letter": DeadLetter}
_NULL = {"type": "null"}
_TIME = "RFC 3339 with a zone, or an epoch number in seconds or milliseconds"
Schema = dict[str, Any]


def components(outputs: Iterable[type], ref: str = "#/$defs/{name}") -> dict[str, Schema]:
    """Every event, as it is in a file or a batch, and the `outputs`, by their types' names."""
    _, written = msgspec.json.schema_components(list(outputs), ref_template=ref)
    _, read = msgspec.json.schema_components(list(TOPIC_OF), ref_template=ref)
    for schema in read.values():
        for name, field in schema["properties"].items():
            if name in ("ts", "published_at", "expires_at"):
                field.pop("default", None)
                field["description"] = _TIME
            if name not in schema["required"]:
                _allow_null(field)
    read["Click"]["anyOf"] = [
        {"required": [name], "properties": {name: {"not": _NULL}}} for name in ("request_id", "user_id")
    ]
    return read | written


def _allow_null(field: Schema) -> None:
    if "anyOf" not in field:
        field["anyOf"] = [{key: field.pop(key) for key in list(field) if key != "default"}]
    if _NULL not in field["anyOf"]:
        field["anyOf"].append(_NULL)


def making_optional(schema: Schema, *names: str) -> Schema:
    fields = {name: dict(schema["properties"][name]) for name in names}
    for field in fields.values():
        if "anyOf" in field:
            field["anyOf"] = list(field["anyOf"])
        _allow_null(field)
    required = [name for name in schema["required"] if name not in names]
    return schema | {"properties": schema["properties"] | fields, "required": required}


def any_event(ref: str = "#/$defs/{name}") -> Schema:
    return {"oneOf": [{"$ref": ref.format(name=kind.__name__)} for kind in TOPIC_OF]}


def schema_of(name: str | None = None) -> Schema:
    """One type of record as it is on its topic, or with no name, any event with its `type`."""
    if name is not None and name not in RECORDS:
        raise TidefeedError(f'there is no type "{name}"; choose one of {", ".join(RECORDS)}')
    every = components([Recommendation, DeadLetter])
    root = any_event() if name is None else every[RECORDS[name].__name__]
    if name in EVENTS:
        root = making_optional(root, "type")
    return {"$schema": DIALECT, **root, "$defs": {each: every[each] for each in _referred(root, every)}}


def _referred(schema: Any, every: dict[str, Schema]) -> list[str]:
    if isinstance(schema, dict) and "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return [name, *_referred(every[name], every)]
    inner = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return [name for each in inner for name in _referred(each, every)]
