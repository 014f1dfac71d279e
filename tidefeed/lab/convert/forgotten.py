"""Who has asked to be forgotten, and up to when, so that an export leaves them out."""

import math

import msgspec

from tidefeed.core.events import User
from tidefeed.core.store import NEVER, Store
from tidefeed.features.profile import Profile
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.sorter import Sorter

Wish = tuple[float, bool]  # ts, forget


class Forgotten:
    """Show it every user record and profile, `settle` it, and then ask."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._wishes = Sorter[Wish](Wish, report, "finding forgotten users")
        self._store = Store()

    def see_record(self, record: User) -> None:
        if record.forget is not None:
            self._wish(record.user_id, record.ts, record.forget)
        for alias in record.merge_from:
            key = f"heirs {alias}"
            heirs = {record.user_id, *self._heirs(str(alias))}
            self._store.write([(key, msgspec.json.encode(heirs), NEVER)])

    def see_profile(self, user: str, profile: Profile) -> None:
        """A profile remembers a wish after the `users` topic has dropped it."""
        if profile.erased_until >= 0 and not profile.forgotten:
            self._wish(user, profile.erased_until, True)
            self._wish(user, math.nextafter(profile.erased_until, math.inf), False)
        if profile.forget_ts >= 0:
            self._wish(user, profile.forget_ts, profile.forgotten)

    def _wish(self, user: str, ts: float, forget: bool) -> None:
        self._wishes.add(user, ts, (ts, forget))

    def settle(self) -> None:
        for user, wishes in self._wishes.groups():
            kept_from = 0.0
            for ts, forget in sorted(set(wishes)):  # on a tie, forgetting wins
                kept_from = math.inf if forget else min(kept_from, ts)
            if kept_from:
                self._report.note("{} users asked to be forgotten, and what was erased of them is left out")
                self._store.write([(f"from {user}", repr(kept_from).encode(), NEVER)])

    def covers(self, user: str | None, ts: float) -> bool:
        """An id that was merged into a user is that user, and is forgotten with them."""
        waiting, seen = [user] if user else [], {user}
        while waiting:
            if ts < float(self._store.get(f"from {(each := waiting.pop())}") or 0):
                return True
            heirs = set(self._heirs(each)) - seen
            seen |= heirs
            waiting += heirs
        return False

    def _heirs(self, user: str) -> list[str]:
        return msgspec.json.decode(self._store.get(f"heirs {user}") or b"[]")

    def close(self) -> None:
        self._store.close()
