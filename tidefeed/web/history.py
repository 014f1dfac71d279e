"""The dashboard's time series. Points hold running totals, so thinning old ones loses no counts."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from msgspec import Struct, structs

from tidefeed.core.codec import Array
from tidefeed.core.metrics import BUCKETS_S, merge_metrics
from tidefeed.core.records import Heartbeat
from tidefeed.core.settings import arm_name
from tidefeed.core.status import Status

KEPT_POINTS, DRAWN_POINTS = 2000, 120
_TIMED = {"tidefeed_answer_seconds": "scorer", "tidefeed_gateway_seconds": "gateway"}
_RATE_OVER = 1000  # shown items at least, or a click rate is mostly noise
Line = list[float | None]


class Point(Struct):
    at: float
    totals: dict[str, int]
    lag: dict[str, int]
    latency: dict[str, Array]  # answers so far within each of BUCKETS_S, and in all
    arms: dict[str, tuple[int, int, float]]  # shown, clicks, return rate


class Series(Struct):
    times: list[float]
    traffic: dict[str, Line]  # per second
    latency: dict[str, Line]  # milliseconds
    lag: dict[str, Line]
    click_rate: dict[str, Line]
    return_rate: dict[str, Line]


class History:
    def __init__(self) -> None:
        self.points: list[Point] = []
        self._buckets: dict[tuple[str, str], Array] = {}
        self._latency = {name: np.zeros(len(BUCKETS_S) + 1) for name in _TIMED.values()}

    def add(self, at: float, status: Status, beats: list[Heartbeat]) -> None:
        buckets = _buckets_of(beats)
        for key in buckets.keys() & self._buckets.keys():  # a restarted worker counts from 0 again
            if (buckets[key] >= self._buckets[key]).all():
                self._latency = self._latency | {
                    key[0]: self._latency[key[0]] + buckets[key] - self._buckets[key]
                }
        self._buckets = buckets
        arms = {arm_name(a.surface, a.arm): (a.shown, a.clicks, a.return_rate.value) for a in status.arms}
        points = [*self.points, Point(at, structs.asdict(status.totals), status.lag, self._latency, arms)]
        if len(points) > KEPT_POINTS:
            points = points[: KEPT_POINTS // 2 : 2] + points[KEPT_POINTS // 2 :]
        self.points = points  # replaced, not changed, since another thread reads it

    def series(self, since: float) -> Series:
        points = _spread([point for point in self.points if point.at >= since])
        spans, later = list(pairwise(points)), points[1:]
        arms = sorted({name for point in later for name in point.arms})

        def line(value: Callable[[Point, Point], float | None]) -> Line:
            return [value(before, after) for before, after in spans]

        def rate(name: str) -> Line:
            return line(lambda a, b: max(0, b.totals[name] - a.totals[name]) / (b.at - a.at))

        def latency(name: str, share: float) -> Line:
            return line(lambda a, b: quantile_ms(b.latency[name] - a.latency[name], share))

        return Series(
            [point.at for point in later],
            {
                name.replace("_", " "): rate(name)
                for name in ("requests", "clicks", "returns", "dead_letters")
            },
            {f"{name} p{p}": latency(name, p / 100) for name in _TIMED.values() for p in (50, 99)},
            {role: [point.lag[role] for point in later] for role in (later[0].lag if later else ())},
            {arm: _click_rates(points, arm)[1:] for arm in arms},
            {arm: [point.arms[arm][2] if arm in point.arms else None for point in later] for arm in arms},
        )


def _buckets_of(beats: list[Heartbeat]) -> dict[tuple[str, str], Array]:
    found: dict[tuple[str, str], list[float]] = {}
    for family in merge_metrics(({"worker": beat.worker}, beat.metrics) for beat in beats):
        for sample in family.samples if family.name in _TIMED else ():
            if "le" in sample.labels:
                found.setdefault((_TIMED[family.name], sample.labels["worker"]), []).append(sample.value)
    return {key: np.array(counts) for key, counts in found.items() if len(counts) == len(BUCKETS_S) + 1}


def _spread(points: list[Point]) -> list[Point]:
    """About DRAWN_POINTS of them, on a grid of times that stays put as more come."""
    if len(points) <= DRAWN_POINTS:
        return points
    step = 2 ** np.ceil(np.log2((points[-1].at - points[0].at) / DRAWN_POINTS))
    return list({point.at // step: point for point in points}.values())


def quantile_ms(within: Array, share: float) -> float | None:
    """Read between two buckets' bounds, as Prometheus does. Past the last bound it gives that bound."""
    if within[-1] <= 0:
        return None
    counts, bounds, wanted = [0, *within[:-1]], [0, *BUCKETS_S], share * within[-1]
    if (high := bisect_left(counts, wanted)) == len(counts):
        return 1000 * bounds[-1]
    return 1000 * float(np.interp(wanted, counts[high - 1 : high + 1], bounds[high - 1 : high + 1]))


def _click_rates(points: list[Point], arm: str) -> Line:
    """At each point, over the shortest span before it that has enough shown items."""
    rates: Line = []
    earlier = [(0, 0)]
    for point in points:
        shown, clicks, _ = point.arms.get(arm, (0, 0, 0))
        if shown < earlier[-1][0]:  # a new experiment
            earlier = [(0, 0)]
        base = next((each for each in reversed(earlier) if shown - each[0] >= _RATE_OVER), earlier[0])
        rates.append((clicks - base[1]) / (shown - base[0]) if shown else None)
        earlier.append((shown, clicks))
    return rates
