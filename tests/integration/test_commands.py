"""`up`, `replay` and `demo`, run as a user runs them."""

import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.live import TIDEFEED, App, eventually, read_profiles, read_topic, tidefeed
from tidefeed.cli.broker import free_port
from tidefeed.core.settings import KafkaSettings
from tidefeed.lab.worlds.readers import Readers

KUAIRAND = Path(__file__).parents[3] / "shared" / "data" / "kuairand"


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@contextmanager
def up(data, port, *flags, ending=signal.SIGTERM):
    command = [*TIDEFEED, "up", "--data", data, "--port", str(port), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline().startswith("ready")
            children = psutil.Process(process.pid).children(recursive=True)
            yield children
        finally:
            process.send_signal(ending)
        assert process.wait(120) == (-ending if ending == signal.SIGKILL else 0)
    eventually(lambda: not alive(children), 20 if ending == signal.SIGKILL else 0)


def status(port):
    return json.loads(tidefeed("status", "--bootstrap", f"127.0.0.1:{port}", "--json").stdout)


def distinct(path):
    events = [json.loads(line) for line in path.read_text().splitlines() if line.startswith("{")]

    def of(kind):
        return [event for event in events if event["type"] == kind]

    return {
        "requests": len({event["request_id"] for event in of("request")}),
        "shown": len({(event["request_id"], item) for event in of("impression") for item in event["items"]}),
        "clicks": len({(event["request_id"], event["item_id"], event.get("kind")) for event in of("click")}),
        "returns": len({(event["user_id"], event["ts"]) for event in of("return")}),
        "dead_letters": 0,
    }


def replay_and_check(path, port):
    """Returns the status after it."""
    tidefeed("replay", path, "--bootstrap", f"127.0.0.1:{port}")
    found, expected = status(port), distinct(path)
    assert {name: found["totals"][name] for name in expected} == expected
    answers = [
        json.loads(r.value)
        for r in read_topic(KafkaSettings(bootstrap=f"127.0.0.1:{port}"), "recommendations")
    ]
    assert len({answer["request_id"] for answer in answers if "error" not in answer}) == expected["requests"]
    assert any(answer["version"] > 0 and "fallback" not in answer for answer in answers)
    assert found["models"]["default"]["serving"] == found["models"]["default"]["trained"] > 1
    return found


def test_a_replayed_log_is_counted_once_and_all_state_survives_a_restart(tmp_path):
    world, events = Readers(1, 1_700_000_000.0, readers=300), []
    for _ in range(60):
        for event in world.step():
            events.append(event)
            if event["type"] == "request":
                events += world.react(event | {"items": [{"item_id": each} for each in event["candidates"]]})
    path, port, config = tmp_path / "events.jsonl", free_port(), tmp_path / "tidefeed.toml"
    path.write_text("\n\n".join(map(json.dumps, events[::-1] + events[::7])))  # unsorted, and with repeats
    config.write_text("[learning]\npublish_every_s = 0.5")
    flags, kafka = ("--driven-clock", "--config", config), KafkaSettings(bootstrap=f"127.0.0.1:{port}")
    last = next(event for event in reversed(events) if event["type"] == "request")

    def scores(app):
        answer = app.ask(
            **last | {"request_id": f"probe {id(app)}", "k": 99, "ts": world.now + 400, "user_id": reader}
        )
        return answer["version"], {
            item["item_id"]: pytest.approx(item["score"], abs=1e-5) for item in answer["items"]
        }

    with up(tmp_path / "data", port, *flags, ending=signal.SIGINT) as children:
        listening = {
            c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
        assert "another tidefeed is using" in tidefeed("up", "--data", tmp_path / "data", check=False).stderr
        before = replay_and_check(path, port)
        profiles = read_profiles(kafka)
        reader = max(profiles, key=lambda user: len(profiles[user].clicks.items))
        with closing(App(kafka)) as first:
            scored = scores(first)

    with up(tmp_path / "data", port, *flags, ending=signal.SIGKILL), closing(App(kafka)) as app:
        assert scores(app) == scored
        assert {u: p.clicks for u, p in read_profiles(kafka).items()} == {
            u: p.clicks for u, p in profiles.items()
        }
        tidefeed("replay", path, "--bootstrap", kafka.bootstrap, "--step", 86_400)
        after = status(port)
        assert after["totals"] == before["totals"] | {"requests": before["totals"]["requests"] + 2}
        assert not any("no list has closed" in note for note in after["notes"])


def test_the_kuairand_log_replays_whole(request, tmp_path):
    if not KUAIRAND.is_dir():
        pytest.skip("the KuaiRand log is not beside the checkout")
    if not request.config.getoption("long"):
        pytest.skip("takes minutes; pass --long")
    path, port = tmp_path / "events.jsonl", free_port()
    tidefeed("convert", "kuairand", KUAIRAND, "-o", path)
    with up(tmp_path / "data", port, "--driven-clock"):
        print(replay_and_check(path, port))


def test_the_demo_reports_and_leaves_no_process():
    with subprocess.Popen([*TIDEFEED, "demo", "--seconds", "12"], stdout=subprocess.PIPE, text=True) as demo:
        next(line for line in demo.stdout if line.startswith("ready"))
        children = psutil.Process(demo.pid).children(recursive=True)
        said = demo.stdout.read()
    assert (demo.returncode, alive(children)) == (0, [])
    assert int(re.search(r"reached version (\d+)", said)[1]) > 0
    assert re.search(r"times trending's and [\d.]+ times random's", said)
