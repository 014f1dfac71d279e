"""Talking to a deployment on the real broker."""

import json
import os
import subprocess
import sys
import time
import uuid

from tidefeed.core.admin import Admin
from tidefeed.core.client import follow_recommendations
from tidefeed.core.kafka import Follower, Sender
from tidefeed.core.status import Monitor
from tidefeed.features.state import PROFILE_PREFIX, decode_value

TIDEFEED = [sys.executable, "-m", "tidefeed"]


def tidefeed(*arguments, check=True, **options):
    done = subprocess.run(
        [*TIDEFEED, *map(str, arguments)], capture_output=True, text=True, check=False, **options
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def printed(deployment, *arguments):
    """What a command says of this deployment, as JSON."""
    environment = os.environ | deployment.settings.as_environment()
    return json.loads(tidefeed(*arguments, "--json", env=environment).stdout)


def eventually(probe, timeout=90, meanwhile=lambda: None):
    """The first true value of `probe`. The limit is generous: it ends a hang, and measures nothing."""
    deadline = time.monotonic() + timeout
    while not (value := probe()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        meanwhile()
        time.sleep(0.1)
    return value


def read_topic(kafka, topic):
    reader = Follower(kafka).follow(topic)
    records = [record for batch in reader.to_end() for record in batch]
    reader.close()
    return records


def read_profiles(kafka):
    latest = {
        record.key.decode().removeprefix(PROFILE_PREFIX): record.value
        for record in read_topic(kafka, "profiles")
    }
    return {user: decode_value(raw) for user, raw in latest.items() if raw}


class App:
    """An application that speaks JSON to the public topics."""

    def __init__(self, kafka, meanwhile=lambda: None):
        self.kafka, self._meanwhile = kafka, meanwhile
        self.sender, self.monitor = Sender(kafka), Monitor(kafka)
        self._reader = follow_recommendations(kafka, Admin(kafka))
        self.answers = {}

    def send(self, topic, raw=None, **event):
        self.sender.send(topic, json.dumps(event).encode() if raw is None else raw)

    def collect(self, timeout=0.0):
        for record in self._reader.poll(5000, timeout):
            answer = json.loads(record.value)
            self.answers.setdefault(answer["request_id"], answer)
        return self.answers

    def ask(self, **request):
        request = {"request_id": uuid.uuid4().hex, "deadline_ms": 60_000} | request
        self.send("requests", **request)
        return self.until(lambda: self.collect(0.1).get(str(request["request_id"])))

    def ids(self, **request):
        return [item["item_id"] for item in self.ask(**request)["items"]]

    def until(self, probe, timeout=90):
        def polled():
            self.monitor.poll()
            return probe()

        return eventually(polled, timeout, self._meanwhile)

    def settle(self, seconds=0.0, timeout=90):
        """Wait until all that was sent has been applied, and windows have closed `seconds` past it."""
        self.sender.flush()
        sent = time.time()
        self.until(lambda: self.monitor.clock > sent + seconds, timeout)

    def close(self):
        self.sender.flush()
        self._reader.close()
        self.monitor.close()
