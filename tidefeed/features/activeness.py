"""User activeness: the survival model of DRN (Zheng et al., WWW 2018).

    between visits  S(t + Δ) = S(t) · exp(−λ0 Δ)        on a visit  S ← min(1, S + Sa)

The paper raises S on every request. Here a burst of activity is one visit, or a few quick requests would
saturate it.
"""

import math
from bisect import bisect_left, bisect_right

from msgspec import Struct

from tidefeed.core.settings import ActivenessSettings
from tidefeed.core.times import DAY

_KEPT_S = 2 * DAY
_KEPT_VISITS = 128


class Visits(Struct, array_like=True, gc=False):
    """Recent visits stay as spans, so that events give the same result in any order."""

    starts: list[float] = []
    ends: list[float] = []
    level: float = 0.0  # S just after the last visit that has been folded away; 0 if there is none
    since: float = -1.0

    def touch(self, ts: float, rule: ActivenessSettings) -> None:
        """Record activity at `ts`: start a visit, extend one, or join two."""
        starts, ends = self.starts, self.ends
        if ts <= self.since:
            return
        gap = max(rule.visit_gap_s, 1e-4)
        first, last = bisect_right(ends, ts - gap), bisect_left(starts, ts + gap)
        if first < last:
            starts[first:last] = [min(ts, starts[first])]
            ends[first:last] = [max(ts, ends[last - 1])]
        else:
            starts.insert(first, ts)
            ends.insert(first, ts)
        while ends[0] < ends[-1] - _KEPT_S or len(starts) > _KEPT_VISITS:
            self.level, self.since = _after_visit(self.level, starts[0] - self.since, rule), starts[0]
            del starts[0], ends[0]

    def absorb(self, other: "Visits", rule: ActivenessSettings) -> None:
        """Add another id's recent visits. Each is touched often enough that it stays one."""
        for start, end in zip(other.starts, other.ends, strict=True):
            count = min(1000, int((end - start) / max(rule.visit_gap_s / 2, 1)) + 1)
            for step in range(count + 1):
                self.touch(start + (end - start) * step / count, rule)

    def began(self, ts: float, rule: ActivenessSettings) -> float:
        """The start of the visit that something at `ts` belongs to."""
        last = bisect_right(self.starts, ts) - 1
        return self.starts[last] if last >= 0 and ts - self.ends[last] < rule.visit_gap_s else ts

    def count(self, after: float, until: float) -> int:
        return bisect_right(self.starts, until) - bisect_right(self.starts, after)

    def activeness(self, ts: float, rule: ActivenessSettings) -> float:
        """S just before `ts`. It is 0 for a user who has not yet visited."""
        level, since = self.level, self.since
        if ts <= since:
            return 0.0
        for start in self.starts:
            if start >= ts:
                break
            level, since = _after_visit(level, start - since, rule), start
        return level * math.exp(-rule.hazard * (ts - since))


def _after_visit(level: float, elapsed: float, rule: ActivenessSettings) -> float:
    if not level:
        return rule.initial
    return min(1.0, level * math.exp(-rule.hazard * elapsed) + rule.boost)
