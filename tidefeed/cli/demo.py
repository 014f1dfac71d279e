"""Three twin worlds of simulated readers on one deployment: one served by DRN, and one by each baseline."""

import tempfile
import time
from copy import copy
from pathlib import Path

import msgspec

from tidefeed.cli.broker import KAFKA_VERSION, free_port
from tidefeed.cli.deployment import Deployment
from tidefeed.core.settings import LearningSettings, Settings, SurfaceSettings
from tidefeed.core.times import DAY
from tidefeed.lab.driver import Driver, Outgoing
from tidefeed.lab.worlds.readers import Tally, World

MODELS = ("drn", "trending", "random")
_READERS, _CANDIDATES, _K = 1000, 100, 5
_START = 1_767_225_600.0  # any time in the past will do, and a fixed one keeps runs alike
_REPORT_S = 5


def _rate(now: Tally, before: Tally) -> float:
    return (now.clicks - before.clicks) / max(1, now.shown - before.shown)


def _outgoing(events: list[dict[str, object]]) -> list[Outgoing]:
    return [(str(event["type"]), msgspec.json.encode(event)) for event in events]


def run_demo(seconds: float, seed: int, port: int | None) -> None:
    print(
        f"Starting Apache Kafka {KAFKA_VERSION} (the first run downloads it) and the four roles...",
        flush=True,
    )
    with tempfile.TemporaryDirectory(prefix="tidefeed-demo-") as data:
        settings = Settings(
            data=Path(data),
            driven_clock=True,
            learning=LearningSettings(publish_every_s=2),
            surfaces={"default": SurfaceSettings(model="random")}
            | {m: SurfaceSettings(model=m) for m in MODELS},
        )
        with Deployment(settings, port or free_port()) as deployment:
            print(f"ready: Kafka at {deployment.settings.kafka.bootstrap}\n", flush=True)
            with Driver(deployment.settings.kafka, deployment.supervisor.tend) as driver:
                worlds = {
                    model: World(seed, _START, readers=_READERS, surface=model, candidates=_CANDIDATES, k=_K)
                    for model in MODELS
                }
                history = _read(driver, worlds, seconds)
                _summarise(driver, worlds, history)


def _read(driver: Driver, worlds: dict[str, World], seconds: float) -> list[dict[str, Tally]]:
    print("Click rate of simulated readers, since the line before")
    print(f"{'seconds':>7}{'days':>6}{'requests':>10}{'version':>9}" + "".join(f"{m:>10}" for m in MODELS))
    history = [{model: Tally() for model in MODELS}]
    began, reported, reported_at = time.monotonic(), history[0], 0.0
    while (elapsed := time.monotonic() - began) < seconds:
        now = worlds["drn"].now
        answers = driver.play(now, _outgoing([event for world in worlds.values() for event in world.step()]))
        driver.send(_outgoing([e for a in answers for e in worlds[a.surface].react(msgspec.to_builtins(a))]))
        history.append({model: copy(world.tally) for model, world in worlds.items()})
        if elapsed - reported_at >= _REPORT_S and answers:
            rates = "".join(f"{_rate(history[-1][model], reported[model]):>10.1%}" for model in MODELS)
            version, requests = max(a.version for a in answers), driver.monitor.totals.requests
            print(
                f"{elapsed:>7.0f}{(now - _START) / DAY:>6.1f}{requests:>10,}{version:>9}{rates}", flush=True
            )
            reported, reported_at = history[-1], elapsed
    driver.advance(worlds["drn"].now)
    return history


def _summarise(driver: Driver, worlds: dict[str, World], history: list[dict[str, Tally]]) -> None:
    totals, versions = driver.monitor.totals, driver.monitor.models()["drn"]
    first, late, last = history[0], history[(len(history) - 1) * 2 // 3], history[-1]
    print(
        f"\n{totals.requests:,} requests, {totals.shown:,} shown items, {totals.clicks:,} clicks and "
        f"{totals.returns:,} returns went through Kafka.\n"
        f"DRN began untrained and reached version {versions.serving}.\n"
    )
    print(
        f"{'Simulated':<10}{'click rate, last third':>24}{'whole run':>12}{'clicks':>9}{'readers left':>14}"
    )
    rates = {model: _rate(last[model], late[model]) for model in MODELS}
    for model, world in worlds.items():
        whole = _rate(last[model], first[model])
        print(
            f"{model:<10}{rates[model]:>24.1%}{whole:>12.1%}{world.tally.clicks:>9,}{world.active_readers:>14,}"
        )
    ratios = (f"{rates['drn'] / rates[model]:.2f} times {model}'s" for model in MODELS[1:] if rates[model])
    print(f"\nIn the last third, DRN's click rate was {' and '.join(ratios)}.")
