"""What the HTTP gateway adds: the same requests at the same rate, over HTTP and straight through Kafka.

Each side has one request in flight, and the two take turns, so both meet the same machine.
"""

import socket
import time
from contextlib import closing

import httptools
import numpy as np

from benchmarks.latency import WINDOW_S, percentiles, prepare
from benchmarks.live import live
from benchmarks.traffic import Traffic, to_bytes
from tidefeed.core.admin import Admin
from tidefeed.core.client import follow_recommendations
from tidefeed.core.kafka import Sender

RATE, WARM_UP, REQUESTS, ROUNDS = 100, 2000, 1000, 3


class OverKafka:
    def __init__(self, kafka):
        self._sender, self._reader = Sender(kafka), follow_recommendations(kafka, Admin(kafka))

    def ask(self, raw):
        self._sender.send("requests", raw)
        deadline = time.monotonic() + 30
        while not (records := self._reader.poll(timeout=1)):  # reaching a partition's end also ends a poll
            assert time.monotonic() < deadline, "no answer"
        return records[0].value

    def close(self):
        self._reader.close()


class OverHttp:
    """A bare keep-alive connection, as lean as the Kafka side, so that no client library is measured."""

    def __init__(self, web):
        self._socket = socket.create_connection((web.host, web.port), 30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = httptools.HttpResponseParser(self)

    def ask(self, raw):
        self._body, self._whole = b"", False
        head = b"POST /v1/recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        self._socket.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(raw), raw))
        while not self._whole:
            received = self._socket.recv(65536)
            assert received, "the gateway closed the connection"
            self._parser.feed_data(received)
        return self._body

    def on_body(self, body):
        self._body += body

    def on_message_complete(self):
        self._whole = True

    def close(self):
        self._socket.close()


def measure(ways, traffic, count, pause):
    """Each way's latencies, in milliseconds."""
    latencies = np.zeros((len(ways), count))
    for turn in range(count):
        for index, way in enumerate(ways):
            raw = to_bytes(traffic.request())
            time.sleep(pause)
            began = time.perf_counter()
            answer = way.ask(raw)
            latencies[index, turn] = 1000 * (time.perf_counter() - began)
            assert b'"items":[{' in answer, answer
            assert b'"fallback"' not in answer, answer
    return latencies


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S}) as system:
        prepare(system, traffic)
        web = system.deployment.settings.web
        with closing(OverKafka(system.kafka)) as kafka, closing(OverHttp(web)) as http:
            measure((kafka, http), traffic, WARM_UP, 0)  # the broker's JIT compiler needs traffic first
            rounds = [measure((kafka, http), traffic, REQUESTS, 1 / RATE) for _ in range(ROUNDS)]
    direct, through = (percentiles(way) for way in zip(*rounds, strict=True))
    for which, ours, base, limit in zip(("p50", "p99"), through, direct, (2, None), strict=True):
        report.excess(f"{which} through the HTTP gateway", ours, "straight through Kafka", base, "ms", limit)
