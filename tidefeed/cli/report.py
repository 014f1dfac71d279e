"""Printing for people and for programs."""

from typing import Any

import msgspec

from tidefeed.core.experiments import ArmReport, Estimate
from tidefeed.core.settings import arm_name
from tidefeed.core.status import Status
from tidefeed.core.times import format_time


def print_json(value: Any, indent: int = 0) -> None:
    print(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def _estimate(estimate: Estimate, form: str) -> str:
    value, low, high = estimate.value, estimate.low, estimate.high
    margin = "" if low is None or high is None else f" ± {max(high - value, value - low):{form}}"
    return f"{value:{form}}{margin} {estimate.verdict or ''}".ljust(24)


def print_arms(arms: list[ArmReport]) -> None:
    print(f"\n{'arm':<20}{'users':>9}   {'click rate':<24}{'reward for each user':<24}return rate")
    for arm in arms:
        rates = (
            _estimate(arm.click_rate, ".2%"),
            _estimate(arm.reward, ".2f"),
            _estimate(arm.return_rate, ".1%"),
        )
        print(f"{arm_name(arm.surface, arm.arm):<20}{arm.users:>9,}   {''.join(rates).rstrip()}")
    print("± is a 95% interval over users, if there are enough. Better and worse are against the main arm.")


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
    if status.arms:
        print_arms(status.arms)
    if status.notes:
        print("", *(f"- {note}" for note in status.notes), sep="\n")
