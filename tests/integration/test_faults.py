"""Faults under steady traffic must leave the same state as a calm run with one worker of each role."""

import random
import signal
from contextlib import ExitStack, closing, suppress
from itertools import count

import pytest

from tests.support.live import App, read_topic
from tests.support.script import Player, expected_totals, labels, outcome, pause
from tidefeed.cli.broker import free_port, new_cluster_id, prepare_broker
from tidefeed.cli.deployment import Deployment
from tidefeed.cli.supervisor import Supervisor
from tidefeed.core.admin import Admin
from tidefeed.core.kafka import SESSION_TIMEOUT_S
from tidefeed.core.records import decode_lesson
from tidefeed.core.settings import Settings
from tidefeed.export.checkpoints import load_checkpoint
from tidefeed.serving.store import ModelStore

WINDOW_S = 3
LEARNING = {"click_window_s": WINDOW_S, "publish_every_s": 2, "checkpoint_every_s": 3, "replay_ratio": 1}


class Faults:
    def __init__(self, deployment, rng):
        self._deployment, self._supervisor, self._rng = deployment, deployment.supervisor, rng
        self._numbers = count(2)

    def _of(self, role):
        return [child for name, child in self._supervisor.children.items() if name.startswith(role)]

    def _kill(self, role):
        child = self._rng.choice(self._of(role))
        child.failures = 0  # the back-off is for a role that fails by itself
        child.process.kill()
        child.process.wait()

    def _freeze(self, children, seconds):
        for child in children:
            child.process.send_signal(signal.SIGSTOP)
        pause(seconds, self._supervisor.tend)
        for child in children:
            child.process.send_signal(signal.SIGCONT)

    def _damage_newest(self, folder):
        files = sorted(
            path for path in (self._deployment.settings.data / "models" / folder).glob("*") if not path.suffix
        )
        if len(files) > 1:
            with suppress(FileNotFoundError), files[-1].open("r+b") as file:
                file.seek(1000)
                file.write(self._rng.randbytes(64))

    def add_worker(self, role):
        self._deployment.start_worker(role, f"{role}{next(self._numbers)}")

    def fault_kill_intake(self):
        self._kill("intake")

    def fault_kill_streams(self):
        self._kill("streams")

    def fault_damage_a_model_and_kill_a_scorer(self):
        self._damage_newest("bundles/default")
        self._kill("scorer")

    def fault_damage_a_checkpoint_and_kill_the_trainer(self):
        self._kill("trainer")
        self._damage_newest("checkpoints")

    def fault_freeze_streams_past_its_group_timeout(self):
        self._freeze([self._rng.choice(self._of("streams"))], SESSION_TIMEOUT_S + 5)

    def fault_stop_intake_past_the_click_window(self):
        self._freeze(self._of("intake"), 2 * WINDOW_S + 1)

    def fault_replace_workers(self):
        for role in ("intake", "streams", "scorer"):
            leaving = self._rng.choice(self._of(role)).name
            self.add_worker(role)
            pause(1.5, self._supervisor.tend)
            self._supervisor.stop(leaving)

    def fault_kill_the_broker(self):
        self._kill("broker")


def start(stack, data, port, **kafka):
    deployment = stack.enter_context(Deployment(Settings(data=data, kafka=kafka, learning=LEARNING), port))
    return deployment, stack.enter_context(
        closing(App(deployment.settings.kafka, deployment.supervisor.tend))
    )


