"""Adds each closed list to its user's outcome, and the user to their arm's sums."""

import zlib

from tidefeed.core.experiments import moments
from tidefeed.core.records import NO_OUTCOME, ArmTally, Outcome, Progress
from tidefeed.core.settings import Settings, arm_name
from tidefeed.features.state import Chain


class Arms:
    """When a surface's arms, weights or models change, a new experiment begins and its sums start again."""

    def __init__(self, settings: Settings) -> None:
        self._designs: dict[str, int] = {}
        for place, surface in settings.surfaces.items():
            arms = surface.every_arm()
            design = zlib.crc32(
                repr([(name, arm.weight, arm.model, arm.ads) for name, arm in arms.items()]).encode()
            )
            self._designs |= {arm_name(place, name): design for name in arms}

    def drop_ended(self, progress: Progress) -> None:
        arms = progress.arms.items()
        progress.arms = {name: tally for name, tally in arms if tally.design == self._designs.get(name)}

    @staticmethod
    def since(progress: Progress, name: str) -> float:
        return progress.arms[name].since if name in progress.arms else -1.0

    def add(self, progress: Progress, name: str, chain: Chain, change: Outcome, began: float) -> None:
        """`change` is what is new of a list that was first shown at `began`."""
        if name not in self._designs:
            return
        tally = progress.arms.setdefault(name, ArmTally(self._designs[name], began, moments(NO_OUTCOME)))
        before = chain.outcome if chain.since == tally.since else NO_OUTCOME
        if not before[0] and change[0] <= 0:
            return  # it revises a list of an earlier experiment
        shown, clicks, reward, returned = (old + new for old, new in zip(before, change, strict=True))
        chain.since, chain.outcome = (
            tally.since,
            (shown, clicks, reward, min(1, returned) if before[0] else 0),
        )
        changes = zip(tally.sums, moments(before), moments(chain.outcome), strict=True)
        tally.sums = [total - old + new for total, old, new in changes]
