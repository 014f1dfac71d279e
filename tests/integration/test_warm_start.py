"""The commands of docs/history.md, from a made-up table to a warm deployment."""

import random
import re
import shlex
import time
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.support.live import App, read_profiles, read_topic
from tests.support.offline import SHELF
from tidefeed.cli import train
from tidefeed.cli.deployment import Deployment
from tidefeed.cli.main import app as commands
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import load_settings
from tidefeed.core.times import format_time
from tidefeed.features.counters import decode_block

PAGE = (Path(__file__).parents[2] / "docs" / "history.md").read_text()
TASTES = ("sport", "art")


def write_table(path):
    rng, rows = random.Random(0), [re.search(r"```csv\n(.*)", PAGE)[1]]
    for n in range(300):
        user, moment = n % 20, format_time(time.time() - 7200 + 10 * n)
        for item in rng.sample(SHELF, 5):
            rows.append(f"u{user},{item},{moment},{int(TASTES[user % 2] in item)},{item[:-1]},News of {item}")
    path.write_text("\n".join(rows))


def run(line):
    return CliRunner().invoke(commands, shlex.split(line)[1:], catch_exceptions=False).stdout


def counts(kafka):
    blocks = [(record.partition, decode_block(record.value)) for record in read_topic(kafka, "counters")]
    return {
        (part, item): round(row[-1])
        for part, b in blocks
        for item, row in zip(b.items, b.counts, strict=True)
    }


def test_a_table_becomes_a_report_and_a_warm_deployment_whose_live_state_then_wins(
    bootstrap, tmp_path, monkeypatch, stack
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tidefeed.cli.offline.stop_on_signals", lambda: None)
    for name, value in {
        "BOOTSTRAP": bootstrap,
        "PREFIX": f"{uuid.uuid4().hex[:8]}.",
        "PARTITIONS": "2",
    }.items():
        monkeypatch.setenv(f"TIDEFEED_KAFKA__{name}", value)
    write_table(tmp_path / "clicks.csv")
    convert, evaluate, publish, up = re.findall(r"^tidefeed .*", PAGE, re.MULTILINE)
    run(convert)
    assert re.search(r"list AUC +\+0\.[1-9]", run(evaluate))
    assert "Learning curves" in (tmp_path / "report.html").read_text()
    with pytest.raises(TidefeedError, match=r"no intake or .* is ready"):
        train.run_train(load_settings(), Path("events.jsonl"), publish=True, overrule=False)
    assert "18 items, 20 profiles and 18 items' counts" in run(publish)

    settings = load_settings(data=Path(up.split()[-1]))
    deployment = stack.enter_context(Deployment(settings, None, web=False))
    app = stack.enter_context(closing(App(settings.kafka, deployment.supervisor.tend)))
    for user, taste in (("u0", "sport"), ("u1", "art")):
        answer = app.ask(user_id=user, candidates=SHELF, k=18)
        assert (answer["version"], answer.get("fallback")) == (1, None)
        assert taste in max(answer["items"], key=lambda item: item["score"])["item_id"]
    assert sum(counts(settings.kafka).values()) == 1500

    app.send("users", user_id="u2", forget=True)
    app.send("clicks", user_id="u3", item_id="food0")
    app.send("items", item_id="food1", hidden=True)
    app.settle()
    before = read_profiles(settings.kafka), counts(settings.kafka)
    assert (before[0]["u2"].forgotten, before[0]["u3"].clicks.items[-1]) == (True, "food0")
    with pytest.raises(TidefeedError, match="live model has learned from 300 lists"):
        run(publish)
    assert "published as version 2" in run(f"{publish} --replace")
    assert (read_profiles(settings.kafka), counts(settings.kafka)) == before
    answer = app.ask(user_id="u0", candidates=["food1", "food2"])
    assert (answer["version"], [item["item_id"] for item in answer["items"]]) == (2, ["food2"])
    assert app.monitor.totals.shown == 0