def check_against_a_calm_run(deployment, app, tmp_path, seed, length):
    found = outcome(app, WINDOW_S)
    assert found["totals"] == expected_totals(seed, length)
    assert found["answered"] == found["transitions"].keys() == {f"r{n}" for n in range(length)}

    deployment.wait_until_ready()
    app.until(lambda: not app.monitor.lag("trainer"), 300)
    app.until(lambda: 0 < (versions := app.monitor.models()["default"]).trained == versions.serving)
    deployment.supervisor.stop(*(name for name in deployment.supervisor.children if name != "broker"))
    training = load_checkpoint(ModelStore(deployment.settings.store_url)).surfaces["default"].training
    assert training.tallies.lists == length
    held = [transition for ring in training.rings for transition in ring.transitions]
    last = {
        t.request_id: t.revision
        for t in (decode_lesson(r.value) for r in read_topic(app.kafka, "transitions"))
    }
    assert all(
        (t.revision, labels(t)) == (last[t.request_id], found["transitions"][t.request_id]) for t in held
    )

    with ExitStack() as stack:
        calm, calm_app = start(stack, tmp_path / "calm", None, bootstrap=app.kafka.bootstrap, prefix="calm.")
        calm.supervisor.stop("trainer")
        Player(calm_app.kafka, seed, length).finish()
        for name, expected in outcome(calm_app, WINDOW_S).items():
            assert found[name] == expected, name


def test_no_event_is_lost_or_counted_twice_and_no_request_goes_unanswered(request, tmp_path, stack):
    seed = request.config.getoption("fault_seed")
    rng, kinds = random.Random(seed), [name for name in dir(Faults) if name.startswith("fault_")]
    wanted = request.config.getoption("faults") or len(kinds)
    schedule = [kind for _ in range(wanted) for kind in rng.sample(kinds, len(kinds))][:wanted]

    deployment, app = start(stack, tmp_path / "data", free_port())
    faults = Faults(deployment, rng)
    for role in ("intake", "streams", "scorer"):
        faults.add_worker(role)
    player = Player(app.kafka, seed)
    stack.callback(player.finish)
    app.until(lambda: len(list((tmp_path / "data/models/checkpoints").glob("*"))) > 2)
    for number, kind in enumerate(schedule, 1):
        print(
            f"{number}. after {player.sent} lists: {kind.removeprefix('fault_').replace('_', ' ')}",
            flush=True,
        )
        getattr(faults, kind)()
        app.settle(timeout=240)  # windows close again, though a worker may still be on its way back
        pause(rng.uniform(0, 1.5), deployment.supervisor.tend)
    length = player.finish()
    check_against_a_calm_run(deployment, app, tmp_path, seed, length)
    print(f"{wanted} faults, {length} lists: {expected_totals(seed, length)}")


def test_three_brokers_lose_nothing_with_one_of_them(request, tmp_path, stack):
    if not request.config.getoption("long"):
        pytest.skip("takes minutes; pass --long")
    ports, cluster = {node: (free_port(), free_port()) for node in (1, 2, 3)}, new_cluster_id()
    brokers = stack.enter_context(closing(Supervisor(tmp_path / "brokers")))
    for node, (port, controller) in ports.items():
        overrides = {
            "node.id": str(node),
            "listeners": f"CLIENT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
            "controller.quorum.voters": ",".join(f"{n}@127.0.0.1:{c}" for n, (_, c) in ports.items()),
            "offsets.topic.replication.factor": "3",
            "transaction.state.log.replication.factor": "3",
            "transaction.state.log.min.isr": "2",
        }
        brokers.start(
            f"b{node}", prepare_broker(tmp_path / f"b{node}", port, overrides, ("--cluster-id", cluster))
        )
    bootstrap = ",".join(f"127.0.0.1:{port}" for port, _ in ports.values())
    admin = Admin(Settings(kafka={"bootstrap": bootstrap}).kafka)
    while len(admin.cluster(120).brokers) < 3:
        pause(1, brokers.tend)
    Admin(Settings(kafka={"bootstrap": bootstrap, "prefix": "calm."}).kafka).ensure_topics()

    deployment, app = start(stack, tmp_path / "data", None, bootstrap=bootstrap)
    player = Player(app.kafka, 3)
    stack.callback(player.finish)
    pause(15, deployment.supervisor.tend)
    brokers.children["b1"].process.kill()
    pause(25, deployment.supervisor.tend)
    check_against_a_calm_run(deployment, app, tmp_path, 3, player.finish())
