"""Twin worlds of simulated people on one deployment: one served by a model, and one by each simple rule."""

import tempfile
import time
from copy import copy
from pathlib import Path

from tidefeed.cli.broker import KAFKA_VERSION, free_port
from tidefeed.cli.deployment import Deployment
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import DEFAULT_SURFACE
from tidefeed.core.settings import Settings, ads_name
from tidefeed.core.times import DAY
from tidefeed.lab.driver import Driver
from tidefeed.lab.stages import STAGES, Stage
from tidefeed.lab.worlds.visitors import START, Tally, World

_REPORT_S = 5
_FIRST_VERSION_S = 120  # how much longer a slow machine may play for the model to serve at all


def run_demo(model: str, seconds: float, seed: int, port: int | None) -> None:
    if model not in STAGES:
        raise TidefeedError(f'--model "{model}" is not one of {", ".join(STAGES)}')
    stage = STAGES[model]
    print(f"Starting Apache Kafka {KAFKA_VERSION} (the first run downloads it) and every role...", flush=True)
    with tempfile.TemporaryDirectory(prefix="tidefeed-demo-") as data:
        surfaces = {DEFAULT_SURFACE: {"model": "random"}} | stage.surfaces
        settings = Settings.model_validate(
            {
                "data": Path(data),
                "driven_clock": True,
                "learning": {"publish_every_s": 2},
                "surfaces": surfaces,
            }
        )
        with Deployment(settings, port or free_port()) as deployment:
            bootstrap = deployment.settings.kafka.bootstrap
            print(f"ready: Kafka at {bootstrap}, dashboard at {deployment.web_url}\n", flush=True)
            with Driver(deployment.settings.kafka, deployment.supervisor.tend) as driver:
                worlds = {name: stage.world(seed, START, surface=name) for name in stage.surfaces}
                show = _Show(model, stage, driver, worlds)
                show.play(seconds)
                show.summarise()


class _Show:
    def __init__(self, model: str, stage: Stage, driver: Driver, worlds: dict[str, World]) -> None:
        self._model, self._stage, self._driver, self._worlds = model, stage, driver, worlds
        self._history = [{name: Tally() for name in worlds}]
        self._measure = stage.label

    def _since(self, step: int) -> dict[str, float]:
        now, then = self._history[-1], self._history[step]
        return {name: self._stage.measure(now[name] - then[name]) for name in self._worlds}

    def _text(self, value: float) -> str:
        return f"{value:.1%}" if self._stage.by_click_rate else f"{value:.3f}"

    def _version(self) -> int:
        name = ads_name(self._model) if self._stage.surfaces[self._model].get("ads") else self._model
        return self._driver.monitor.models()[name].serving

    def play(self, seconds: float) -> None:
        driver, worlds, own = self._driver, self._worlds, self._worlds[self._model]
        print(f"{self._measure.capitalize()} of simulated {self._stage.people}, since the line before")
        print(
            f"{'seconds':>7}{'days':>6}{'requests':>10}{'version':>9}"
            + "".join(f"{name:>13}" for name in worlds)
        )
        began, reported, reported_at = time.monotonic(), 0, 0.0
        while (elapsed := time.monotonic() - began) < seconds + _FIRST_VERSION_S * (not self._version()):
            driver.act(list(worlds.values()))
            self._history.append({name: copy(world.tally) for name, world in worlds.items()})
            if elapsed - reported_at >= _REPORT_S:
                values = "".join(f"{self._text(value):>13}" for value in self._since(reported).values())
                days, requests = (own.now - START) / DAY, driver.monitor.totals.requests
                print(f"{elapsed:>7.0f}{days:>6.1f}{requests:>10,}{self._version():>9}{values}", flush=True)
                reported, reported_at = len(self._history) - 1, elapsed
        driver.advance(own.now)

    def summarise(self) -> None:
        totals = self._driver.monitor.totals
        print(
            f"\n{totals.requests:,} requests, {totals.shown:,} shown items, {totals.clicks:,} clicks and "
            f"{totals.returns:,} returns went through Kafka.\n"
            f"{self._model} began untrained and reached version {self._version()}.\n"
        )
        third = f"{self._measure}, last third"
        print(f"{'Simulated':<12}{third:>26}{'whole run':>12}{'clicks':>9}{'visits':>9}")
        late, whole = self._since((len(self._history) - 1) * 2 // 3), self._since(0)
        for name, world in self._worlds.items():
            tally = world.tally
            print(
                f"{name:<12}{self._text(late[name]):>26}{self._text(whole[name]):>12}{tally.clicks:>9,}{tally.visits:>9,}"
            )
        own = late.pop(self._model)
        ratios = [f"{own / value:.2f} times {name}'s" for name, value in late.items() if value > 0]
        if ratios:
            print(f"\nIn the last third, {self._model}'s {self._measure} was {' and '.join(ratios)}.")
