import json
import time

from tests.support.live import tidefeed
from tidefeed.core.parsing import Parser
from tidefeed.lab.convert.live import export


def test_an_export_has_the_valid_events_earned_propensities_and_nobody_forgotten(
    deploy, stack, tmp_path, monkeypatch
):
    monkeypatch.setattr("tidefeed.cli.deployment.ROLES", ("intake", "streams", "scorer"))  # nothing trains
    deployment, app = deploy(stack, surfaces={"default": {"model": "random"}})
    for item in "abc":
        app.send("items", item_id=item, title=item.upper())
    app.send("users", user_id="ann", features={"age": 40})
    app.send("clicks", b"not an event")

    def serve(request_id, user):
        answer = app.ask(request_id=request_id, user_id=user, k=3, candidates=["a", "b", "c"])
        return [each["item_id"] for each in answer["items"]], [each["propensity"] for each in answer["items"]]

    items, whole = serve("whole", "ann")
    app.send("impressions", request_id="whole", items=items)
    app.send("clicks", request_id="whole", item_id=items[1], dwell_ms=900)
    app.settle()
    since = time.time()
    items, scrolled = serve("scrolled", "ann")
    app.send("impressions", request_id="scrolled", user_id="ann", items=items[1:])
    app.send("impressions", request_id="reordered", items=serve("reordered", "ann")[0][::-1])
    app.send("impressions", request_id="shadow", items=serve("shadow", "ann")[0], ranker="old")
    for user in ("gone", "gone-cookie"):
        items, _ = serve(f"of-{user}", user)
        app.send("impressions", request_id=f"of-{user}", items=items)  # tied to them only by the request
        app.send("returns", user_id=user)
    app.send("users", user_id="gone", merge_from=["gone-cookie"], features={"age": 50})
    app.settle()
    app.send("users", user_id="gone", forget=True)
    app.settle()

    path, settings = tmp_path / "events.jsonl", deployment.settings
    (config := tmp_path / "tidefeed.toml").write_text(
        f'[kafka]\nprefix = "{settings.kafka.prefix}"\npartitions = {settings.kafka.partitions}\n'
    )
    done = tidefeed("export", "-o", path, "--bootstrap", settings.kafka.bootstrap, "--config", config)
    assert "3 items, 1 users, 4 requests, 4 impressions, 1 clicks" in done.stdout
    assert "refused clicks[" in done.stderr
    assert "gone" not in path.read_text()
    lines = path.read_bytes().splitlines()
    times = [Parser(["default"], ["click"]).line(line).ts for line in lines]
    assert times == sorted(times)
    shown = {event["request_id"]: event for event in map(json.loads, lines) if event["type"] == "impression"}
    assert {name: (each.get("positions"), each.get("propensities")) for name, each in shown.items()} == {
        "whole": ([0, 1, 2], whole),
        "scrolled": ([1, 2], scrolled[1:]),
        "reordered": (None, None),
        "shadow": (None, None),
    }
    assert export(settings, path, since).events == {"item": 3, "user": 1, "request": 3, "impression": 3}
