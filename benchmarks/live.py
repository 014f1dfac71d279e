"""A real broker and chosen roles, for the benchmarks that go through Kafka."""

import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import psutil

from tidefeed.cli.broker import free_port
from tidefeed.cli.deployment import Deployment
from tidefeed.core.events import TOPIC_OF
from tidefeed.core.kafka import Sender
from tidefeed.core.settings import Settings
from tidefeed.core.status import Monitor


class Live:
    def __init__(self, deployment, monitor):
        self.deployment, self.monitor = deployment, monitor
        self.supervisor, self.kafka = deployment.supervisor, deployment.settings.kafka
        self.sender = Sender(self.kafka, {"linger.ms": 5})

    def publish(self, events):
        for event in events:
            self.sender.send(TOPIC_OF[type(event)], msgspec.json.encode(event))
        self.sender.flush()

    def until(self, done, timeout=600):
        deadline = time.monotonic() + timeout
        while not done():
            assert time.monotonic() < deadline, self.monitor.status().notes
            time.sleep(0.1)
            self.monitor.poll()

    def settle(self, seconds=0.0, timeout=600):
        sent = time.time()
        self.until(lambda: self.monitor.clock > sent + seconds, timeout)

    def process(self, name):
        return psutil.Process(self.supervisor.children[name].process.pid)

    def cpu(self, name):
        return sum(self.process(name).cpu_times()[:2])


@contextmanager
def live(**settings):
    with (
        tempfile.TemporaryDirectory(prefix="tidefeed-bench-") as data,
        Deployment(Settings(data=Path(data), **settings), free_port()) as deployment,
        closing(Monitor(deployment.settings.kafka)) as monitor,
    ):
        yield Live(deployment, monitor)
