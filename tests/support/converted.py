"""Running a converter, and what must hold of any file that one writes."""

import json
from collections import Counter
from pathlib import Path

from tidefeed.core.parsing import Parser
from tidefeed.lab.convert import convert

SHARED = Path(__file__).parents[3] / "shared" / "data"


def converted(format, path, output, *options, **named):
    report = convert(format, path, output, *options, **named)
    lines = output.read_bytes().splitlines()
    parser = Parser(["default"], report.kinds)
    times = [parser.line(line).ts for line in lines]
    assert times == sorted(times)
    events = list(map(json.loads, lines))
    assert report.events == Counter(event["type"] for event in events)
    return events, report


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def assert_sound(events):
    """Nothing is repeated, and each event comes strictly after what it names."""
    first, seen = {}, set()
    for event in events:
        kind, ts = event["type"], event["ts"]
        line = json.dumps(event)
        assert line not in seen
        seen.add(line)
        if kind in ("item", "user"):
            first.setdefault((kind, event[f"{kind}_id"]), ts)
        elif kind == "request":
            assert first.setdefault((kind, event["request_id"]), event) is event
            assert "user_id" not in event or first["user", event["user_id"]] <= ts
            assert all(first["item", item] <= ts for item in event["candidates"])
        elif "request_id" in event:
            request = first["request", event["request_id"]]
            assert request["ts"] < ts
            assert request.get("user_id") == event.get("user_id")
            if kind == "impression":
                assert event["ranker"] != "tidefeed"
                assert first.setdefault((kind, event["request_id"]), event) is event
            else:
                assert event["item_id"] in first["impression", event["request_id"]]["items"]
