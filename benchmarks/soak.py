"""Memory in each role as a million users each visit once and click ten items, and recovery at that size.

python -m benchmarks soak
"""

import random
import time

import msgspec

from benchmarks.live import live
from benchmarks.traffic import Traffic
from tidefeed.core.status import ROLES

USERS, REPORTS = 1_000_000, 10
_BATCH = 4000


def visit(system, user, shown):
    ids = {"request_id": f"request{user}", "user_id": f"user{user}"}
    send, encode = system.sender.send, msgspec.json.encode
    send("requests", encode(ids | {"candidates": shown, "deadline_ms": 600_000}))
    send("impressions", encode(ids | {"items": shown}))
    for item in shown:
        send("clicks", encode(ids | {"item_id": item}))


def megabytes(system):
    """Less the libraries' mapped files, which the system drops and reads again as it likes."""
    memory = {role: system.process(role).memory_info() for role in ROLES}
    return {role: (each.rss - each.shared) / 1e6 for role, each in memory.items()}


def run(report):
    traffic, rng = Traffic(time.time()), random.Random(0)
    with live(learning={"click_window_s": 5, "revise_s": 30}) as system:
        idle = peak = megabytes(system)
        system.publish(traffic.catalogue())
        print(f"{'users':>10}" + "".join(f"{role:>10}" for role in ROLES) + "   MB above idle")
        for sent in range(_BATCH, USERS + 1, _BATCH):
            for user in range(sent - _BATCH, sent):
                visit(system, user, rng.sample(traffic.item_ids, 10))
            system.until(lambda sent=sent: system.monitor.totals.clicks >= 10 * (sent - 2 * _BATCH))
            now = megabytes(system)
            peak = {role: max(peak[role], now[role]) for role in ROLES}
            if sent % (USERS // REPORTS) == 0:
                print(
                    f"{sent:>10,}" + "".join(f"{now[role] - idle[role]:>10.0f}" for role in ROLES), flush=True
                )
        system.settle()
        assert (system.monitor.totals.requests, system.monitor.totals.clicks) == (USERS, 10 * USERS)
        for role in ROLES:
            report.figure(f"Peak memory above idle, {role}", peak[role] - idle[role], "MB", 400)
        for role in ("scorer", "streams"):
            began, killed = time.monotonic(), system.process(role).pid
            system.process(role).kill()
            while system.supervisor.children[role].process.pid == killed:
                system.supervisor.tend()
                time.sleep(0.05)
            system.deployment.wait_until_ready()
            report.figure(f"Ready again after kill -9, {role}", time.monotonic() - began, "s")
            report.figure(
                f"Memory above idle after that, {role}", megabytes(system)[role] - idle[role], "MB", 400
            )
