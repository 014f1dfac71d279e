"""Which arm a user is in. It follows from a hash, so it is the same in every worker and after a restart."""

import math
from hashlib import blake2b

from tidefeed.core.settings import Settings, arm_name


class Router:
    def __init__(self, settings: Settings) -> None:
        self._arms = {
            place: [
                (arm_name(place, name), arm.weight) for name, arm in surface.every_arm().items() if arm.weight
            ]
            for place, surface in settings.surfaces.items()
        }

    def __call__(self, surface: str, reader: str) -> str:
        """Each arm draws a time, and the earliest wins. Changing one arm moves users only to or from it."""
        arms = self._arms[surface]
        if len(arms) == 1:
            return arms[0][0]
        return min(arms, key=lambda arm: -math.log(_uniform(f"{arm[0]}/{reader}")) / arm[1])[0]


def _uniform(key: str) -> float:
    return (int.from_bytes(blake2b(key.encode(), digest_size=6).digest()) + 0.5) / 2**48
