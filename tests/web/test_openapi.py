import json
import subprocess
import sys

import jsonschema_rs
import pytest
from typer.testing import CliRunner

from tidefeed.cli.main import app
from tidefeed.core.schema import RECORDS


def test_the_gateway_passes_every_check_of_schemathesis(serve, tmp_path, request):
    web = serve(token="made-up")
    brief = ["--max-examples=10", "--phases=fuzzing"]  # the coverage phase tries thousands of edge cases
    effort = ["--max-examples=200"] if request.config.getoption("long") else brief
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{web.url}/openapi.json", "--checks=all"]
    flags = ["--header=Authorization: Bearer made-up", "--seed=1", "--generation-database=none", *effort]
    done = subprocess.run([*command, *flags], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert web.kafka.asked
    assert web.kafka.records


def validator(*kind):
    schema = json.loads(CliRunner().invoke(app, ["schema", *kind], catch_exceptions=False).stdout)
    jsonschema_rs.meta.validate(schema)
    return jsonschema_rs.validator_for(schema)


@pytest.mark.parametrize("kind", RECORDS)
def test_each_type_has_a_schema_that_needs_its_id(kind):
    assert not validator(kind).is_valid({})


@pytest.mark.parametrize(
    ("event", "valid"),
    [
        ({"type": "item", "item_id": 5, "title": None, "later": 1, "ad": {"value": None}}, True),
        ({"type": "item", "item_id": ""}, False),
        ({"type": "item", "item_id": "a", "entities": ["e", {"id": 1, "mention": "x"}]}, True),
        ({"type": "user", "user_id": "u", "features": {"a": {"b": 1}}}, False),
        ({"type": "request", "request_id": "r", "ts": "2026-03-01T10:00:00Z", "surface": None}, True),
        ({"type": "request", "request_id": "r", "pinned": [{"item_id": "a"}]}, False),
        ({"type": "click", "item_id": "a", "user_id": "u", "request_id": None}, True),
        ({"type": "click", "item_id": "a", "user_id": None}, False),
        ({"type": "return", "user_id": None}, False),
        ({"type": "return", "user_id": 7.0}, True),
        ({"type": "return", "user_id": 7.5}, False),
    ],
)
def test_the_schemas_agree_with_the_parser(web, event, valid):
    bare = {name: value for name, value in event.items() if name != "type"}
    verdicts = validator().is_valid(event), validator(event["type"]).is_valid(bare)
    assert (*verdicts, web.http.post("/v1/events", json=event).is_success) == (valid,) * 3
    assert not validator().is_valid(bare)
