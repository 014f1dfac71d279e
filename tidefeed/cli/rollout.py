"""Moves a surface between its versions, and waits until the scorers have followed."""

import time
from collections.abc import Callable
from typing import Self

from msgspec import Struct
from rich.console import Console
from rich.table import Column, Table

from tidefeed.core.errors import TidefeedError
from tidefeed.core.kafka import Sender
from tidefeed.core.settings import KafkaSettings
from tidefeed.core.status import Monitor
from tidefeed.core.times import format_time
from tidefeed.core.versions import Versions, pin

_PATIENCE_S = 60


class Version(Struct):
    surface: str
    model: str
    version: int
    created: str
    lists: int
    checks: str
    serving: bool
    pinned: bool


class Rollout:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._monitor = Monitor(kafka)
        self._versions = Versions(kafka).catch_up()
        self._sender = Sender(kafka)

    def listing(self) -> list[Version]:
        versions = self._versions
        return [
            Version(
                name,
                each.model,
                each.version,
                format_time(round(each.created)),
                each.lists,
                each.checks,
                each.version in self._serving(name),
                each.version == versions.pins.get(name),
            )
            for name in sorted(versions.manifests)
            for each in versions.newest_first(name)
        ]

    def pin(self, surface: str, version: int) -> str:
        if version not in (kept := self._kept(surface)):
            raise TidefeedError(
                f"{surface} has no version {version}; these are kept: {', '.join(map(str, kept))}"
            )
        self._send(surface, version, lambda serving: serving == version)
        return f"{surface} is pinned to version {version}; `tidefeed models resume` ends that"

    def roll_back(self, surface: str) -> str:
        kept = self._kept(surface)
        current = self._versions.pins.get(surface) or min(self._serving(surface), default=kept[0])
        earlier = [version for version in kept if version < current]
        if not earlier:
            raise TidefeedError(f"{surface} has no version before {current}")
        return self.pin(surface, earlier[0])

    def resume(self, surface: str) -> str:
        newest = self._kept(surface)[0]
        self._send(surface, None, lambda serving: serving >= newest)
        return f"{surface} follows its newest version"

    def _kept(self, surface: str) -> list[int]:
        known = [name for name, manifests in self._versions.manifests.items() if manifests]
        if surface not in known:
            raise TidefeedError(
                f'"{surface}" has no versions; the surfaces with some are: {", ".join(known) or "none"}'
            )
        return [manifest.version for manifest in self._versions.newest_first(surface)]

    def _serving(self, surface: str) -> set[int]:
        return {
            beat.versions[surface] for beat in self._monitor.workers("scorer") if surface in beat.versions
        }

    def _send(self, surface: str, version: int | None, followed: Callable[[int], bool]) -> None:
        pin(self._sender, surface, version)
        self._sender.flush(_PATIENCE_S)
        sent, monitor = time.time(), self._monitor
        # A heartbeat from before the pin could show the right version by chance.
        while monitor.workers("scorer") and not (
            monitor.heard_from("scorer") > sent + 0.5 and all(map(followed, self._serving(surface)))
        ):
            monitor.poll(0.1)
            if time.time() > sent + _PATIENCE_S:
                notes = "; ".join(monitor.status().notes) or "see their logs"
                raise TidefeedError(f"the change is stored, but the scorers have not followed it: {notes}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._versions.close()
        self._monitor.close()


def print_versions(versions: list[Version]) -> None:
    if not versions:
        print("No surface has a version yet. `tidefeed status` says why.")
        return
    whole = [Column(name, no_wrap=True) for name in ("surface", "model", "version", "", "created", "lists")]
    table = Table(*whole, Column("checks", overflow="fold"), box=None)
    for each in versions:
        state = ", ".join(["serving"] * each.serving + ["pinned"] * each.pinned)
        table.add_row(
            each.surface, each.model, str(each.version), state, each.created, f"{each.lists:,}", each.checks
        )
    Console(markup=False, highlight=False).print(table)
