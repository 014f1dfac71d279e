"""What each arm of a surface has earned. A user's lists are not independent, so the unit is the user."""

import math
from collections.abc import Iterable
from statistics import NormalDist

from msgspec import Struct

from tidefeed.core.records import ArmTally, Outcome, Progress
from tidefeed.core.settings import MAIN_ARM, split_name

ERROR_RATE = 0.05
MEASURES = ("click_rate", "reward", "return_rate")
_FEW_USERS = 30  # below this the normal approximation is too poor for an interval or a verdict


class Estimate(Struct):
    value: float
    low: float | None = None  # absent while the users are few
    high: float | None = None
    verdict: str | None = None  # "better" or "worse" than the arm `main`


class ArmReport(Struct):
    surface: str
    arm: str
    users: int
    shown: int
    clicks: int
    click_rate: Estimate  # of shown items
    reward: Estimate  # for each user, in all
    return_rate: Estimate  # the share of users with a second visit


def moments(outcome: Outcome) -> list[float]:
    shown, clicks, reward, returned = outcome
    return [shown > 0, shown, clicks, reward, returned, shown**2, clicks**2, shown * clicks, reward**2]


def _means(sums: list[float]) -> list[tuple[float, float]]:
    """Each measure's value, and that value's variance. The click rate's is by the delta method."""
    users, shown, clicks, reward, returned, shown2, clicks2, crossed, reward2 = sums
    rate, spread = clicks / shown, max(1, users - 1)
    share = (returned + 2) / (users + 4)  # Agresti and Coull's, or a rate of 0 would seem certain
    return [
        (rate, (clicks2 - 2 * rate * crossed + rate**2 * shown2) * users / spread / shown**2),
        (reward / users, (reward2 - reward**2 / users) / spread / users),
        (returned / users, share * (1 - share) / (users + 4)),
    ]


def _total(progresses: Iterable[Progress]) -> dict[str, list[float]]:
    tallies: dict[str, list[ArmTally]] = {}
    for progress in progresses:
        for name, tally in progress.arms.items():
            tallies.setdefault(name, []).append(tally)
    totals = {
        name: [sum(column) for column in zip(*(tally.sums for tally in parts), strict=True)]
        for name, parts in sorted(tallies.items())
    }
    return {name: sums for name, sums in totals.items() if sums[0]}


def report(progresses: Iterable[Progress]) -> list[ArmReport]:
    """95% intervals. Verdicts share the error rate among a surface's arms, for one look at one measure."""
    totals, quantile, reports = _total(progresses), NormalDist().inv_cdf, []
    for name, sums in totals.items():
        surface, arm = split_name(name)
        rivals = sum(split_name(other)[0] == surface for other in totals) - 1
        control = totals.get(surface) if arm != MAIN_ARM else None
        estimates = []
        for index, (value, variance) in enumerate(_means(sums)):
            if sums[0] < _FEW_USERS:
                estimates.append(Estimate(value))
                continue
            margin, verdict = quantile(1 - ERROR_RATE / 2) * math.sqrt(max(0, variance)), None
            if control and control[0] >= _FEW_USERS:
                theirs, their_variance = _means(control)[index]
                needed = quantile(1 - ERROR_RATE / 2 / rivals) * math.sqrt(max(0, variance + their_variance))
                if abs(value - theirs) > needed + 1e-12:
                    verdict = "better" if value > theirs else "worse"
            least, most = (-math.inf, math.inf) if MEASURES[index] == "reward" else (0.0, 1.0)
            estimates.append(Estimate(value, max(least, value - margin), min(most, value + margin), verdict))
        reports.append(ArmReport(surface, arm, *map(round, sums[:3]), *estimates))  # type: ignore[arg-type]
    return reports
