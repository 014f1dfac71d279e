"""CPU for each event in the streams role, beside a Faust agent that only decodes the same events.

An event is a request's decision, its impression or one of its clicks. Windows and the time for revisions are
cut to seconds, so that the figure includes closing, linking and letting go of each join.
"""

import subprocess
import sys
import time
from contextlib import closing

from benchmarks.latency import RATE, WINDOW_S, Load, prepare
from benchmarks.live import live
from benchmarks.traffic import Traffic, to_bytes
from tidefeed.core.admin import Admin
from tidefeed.core.kafka import Sender

SECONDS, REVISE_S = 30, 10


def bare_faust(system, traffic, name, requests, rate=None):
    """On a backlog, or else with this many requests a second."""
    kafka = system.kafka.model_copy(update={"prefix": f"{name}."})
    Admin(kafka).ensure_topics()
    sender, batches = Sender(kafka, {"linger.ms": 20}), []
    for request in (traffic.request() for _ in range(requests)):
        answer = request | {"items": [{"item_id": item} for item in request.pop("candidates")[:10]]}
        batches.append([to_bytes(request), *(to_bytes(event) for _, event in traffic.feedback(answer))])

    def send():
        began = time.monotonic()
        for n, batch in enumerate(batches):
            time.sleep(max(0, began + n / rate - time.monotonic()) if rate else 0)
            for raw in batch:
                sender.send("timeline", raw)
        sender.flush()

    if not rate:
        send()
    command = [
        sys.executable,
        "-m",
        "benchmarks.bare_faust",
        kafka.bootstrap,
        name,
        str(sum(map(len, batches))),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as agent:
        if rate:
            send()
        return float(agent.stdout.read())


def events(system):
    totals = system.monitor.totals
    return 2 * totals.requests + totals.clicks  # each request has one impression


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S, "revise_s": REVISE_S}) as system:
        prepare(system, traffic)
        system.supervisor.stop("trainer")
        bare = bare_faust(system, traffic, "backlog", 30_000)
        bare_live = bare_faust(system, traffic, "live", 20 * RATE, RATE)
        with closing(Load(system.kafka, traffic)) as load:
            load.run(
                (WINDOW_S + REVISE_S, RATE), feedback=True
            )  # from here on, joins end as fast as they begin
            system.monitor.poll()
            began, cpu = events(system), system.cpu("streams")
            load.run((SECONDS, RATE), feedback=True)
            system.monitor.poll()
            live_cost = (system.cpu("streams") - cpu) / (events(system) - began) * 1e6

            system.settle(WINDOW_S + REVISE_S)
            system.supervisor.stop("streams")
            load.run((SECONDS, RATE), feedback=True)
        time.sleep(WINDOW_S + REVISE_S + 2)
        system.monitor.poll()
        began, sent = events(system), time.time()
        system.deployment.start_worker("streams")
        system.until(lambda: events(system) > began)
        began, cpu = events(system), system.cpu("streams")
        system.until(lambda: system.monitor.clock > sent)
        backlog_cost = (system.cpu("streams") - cpu) / (events(system) - began) * 1e6
    report.ratio("Streams, CPU an event, on a backlog", backlog_cost, "Faust, decoding only", bare, "µs", 2.5)
    report.ratio("The same, live at 500 requests/s", live_cost, "Faust, decoding only", bare_live, "µs")
