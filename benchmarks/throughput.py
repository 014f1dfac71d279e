"""What one core of each role carries on a backlog, through the real broker, and the bytes in each topic."""

import time
from contextlib import closing

from benchmarks.latency import RATE, WINDOW_S, Load, prepare, start_echo
from benchmarks.live import live
from benchmarks.traffic import Traffic

REQUESTS, REVISE_S = 20_000, 10


def cpu_of(system, name, work):
    began = system.cpu(name)
    work()
    return system.cpu(name) - began


def topic_bytes(system):
    folder, sizes = system.deployment.settings.data / "kafka" / "data", {}
    for segment in folder.glob(f"{system.kafka.prefix}*/*.log"):
        topic = segment.parent.name.removeprefix(system.kafka.prefix).rpartition("-")[0]
        sizes[topic] = sizes.get(topic, 0) + segment.stat().st_size
    return sizes


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S, "revise_s": REVISE_S}) as system:
        echo_kafka, monitor = start_echo(system), system.monitor
        prepare(system, traffic)
        system.supervisor.stop("trainer")
        with closing(Load(echo_kafka, traffic)) as echo, closing(Load(system.kafka, traffic)) as load:
            before, roles = topic_bytes(system), ("scorer", "intake", "streams", "broker")
            began = [system.cpu(role) for role in roles]
            load.run((REQUESTS // RATE, RATE), feedback=True)
            for role, cpu in zip(roles, began, strict=True):
                cost = (system.cpu(role) - cpu) / REQUESTS * 1e6
                report.figure(f"CPU a request at {RATE}/s, {role}", cost, "µs")
            system.settle(WINDOW_S + REVISE_S)
            grown = {topic: (size - before[topic]) / REQUESTS for topic, size in topic_bytes(system).items()}
            print("Bytes a request:", ", ".join(f"{t} {size:.0f}" for t, size in grown.items() if size >= 10))

            system.supervisor.stop("streams")
            system.process("intake").suspend()  # a restart would count its imports
            flood, clicks = (1, REQUESTS), monitor.totals.clicks
            bare = cpu_of(system, "echo", lambda: echo.run(flood))
            scorer = cpu_of(system, "scorer", lambda: load.run(flood, feedback=True, deadline_ms=600_000))
        time.sleep(WINDOW_S + REVISE_S)
        intake = -system.cpu("intake")
        system.process("intake").resume()
        system.until(lambda: not monitor.lag("intake"))
        time.sleep(2)
        intake += system.cpu("intake")
        sent = time.time()
        requests = monitor.totals.requests
        system.deployment.start_worker("streams")
        system.until(lambda: monitor.totals.requests > requests)  # its state is restored
        share = 1 - (monitor.totals.requests - requests) / REQUESTS
        streams = cpu_of(system, "streams", lambda: system.until(lambda: monitor.clock > sent)) / share
        events = 2 * REQUESTS + monitor.totals.clicks - clicks
    report.ratio(
        "Scorer, CPU a request", scorer / REQUESTS * 1e6, "bare echo loop", bare / REQUESTS * 1e6, "µs"
    )
    report.figure("Scorer, for each core", REQUESTS / scorer, "requests/s", at_least=4000)
    for role, cpu in (("intake", intake), ("streams", streams)):
        report.figure(f"CPU a request on a backlog, {role}", cpu / REQUESTS * 1e6, "µs")
    report.figure(
        "Intake and streams, for each core", events / (intake + streams), "events/s", at_least=12_000
    )
