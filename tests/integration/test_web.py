"""The web role, the clients and the manual's examples, on one real deployment."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from tests.support.live import App, eventually, read_topic
from tidefeed.cli.broker import free_port
from tidefeed.cli.deployment import Deployment
from tidefeed.cli.main import app as cli
from tidefeed.core import backwards, replies
from tidefeed.core.admin import Admin
from tidefeed.core.client import AsyncClient, Client
from tidefeed.core.errors import InvalidEventError
from tidefeed.core.events import Item
from tidefeed.core.settings import Settings
from tidefeed.core.topics import TOPICS, Topic

ROOT = Path(__file__).parents[2]
HOSTILE = '<img src=x onerror="window.hacked=1">\x1b[2J\u202e'
NEWS = [f"n{n}" for n in range(12)]
SURFACES = {
    "default": {"model": "trending", "arms": {"chance": {"model": "random"}}},
    "shop": {"model": "trending", "grid": [2, 3]},
    "video": {"model": "trending", "ads": "best_paying", "ad_load": 1},
    "news": {"model": "drn"},
}


def post(http, path, body, status=200):
    response = http.post(f"/v1/{path}", json=body)
    assert response.status_code == status, response.text
    return response.json()


def ask(http, **request):
    return post(http, "recommend", {"deadline_ms": 60_000} | request)


def ids(answer):
    return [item["item_id"] for item in answer["items"]]


def read(http, user, surface, **request):
    """Ask for a list, show it, and click its second item."""
    answer = ask(http, user_id=user, surface=surface, candidates=NEWS, **request)
    own = {"request_id": answer["request_id"], "user_id": user}
    clicked = {"type": "click", "item_id": ids(answer)[1]}
    post(http, "events", [own | {"type": "impression", "items": ids(answer)}, own | clicked])
    return answer


def stock(http):
    news = [{"item_id": each, "title": f"Story {each} {HOSTILE}", "category": "news"} for each in NEWS]
    barred = [{"item_id": "old", "expires_at": 5}, {"item_id": "ad", "ad": {"value": 2}}]
    post(http, "events", [{"type": "item"} | each for each in [*news, *barred]])
    post(http, "events", {"type": "item", "item_id": "hid", "hidden": True})
    eventually(lambda: not ids(ask(http, candidates=["hid", "old", "ad"])))
    eventually(lambda: len(ids(ask(http, k=99))) == len(NEWS))


@pytest.fixture(scope="module")
def live(deploy):
    with ExitStack() as stack:
        learning = {"click_window_s": 1, "publish_every_s": 1}
        deployment, app = deploy(stack, surfaces=SURFACES, learning=learning, log_format="json")
        http = stack.enter_context(httpx.Client(base_url=deployment.web_url, timeout=90, trust_env=False))
        stock(http)
        for n in range(70):  # enough for an interval in each arm
            read(http, f"reader{n}", "default", k=3)
        for n in range(40):
            read(http, f"reader{n}", "news", k=3)
        app.send("clicks", HOSTILE.encode())
        app.settle(1)
        yield deployment, app, http


@contextmanager
def frozen(deployment, name):
    process = deployment.supervisor.children[name].process
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def command(deployment, *arguments):
    done = CliRunner().invoke(
        cli, arguments, env=deployment.settings.as_environment(), catch_exceptions=False
    )
    return done.stdout


def test_an_answer_comes_through_the_gateways_own_topic(live):
    _, app, http = live
    answer = ask(http, user_id=7, candidates=["n1", "hid", "n2"], exclude=["n2"], reply_to="ignored")
    assert (answer["user_id"], ids(answer), "fallback" in answer) == ("7", ["n1"], False)
    assert answer["request_id"] not in app.collect(0.2)


def test_acknowledged_events_are_in_kafka_and_refused_ones_are_not(live):
    _, app, http = live
    batch = [{"type": "return", "user_id": "acked"}, {"type": "return", "ts": 5}]
    assert post(http, "events", batch, 422)["accepted"] == 1
    values = [json.loads(record.value) for record in read_topic(app.kafka, "returns")]
    assert [event in values for event in batch] == [True, False]


def test_with_the_scorer_frozen_the_gateway_answers_at_the_deadline(live):
    deployment, _, http = live
    with frozen(deployment, "scorer"):
        given = ask(http, candidates=["hid", "old", "ad", "n0", "n1"], exclude=["n0"], deadline_ms=20)
        found = ask(http, k=99, exclude=["n0"], deadline_ms=20)
    assert (given["fallback"], ids(given)) == ("late", ["n1"])
    assert (found["fallback"], set(ids(found))) == ("late", set(NEWS[1:]))


def test_the_async_client_sends_every_field_and_deletes_its_topic(live):
    _, app, _ = live
    admin = Admin(app.kafka)
    before = admin.topics()

    async def use():
        async with AsyncClient(app.kafka) as client:
            assert len(admin.topics()) == len(before) + 1
            wishes = {"pinned": {"n9": 1}, "exclude": ["n0"], "categories": ["news"], "k": 3, "timeout": 60}
            answers = await asyncio.gather(*(client.recommend(f"a{n}", **wishes) for n in range(20)))
            await client.clicked(answers[0], "n9", "purchase", value=3, dwell_ms=900)
            with pytest.raises(InvalidEventError, match="not in the settings"):
                await client.recommend(surface="nowhere", timeout=60)
            return answers

    answers = asyncio.run(use())
    assert [(each.user_id, each.items[1].item_id) for each in answers] == [(f"a{n}", "n9") for n in range(20)]
    clicks = [json.loads(r.value) for r in read_topic(app.kafka, "clicks") if b"purchase" in r.value]
    assert [(each["value"], each["dwell_ms"]) for each in clicks] == [(3, 900)]
    eventually(lambda: admin.topics() == before)


def test_a_client_leaves_a_topic_that_it_was_given(live):
    kafka = live[1].kafka
    Admin(kafka).create_topics({"replies.ours": Topic(1)})
    with Client(kafka, reply_to="ours") as client:
        client.publish(Item("n0", title="Story n0", category="news"))
        assert client.recommend(candidates=["n1"], timeout=60).items[0].item_id == "n1"
    assert "replies.ours" in Admin(kafka).topics()


def test_only_a_silent_reply_topic_is_swept(live):
    _, app, _ = live
    admin, silent, alive = Admin(app.kafka), f"replies.own-5-{'a' * 12}", f"replies.own-5-{'b' * 12}"
    admin.create_topics(dict.fromkeys([silent, alive, "replies.theirs"], Topic(1, single=True)))
    app.send(alive, b"")
    app.sender.flush()
    replies.sweep_replies(admin, time.time())
    eventually(lambda: silent not in admin.topics())
    assert {alive, "replies.theirs"} <= admin.topics().keys()


def test_a_client_whose_topic_was_deleted_makes_another(live, monkeypatch):
    kafka = live[1].kafka
    monkeypatch.setattr(replies, "_SIGN_S", 0.2)
    with Client(kafka) as client:
        first = client._replies.name
        client.recommend(candidates=["n1"], timeout=60)
        Admin(kafka).delete_topics([f"replies.{first}"])
        eventually(lambda: client._replies.name != first)
        assert client.recommend(candidates=["n1"], timeout=60).items


@pytest.mark.parametrize("needs", ["Client", "curl", "kcat"])
def test_the_manuals_examples_run(live, needs, capsys):
    deployment, app, _ = live
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / "integrating.md").read_text(), re.DOTALL)
    chosen = [block for block in blocks if needs in block[1]]
    assert chosen
    for language, code in chosen:
        if language == "python":
            exec(code.replace('"localhost:9092"', "kafka"), {"kafka": app.kafka})
            assert "RankedItem(item_id=" in capsys.readouterr().out
            continue
        if not shutil.which(needs):
            pytest.skip(f"{needs} is not installed")
        code = code.replace("localhost:9092", app.kafka.bootstrap).replace("tidefeed.", app.kafka.prefix)
        code = code.replace("http://localhost:8080", deployment.web_url)
        direct = os.environ | {"no_proxy": "127.0.0.1"}
        said = subprocess.run(["sh", "-ec", code], capture_output=True, text=True, timeout=60, env=direct)
        assert (said.returncode, '"propensity"' in said.stdout, '"error"' in said.stdout) == (0, True, False)


def test_every_role_has_metrics_and_the_alerts_and_the_manual_name_real_ones(live):
    http = live[2]

    def scrape():
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return any(sample.name == "tidefeed_versions_total" for sample in samples) and samples

    samples = eventually(scrape)
    roles = {s.labels["role"] for s in samples if s.name == "tidefeed_process_cpu_seconds_total"}
    assert roles == {"intake", "streams", "scorer", "trainer", "web"}
    assert sum(s.value for s in samples if s.name == "tidefeed_answers_total") >= 80
    groups = yaml.safe_load((ROOT / "examples" / "alerts.yml").read_text())["groups"]
    alerted = re.findall(r"tidefeed_\w+", " ".join(rule["expr"] for g in groups for rule in g["rules"]))
    manual = (ROOT / "docs" / "monitoring.md").read_text().partition("## Metrics")[2]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", manual, re.MULTILINE)))
    names = {name for s in samples for name in (s.name, s.name.removesuffix("_bucket"))}
    assert {*alerted, *(f"tidefeed_{name}" for name in listed)} <= names


def test_status_has_each_arm(live):
    arms = json.loads(command(live[0], "status", "--json"))["arms"]
    assert sum(arm["users"] for arm in arms if arm["surface"] == "default") >= 70
    assert re.search(r"default@chance +\d+ +3\d\.\d\d% ± ", command(live[0], "status"))


def test_tail_shows_every_topic_without_a_control_character(live):
    deployment, app, _ = live
    said = {topic: command(deployment, "tail", topic, "-n", "2") for topic in TOPICS}
    assert all(line.isprintable() for text in said.values() for line in text.split("\n"))
    assert '"marks"' in said["timeline"]
    assert '"visits"' in said["profiles"]
    assert not any("\\u0001" in text for text in said.values())  # the header of a record left undecoded
    assert "\\u001b[2J\\u202e" in command(deployment, "tail", app.kafka.prefix + "dead-letters")


def test_reading_backwards_gives_each_record_once_even_when_a_span_does_not_fit(live, monkeypatch):
    deployment, app, _ = live
    admin = Admin(app.kafka)
    admin.create_topics({"numbers": Topic(1, single=True)})
    values = [b"%d" % n + b" " * (2000 if n < 300 else 0) for n in range(400)]
    for value in values:
        app.send("numbers", value)
    app.sender.flush()
    assert [line.split()[-1] for line in command(deployment, "tail", "numbers", "-n2").splitlines()] == [
        "398",
        "399",
    ]
    monkeypatch.setattr(backwards, "_SPAN_BYTES", 100_000)
    assert [record.value for record in backwards.backwards(app.kafka, admin, ("numbers", 0))] == values[::-1]


def test_a_forgotten_users_lists_are_not_shown_though_the_timeline_has_them(live):
    _, app, http = live

    def found():
        return http.post("/dashboard/user", json={"user_id": "reader3"}).json()

    assert [each["surface"] for each in found()["lists"]] == ["news", "default"]
    for forget in (True, False):
        post(http, "events", {"type": "user", "user_id": "reader3", "forget": forget})
        app.settle()
        assert (found()["forgotten"], found()["lists"]) == (forget, [])


def test_the_dashboard_draws_the_deployment_and_keeps_users_text_as_text(live, tmp_path):
    deployment, app, http = live
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    post(http, "events", {"type": "user", "user_id": HOSTILE, "features": {"city": HOSTILE}})
    page_of_six = read(http, HOSTILE, "shop")
    read(http, HOSTILE, "video", k=3, pinned=[{"item_id": "n5", "position": 0}], context={"from": HOSTILE})
    app.settle()
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as browser,
    ):
        page, problems, fetched = browser.new_page(viewport={"width": 1400, "height": 900}), [], []
        expect.set_options(timeout=60_000)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(deployment.web_url, timeout=60_000)
        for chart in ("traffic", "latency", "lag", "click_rate", "return_rate", "activeness"):
            expect(page.locator(f"#{chart} .trace").first).to_be_attached()
        expect(page.locator("#click_rate .legend")).to_contain_text("default@chance")
        expect(page.locator("#versions")).to_contain_text("drn")
        expect(page.locator("#letters")).to_contain_text("<img src=x")
        page.fill("#user", HOSTILE)
        page.click("#lookup button")
        cells, rows = page.locator("#person .cell"), page.locator("#person tbody tr")
        expect(cells).to_contain_text([f"Story {each}" for each in ids(page_of_six)])
        assert len({cell.bounding_box()["y"] for cell in cells.all()}) == 2
        expect(cells.nth(1).locator(".reaction")).to_have_text("click")
        expect(rows.first).to_contain_text("pinned")
        expect(rows.filter(has=page.locator(".tag.ad"))).to_contain_text("a click pays 2")
        expect(page.locator("#person")).to_contain_text("city: <img src=x")
        page.screenshot(path=tmp_path / "dashboard.png", full_page=True)
        assert (page.locator("img").count(), page.evaluate("window.hacked"), problems) == (0, None, [])
        assert all(url.startswith(deployment.web_url) for url in fetched)


def test_a_web_worker_that_is_stopped_deletes_its_topic_and_has_logged_only_json(live):
    deployment, app, _ = live
    admin, web = Admin(app.kafka), deployment.supervisor.children["web"]
    before = admin.topics()
    deployment.supervisor.stop("web")
    assert web.process.returncode == 0, web.last_words()
    eventually(lambda: len(admin.topics()) < len(before))
    assert {json.loads(line)["role"] for line in web.log_path.read_text().splitlines()} <= {"web"}


def test_the_gateway_outlives_the_broker(request, tmp_path):
    if not request.config.getoption("long"):
        pytest.skip("kills a broker of its own; pass --long")
    settings = Settings(data=tmp_path, surfaces={"default": {"model": "trending"}})
    with (
        Deployment(settings, free_port()) as deployment,
        httpx.Client(base_url=deployment.web_url, timeout=90, trust_env=False) as http,
    ):
        stock(http)
        event = {"type": "return", "user_id": "ann", "ts": time.time()}
        with frozen(deployment, "broker"):  # the connections stay open, so only time tells
            assert ask(http, candidates=["hid", "n1"], deadline_ms=50)["fallback"] == "late"
            post(http, "events", event, 503)
        deployment.supervisor.children["broker"].process.kill()
        eventually(lambda: not http.get("/readyz").json()["kafka"])
        answer = ask(http, k=99)
        assert (answer["fallback"], set(ids(answer))) == ("unavailable", set(NEWS))
        post(http, "events", event, 503)
        assert "tidefeed_kafka_up 0" in http.get("/metrics").text
        eventually(lambda: "fallback" not in ask(http, deadline_ms=1000), 120, deployment.supervisor.tend)
        post(http, "events", event)
        with closing(App(deployment.settings.kafka, deployment.supervisor.tend)) as app:
            app.until(lambda: app.monitor.totals.returns == 1)
        eventually(lambda: "tidefeed_returns_total 1" in http.get("/metrics").text)
        assert deployment.supervisor.children["web"].failures == 0
