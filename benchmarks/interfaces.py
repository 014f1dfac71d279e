"""Each model through Kafka, HTTP and the Python client, one request at a time, beside the bare echo loop."""

import json
import time
from contextlib import closing

import numpy as np

from benchmarks.gateway import OverHttp, OverKafka
from benchmarks.latency import start_echo
from benchmarks.live import live
from benchmarks.traffic import Traffic, to_bytes
from tidefeed.core.client import Client
from tidefeed.core.events import Ad, Item

SURFACES = {model: {"model": model} for model in ("drn", "deers", "dkn", "deeppage")}
SURFACES["dear"] = {"model": "trending", "ads": "dear", "ad_load": 1, "ad_frequency": 1000}
SIZES, REQUESTS, HEAVY_USERS = (10, 100, 1000), 100, 40


def teach(system, traffic, kafka):
    """Until every model serves. A few users ask for all the lists, so their histories are full."""
    users, shelf = traffic.user_ids[:HEAVY_USERS], traffic.item_ids[:100]
    for turn in range(10_000):
        models = system.monitor.models()
        waiting = [name for name in SURFACES if not models[name + "+ads" * (name == "dear")].serving]
        if not waiting and turn > 10:
            return users
        for user in users:
            for surface in waiting or SURFACES:
                request = traffic.request(
                    user_id=user, surface=surface, candidates=traffic.rng.sample(shelf, 20)
                )
                for topic, event in traffic.feedback(json.loads(kafka.ask(to_bytes(request)))):
                    system.sender.send(topic, to_bytes(event))
        system.monitor.poll(0.5)
    raise AssertionError(system.monitor.status().notes)


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": 2}, surfaces=SURFACES) as system:
        ads = [Item(f"ad{n}", category=f"c{n % 5}", ad=Ad(1), ts=traffic.start) for n in range(200)]
        system.publish([*traffic.catalogue(), *traffic.user_records(), *ads])
        with (
            closing(OverKafka(start_echo(system))) as echo,
            closing(OverKafka(system.kafka)) as kafka,
            closing(OverHttp(system.deployment.settings.web)) as http,
            Client(system.kafka) as client,
        ):
            heavy = teach(system, traffic, kafka)
            system.settle(2)
            system.supervisor.stop("trainer")
            ways = {
                "echo": lambda request, raw: echo.ask(raw),
                "Kafka": lambda request, raw: kafka.ask(raw),
                "HTTP": lambda request, raw: http.ask(raw),
                "client": lambda request, raw: client.recommend(request.pop("user_id"), **request),
            }

            def median_ms(way, surface, size, users):
                times = []
                for _ in range(REQUESTS):
                    candidates = traffic.rng.sample(traffic.item_ids, size)
                    request = traffic.request(
                        user_id=traffic.rng.choice(users), surface=surface, candidates=candidates
                    )
                    raw = to_bytes(request)
                    time.sleep(0.002)
                    began = time.perf_counter()
                    answer = way(request, raw)
                    times.append(time.perf_counter() - began)
                    assert b'"fallback"' not in answer if isinstance(answer, bytes) else not answer.fallback
                return f"{1000 * np.median(times):.2f}"

            cold = [f"stranger{n}" for n in range(10_000)]
            print(f"| p50, ms | Candidates | {' | '.join(ways)} | Kafka, cold user |")
            for surface in SURFACES:
                for size in SIZES:
                    median_ms(ways["Kafka"], surface, max(SIZES), heavy[:1])  # fills the item cache
                    row = [median_ms(way, surface, size, heavy) for way in ways.values()]
                    row.append(median_ms(ways["Kafka"], surface, size, cold))
                    print(f"| {surface} | {size:,} | {' | '.join(row)} |", flush=True)
