"""What is known of one user. Entries carry their times, so that it can be read as of an earlier moment."""

from array import array
from bisect import bisect_left, bisect_right

from msgspec import Struct, field

from tidefeed.core.times import DAY
from tidefeed.features.activeness import Visits
from tidefeed.features.ids import END, pack_ids, unpack_ids

TRAIL_LENGTH = 50
UNDATED_AGE = 30 * DAY  # `history` has no times, so it counts in the longest window only
_STAMP = 8  # bytes


class Trail(Struct, array_like=True, gc=False):
    """The latest items of some kind, ordered by time and then id, whatever order they came in.

    It is packed, since every event and every request decodes its user's profile.
    """

    stamps: bytes = b""  # float64
    ids: bytes = b""
    older: int = 0  # how many have fallen off

    @property
    def times(self) -> "array[float]":
        return array("d", self.stamps)

    @property
    def items(self) -> list[str]:
        return unpack_ids(self.ids)

    def __len__(self) -> int:
        return len(self.stamps) // _STAMP

    def add(self, ts: float, items: list[str]) -> None:
        times = self.times
        first = bisect_left(times, ts)
        if first == len(times):  # as is usual
            ids = self.ids + pack_ids(sorted(items))
        else:
            earlier, later = self._cut(first)
            rest, tied = unpack_ids(later), bisect_right(times, ts) - first
            ids = earlier + pack_ids(sorted(rest[:tied] + items) + rest[tied:])
        times[first:first] = array("d", [ts]) * len(items)
        extra = max(0, len(times) - TRAIL_LENGTH)
        self.stamps, self.ids = times[extra:].tobytes(), ids.split(END, extra)[-1]
        self.older += extra

    def _cut(self, count: int) -> tuple[bytes, bytes]:
        """The first ids, and the rest. Events mostly come in order, so it looks from the end."""
        end = len(self.ids.rsplit(END, len(self) - count + 1)[0]) + 1 if count else 0
        return self.ids[:end], self.ids[end:]

    def remove(self, ts: float, item: str) -> None:
        times = self.times
        first = bisect_left(times, ts)
        earlier, later = self._cut(first)
        rest = unpack_ids(later)
        if item in rest[: bisect_right(times, ts) - first]:
            rest.remove(item)
            del times[first]
            self.stamps, self.ids = times.tobytes(), earlier + pack_ids(rest)
        else:
            self.older -= 1

    def before(self, ts: float) -> "Trail":
        times = memoryview(self.stamps).cast("d")
        if not times or times[-1] < ts:
            return self
        count = bisect_left(times, ts)
        return Trail(times[:count].tobytes(), self._cut(count)[0], self.older if count else 0)

    def entries(self) -> list[tuple[float, str]]:
        return list(zip(self.times, self.items, strict=True))

    def absorb(self, other: "Trail") -> None:
        for ts, item in other.entries():
            self.add(ts, [item])
        self.older += other.older


class Page(Struct, array_like=True, order=True, gc=False):
    """One list as it was laid out, with its feedback."""

    ts: float
    request_id: str
    surface: str
    items: list[str]
    slots: list[int]
    seen: list[float]  # when each item was first shown
    reactions: list[tuple[float, int, float]]  # in time order: when, to which item, and its reward from then

    @property
    def touched(self) -> tuple[float, str]:
        """It grows as events come in, where `ts` may fall. So pages are let go by it, in any order alike."""
        return max(self.seen + [ts for ts, _, _ in self.reactions]), self.request_id

    def before(self, ts: float) -> list[tuple[str, int, float]]:
        """The item, slot and reward of each tile, as they stood then."""
        rewards = {index: reward for at, index, reward in self.reactions if at < ts}
        return [
            (self.items[index], self.slots[index], rewards.get(index, 0))
            for index, at in enumerate(self.seen)
            if at < ts
        ]


class Profile(Struct, array_like=True, tag="profile", gc=False):
    traits: bytes = b""  # tokens of the user's own features
    history: list[str] = []  # clicks from before tidefeed, without times
    clicks: Trail = field(default_factory=Trail)
    shown: Trail = field(default_factory=Trail)
    visits: Visits = field(default_factory=Visits)
    as_of: float = 0.0  # when the latest feedback in it arrived
    described_at: float = 0.0  # when `traits` and `history` did
    burst: tuple[int, int] = (0, 0)  # a click window's number, and the lists begun in it
    forgotten: bool = False
    forget_ts: float = -1.0  # of the latest `forget`, true or false
    erased_until: float = -1.0  # events up to this time are dropped
    pages: list[Page] = []  # oldest first; only on surfaces whose model asks for them
    ads: Trail = field(default_factory=Trail)  # served
    offers: Trail = field(default_factory=Trail)  # lists that could have had an ad: the ad, or ""
    aliases: list[str] = []  # ids that were merged into this one
    merged_at: float = -1.0  # when this id was merged into another
