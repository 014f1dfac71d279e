"""The gateway's OpenAPI document, from the same types that read and write its bodies."""

from importlib.metadata import version
from typing import Any

from msgspec import Struct

from tidefeed.core.events import MAX_RECORD_BYTES, Recommendation
from tidefeed.core.schema import Schema, any_event, components, making_optional
from tidefeed.core.settings import Settings
from tidefeed.web.gateway import LONGEST_WAIT_S, MAX_BATCH, MAX_BATCH_BYTES, Receipt
from tidefeed.web.guard import Problem

_REF = "#/components/schemas/{name}"
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    403: "There is no token in the settings, and the Host header is not a loopback address.",
    408: "The body came too slowly.",
    415: "The Content-Type is not application/json.",
}
_CLASH = "clashes with the settings, the clock or itself: an unknown surface or kind, or a bad time"


class Health(Struct):
    ready: bool  # the catalogue is loaded, so every request gets an answer
    kafka: bool
    scorers: int


def _ref(kind: type) -> Schema:
    return {"$ref": _REF.format(name=kind.__name__)}


def _json(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _responses(problems: dict[int, str], others: dict[int, tuple[str, Schema]]) -> Schema:
    every = {status: (text, _ref(Problem)) for status, text in problems.items()} | others
    return {
        str(status): {"description": text, **_json(body)} for status, (text, body) in sorted(every.items())
    }


def _paths(ask: Schema) -> Schema:
    event, receipt = any_event(_REF), _ref(Receipt)
    recommend = {
        "operationId": "recommend",
        "summary": "Rank items for one request",
        "description": (
            "A missing `request_id` is made, and `reply_to` is ignored. If no scorer answers within "
            f"`deadline_ms`, at most {LONGEST_WAIT_S} s, the gateway answers itself and sets `fallback`."
        ),
        "requestBody": {"required": True, **_json(ask)},
        "responses": _responses(
            _REFUSALS
            | {
                409: f"The request {_CLASH}.",
                413: f"The body has over {MAX_RECORD_BYTES:,} bytes.",
                422: "The request does not fit the schema.",
                503: "No scorer answered, and the gateway is not ready to.",
            },
            {200: ("The ranked items.", _ref(Recommendation))},
        ),
    }
    publish = {
        "operationId": "publish",
        "summary": "Publish one event, or an array of them",
        "description": "Valid events are published even if others are refused. A repeat is harmless.",
        "requestBody": {
            "required": True,
            **_json({"anyOf": [event, {"type": "array", "items": event, "maxItems": MAX_BATCH}]}),
        },
        "responses": _responses(
            _REFUSALS
            | {
                413: f"The body has over {MAX_BATCH_BYTES:,} bytes.",
                503: "Kafka did not confirm the events. Send them again.",
            },
            {
                200: ("Kafka has every event.", receipt),
                409: (f"An event {_CLASH}. Kafka has those not in `errors`.", receipt),
                422: (
                    "An event, or the body, does not fit the schema. `accepted` counts the others.",
                    {"anyOf": [receipt, _ref(Problem)]},
                ),
            },
        ),
    }
    health, host = _ref(Health), {403: _REFUSALS[403]}
    probes = {
        "/healthz": ("health", {200: ("The process is alive.", health)}),
        "/readyz": ("readiness", {200: ("It can answer.", health), 503: ("It is still loading.", health)}),
    }
    return {"/v1/recommend": {"post": recommend}, "/v1/events": {"post": publish}} | {
        path: {"get": {"operationId": name, "security": [], "responses": _responses(host, responses)}}
        for path, (name, responses) in probes.items()
    }


def openapi(settings: Settings) -> dict[str, Any]:
    schemas = components([Recommendation, Receipt, Problem, Health], _REF)
    for name, field, values in (
        ("Request", "surface", settings.surfaces),
        ("Impression", "surface", settings.surfaces),
        ("Click", "kind", settings.learning.rewards),
    ):
        schemas[name]["properties"][field]["anyOf"][0]["enum"] = list(values)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tidefeed", "version": version("tidefeed")},
        "paths": _paths(making_optional(schemas["Request"], "type", "request_id") | {"title": "Ask"}),
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}] if settings.web.token else [],
    }
