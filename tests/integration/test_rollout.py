"""Versions, rollback and arms, through real Kafka, Faust and ONNX Runtime."""

import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.live import TIDEFEED, printed
from tidefeed.core.experiments import report
from tidefeed.core.versions import LATEST_KEPT
from tidefeed.serving.store import ModelStore

WINDOW_S = 2
EXAMPLE = Path(__file__).parents[2] / "examples" / "plain_kafka.py"


@pytest.fixture(scope="module")
def live(deploy):
    with ExitStack() as stack:
        learning = {"click_window_s": WINDOW_S, "publish_every_s": 0.5}
        surfaces = {"trial": {"model": "trending", "arms": {"b": {"model": "random"}}}}
        yield deploy(stack, {"prefix": "tidefeed."}, learning=learning, surfaces=surfaces)


@pytest.fixture
def app(live):
    return live[1]


def teach(app):
    """One reader at a desk, who clicks chess. Returns their answer."""
    answer = app.ask(candidates=["chess", "football"], context={"device": "desk"})
    app.send("impressions", request_id=answer["request_id"], items=["chess", "football"])
    app.send("clicks", request_id=answer["request_id"], item_id="chess")
    return answer


def test_the_plain_example_teaches_the_model_and_no_request_fails_while_versions_swap(app):
    def lead():
        """How far the last answer scores a desk's favourite above a phone's."""
        scores = {item["item_id"]: item["score"] for item in answers[-1]["items"]}
        return scores["chess"] - scores["football"]

    def traffic():
        answers.append(teach(app))
        return answers[-1]["version"]

    done = subprocess.run(
        [sys.executable, EXAMPLE, app.kafka.bootstrap], capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout + done.stderr
    answers = []
    app.until(lambda: traffic() and lead() > 0.3)  # the example ends as soon as the order is right
    first = answers[-1]["version"]
    app.until(lambda: traffic() >= first + 3 or lead() <= 0)
    assert lead() > 0
    assert not any("fallback" in answer or "error" in answer for answer in answers)
    assert [answer["version"] for answer in answers] == sorted(answer["version"] for answer in answers)


def test_a_rollback_under_load_fails_no_request_and_holds_until_resumed(live, app):
    def traffic():
        answers.append(teach(app))
        return answers[-1]["version"]

    def models(*arguments):
        command = [*TIDEFEED, "models", *arguments, "--bootstrap", app.kafka.bootstrap]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            app.until(lambda: traffic() is not None and process.poll() is not None)
            return process.returncode, process.stdout.read()

    answers = []
    app.until(lambda: traffic() >= 3)
    assert models("rollback")[0] == 0
    pinned, since = traffic(), len(answers)
    assert pinned < max(answer["version"] for answer in answers)
    app.until(lambda: traffic() and app.monitor.models()["default"].trained > pinned + 2 * LATEST_KEPT)
    assert {answer["version"] for answer in answers[since:]} == {pinned}
    (listed,) = [each for each in printed(live[0], "models") if each["pinned"]]
    assert (listed["version"], listed["serving"], "agrees with torch" in listed["checks"]) == (
        pinned,
        True,
        True,
    )
    assert f"bundles/default/{pinned:010d}" in ModelStore(live[0].settings.store_url).newest_first(
        "bundles/default"
    )
    assert "has no version 9999" in models("pin", "9999")[1]
    assert models("resume")[0] == 0
    assert traffic() > pinned + LATEST_KEPT
    assert not any("fallback" in answer or "error" in answer for answer in answers)


def test_a_user_keeps_their_arm_and_the_arms_are_reported(app):
    first, again = (
        [app.ask(user_id=f"t{n}", surface="trial", candidates=["a"]) for n in range(12)] for _ in "12"
    )
    assert [answer["arm"] for answer in first] == [answer["arm"] for answer in again]
    assert {(answer["arm"], answer["model"]) for answer in first} == {("main", "trending"), ("b", "random")}
    for answer in first + again:
        app.send("impressions", request_id=answer["request_id"], user_id=answer["user_id"], items=["a"])
    app.settle(WINDOW_S)
    users = {
        arm.arm: (arm.users, arm.shown) for arm in report(app.monitor.progress) if arm.surface == "trial"
    }
    assert users == {
        arm: (count, 2 * count) for arm, count in Counter(answer["arm"] for answer in first).items()
    }


# It stops three roles of the shared deployment, so it must stay last.
def test_serving_outlives_learning_and_status_says_what_is_down(live, app):
    app.until(lambda: teach(app)["version"])
    live[0].supervisor.stop("trainer", "streams", "intake")
    answer = app.ask(user_id="ann", candidates=["a", "b"])
    assert (answer["version"] > 0, "fallback" in answer) == (True, False)
    status = printed(live[0], "status")
    assert status["workers"] == {"intake": 0, "streams": 0, "scorer": 1, "trainer": 0}
    assert any("no trainer is at work" in note for note in status["notes"])
