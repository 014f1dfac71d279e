"""The distribution of activeness, from a sample of users that never grows past a fixed size."""

import zlib

import numpy as np
from msgspec import Struct

from tidefeed.core.kafka import Record
from tidefeed.core.settings import ActivenessSettings
from tidefeed.features.state import decode_value

SAMPLE, BINS = 2000, 20
_HASHES = 1 << 32


class Activeness(Struct):
    users: int  # estimated, if it is more than `sampled`
    sampled: int
    shares: list[float]  # of users, in equal bins from 0 to 1
    whole: bool  # every profile has been read


class Census:
    """Keeps the users whose hash is below a bound, and lowers the bound when there are too many.

    Busy users write more profiles, so the latest records would be a biased sample. The hash is blind to that.
    """

    def __init__(self) -> None:
        self._bound = _HASHES
        self._profiles: dict[bytes, bytes] = {}

    def update(self, records: list[Record]) -> None:
        for record in records:
            if zlib.crc32(record.key) >= self._bound:
                continue
            if not record.value:
                self._profiles.pop(record.key, None)
                continue
            self._profiles[record.key] = record.value
            while len(self._profiles) > SAMPLE:
                self._bound = self._bound * 3 // 4
                self._profiles = {k: v for k, v in self._profiles.items() if zlib.crc32(k) < self._bound}

    def activeness(self, now: float, rule: ActivenessSettings, *, whole: bool) -> Activeness:
        visits = (decode_value(raw).visits for raw in self._profiles.values())
        levels = [each.activeness(now, rule) for each in visits if each.starts]
        shares = np.histogram(levels, BINS, (0, 1))[0] / max(1, len(levels))
        return Activeness(round(len(levels) * _HASHES / self._bound), len(levels), shares.tolist(), whole)
