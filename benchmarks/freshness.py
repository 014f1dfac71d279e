"""How soon, under other traffic, a click bears on the next list, and a list on the serving weights."""

import threading
import time
from contextlib import closing

import numpy as np

from benchmarks.latency import WINDOW_S, Load, prepare, wait_for_trainer
from benchmarks.live import live
from benchmarks.traffic import Traffic
from tidefeed.core.client import Client
from tidefeed.core.events import Click, Item
from tidefeed.core.versions import Versions

RATE = 200  # at 500, with feedback and the probes, two cores cannot keep up
SECONDS, CLICKS, DELAYS_S = 40, 300, (0.3, 0.4, 0.5, 0.6, 0.8, 1.0, 1.5)


def click_delays(client):
    """A new user clicks the one item of a category, and later asks for that category. Once the click is
    known, the list is empty. Retrieval also leaves out what it served, so each look needs its own user.
    """
    known = {delay: [] for delay in DELAYS_S}
    due = sorted(
        ((n + delay) * (SECONDS - 5) / CLICKS + offset, offset, f"probe{n}-{delay}")
        for n in range(CLICKS)
        for delay in DELAYS_S
        for offset in (0, delay)
    )
    began = time.monotonic()
    for moment, delay, user in due:
        time.sleep(max(0, began + moment - time.monotonic()))
        if delay:
            known[delay].append(not client.recommend(user, categories=["probe"]).items)
        else:
            client.publish(Click("only", None, user))
    return {delay: np.mean(each) for delay, each in known.items()}


def run(report):
    traffic = Traffic(time.time())
    with live(learning={"click_window_s": WINDOW_S}) as system:
        system.publish([Item("only", category="probe", ts=traffic.start)])
        prepare(system, traffic)
        with closing(Load(system.kafka, traffic)) as load, Client(system.kafka) as client:
            assert client.recommend("nobody", categories=["probe"]).items
            load.run((2 * WINDOW_S, RATE), feedback=True)
            others = threading.Thread(target=load.run, args=[(SECONDS, RATE)], kwargs={"feedback": True})
            others.start()
            known = click_delays(client)
            others.join()
            print("Known after:", ", ".join(f"{delay} s {share:.1%}" for delay, share in known.items()))
            enough = (delay for delay, share in known.items() if share >= 0.99)
            report.figure("A click changes the next list, p99", 1000 * next(enough, np.inf), "ms", 1000)

            system.settle(WINDOW_S)
            closed, versions = time.monotonic(), Versions(system.kafka).catch_up()
            wait_for_trainer(system)
            versions.poll(0.2)
            last = versions.newest_first("default")[0].version
            system.until(lambda: client.recommend(candidates=["item0"]).version >= last)
            report.figure("From the last closed list to its weights", time.monotonic() - closed, "s", 15)
            versions.close()
