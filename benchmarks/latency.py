"""Request to answer through the real broker at a fixed rate, beside a bare confluent-kafka echo loop.

Latency counts from when a request was due, not from when it was sent, so a stall cannot hide.
"""

import gc
import json
import sys
import threading
import time
from contextlib import closing

import numpy as np

from benchmarks.live import live
from benchmarks.traffic import Traffic, to_bytes
from tidefeed.core.admin import Admin
from tidefeed.core.client import follow_recommendations
from tidefeed.core.kafka import Sender

RATE, SECONDS, ROUNDS = 500, 10, 3
WINDOW_S = 5


class Load:
    """An application that sends on a fixed schedule, to tidefeed or to the echo loop."""

    def __init__(self, kafka, traffic, feedback_to=None):
        self._traffic = traffic
        self._sender, self._feedback = Sender(kafka), Sender(feedback_to or kafka, {"linger.ms": 20})
        self._reader = follow_recommendations(kafka, Admin(kafka))

    def run(self, *phases, feedback=False, **fields):
        """A phase is seconds and a rate. Returns each request's latency in milliseconds, and its answer."""
        gaps = np.concatenate([np.full(seconds * rate, 1 / rate) for seconds, rate in phases])
        ids, raw, received = [], [], []
        for request in (self._traffic.request(**fields) for _ in gaps):
            ids.append(request["request_id"])
            raw.append(to_bytes(request))
        reading = threading.Thread(target=self._read, args=(len(raw), received, feedback))
        gc.collect()
        gc.disable()
        reading.start()
        due = time.perf_counter() + 0.1 + gaps.cumsum()
        for moment, request in zip(due.tolist(), raw, strict=True):
            if (wait := moment - time.perf_counter()) > 0:
                time.sleep(wait)
            self._sender.send("requests", request)
        reading.join()
        gc.enable()
        answers = {}
        for at, value in received:
            answer = json.loads(value)
            answers.setdefault(answer["request_id"], (at, answer | {"items": None, "candidates": None}))
        times, answers = zip(*(answers[request_id] for request_id in ids), strict=True)
        return (np.array(times) - due) * 1000, answers

    def _read(self, count, received, feedback):
        heard = time.perf_counter()
        # A request may be answered twice, so it also reads on until there is silence.
        while time.perf_counter() - heard < (30 if len(received) < count else 0.3):
            if records := self._reader.poll(timeout=0.1):
                heard = time.perf_counter()
                received += [(heard, record.value) for record in records]
            for record in records if feedback else ():
                for topic, event in self._traffic.feedback(json.loads(record.value)):
                    self._feedback.send(topic, to_bytes(event))

    def close(self):
        self._feedback.flush()
        self._reader.close()


def prepare(system, traffic):
    """Load the catalogue and the users' histories, and wait for a trained model to serve."""
    system.publish([*traffic.catalogue(), *traffic.user_records()])
    system.settle()
    system.publish(traffic.histories())
    system.settle(WINDOW_S)
    wait_for_trainer(system)
    system.until(lambda: system.monitor.models()["default"].serving)


def wait_for_trainer(system):
    monitor = system.monitor
    system.until(lambda: not monitor.lag("trainer"))
    read = time.time()
    system.until(lambda: monitor.heard_from("trainer") > read and not monitor.backlog)


def percentiles(rounds):
    """The median round's p50, and the median round's p99."""
    return np.median([np.percentile(each, [50, 99]) for each in rounds], axis=0)


def start_echo(system):
    """Returns the settings that reach it."""
    kafka = system.kafka.model_copy(update={"prefix": "echo."})
    Admin(kafka).ensure_topics()
    system.supervisor.start("echo", [sys.executable, "-m", "benchmarks.echo", kafka.bootstrap])
    return kafka


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S}) as system:
        echo_kafka = start_echo(system)
        prepare(system, traffic)
        with (
            closing(Load(echo_kafka, traffic, system.kafka)) as echo,
            closing(Load(system.kafka, traffic)) as ours,
        ):
            for load in (echo, ours):  # the broker's JIT compiler needs traffic first
                load.run((2 * SECONDS, RATE))
            for feedback in (False, True):
                rounds = []
                if feedback:
                    ours.run((2 * WINDOW_S, RATE), feedback=True)
                for _ in range(ROUNDS):
                    bare = echo.run((SECONDS, RATE), feedback=feedback)[0]
                    latencies, answers = ours.run((SECONDS, RATE), feedback=feedback)
                    rounds.append((latencies, bare))
                    assert not any("fallback" in answer for answer in answers)
                    assert (answers[-1]["version"] > answers[0]["version"]) == feedback
                (p50, p99), (bare50, bare99) = map(percentiles, zip(*rounds, strict=True))
                if feedback:
                    report.excess(
                        "p50, with feedback and training", p50, "echo, under that load", bare50, "ms"
                    )
                    report.ratio(
                        "p99, with feedback and training", p99, "echo, under that load", bare99, "ms", 2
                    )
                else:
                    report.excess(f"p50 at {RATE} requests/s", p50, "bare echo loop", bare50, "ms", 1)
                    report.excess(f"p99 at {RATE} requests/s", p99, "bare echo loop", bare99, "ms", 3)
