"""Printing for people and for programs."""

from typing import Any

import msgspec

from tidefeed.core.status import Status
from tidefeed.core.times import format_time


def print_json(value: Any, indent: int = 0) -> None:
    print(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def print_status(status: Status) -> None:
    totals = status.totals
    print(
        f"{totals.requests:,} requests, {totals.shown:,} items shown, {totals.clicks:,} clicks, "
        f"{totals.returns:,} returns, {totals.dead_letters:,} dead letters"
    )
    if status.clock:
        print(f"windows closed up to {format_time(status.clock)}" + " (driven clock)" * status.driven_clock)
    print(f"\n{'role':<20}{'workers':>9}{'lag':>9}")
    for role, count in status.workers.items():
        print(f"{role:<20}{count:>9}{status.lag[role]:>9,}")
    print(f"\n{'surface':<20}{'trained':>9}{'serving':>9}")
    for surface, versions in status.models.items():
        print(f"{surface:<20}{versions.trained:>9}{versions.serving:>9}")
    if status.notes:
        print("", *(f"- {note}" for note in status.notes), sep="\n")
