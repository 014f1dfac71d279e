"""The promotion gate: a version serves only if it is finite, agrees with torch, and is not clearly worse."""

import numpy as np
import safetensors.torch
from msgspec import Struct

from tidefeed.core.codec import Array
from tidefeed.core.errors import DamagedError
from tidefeed.export.bundles import Exporter
from tidefeed.export.probation import judge
from tidefeed.models.training import Training
from tidefeed.serving.bundle import Bundle
from tidefeed.serving.registry import Surface

REJECTIONS = 3  # in a row, before training goes back
_ANCHOR_VERSIONS = 100
_MARGIN = 0.1
_STANDARD_ERRORS = 3
_FEW_LISTS = 10
_SEARCHED_LISTS = 20_000


def clearly_worse(losses: Array, anchor: Array) -> bool:
    """By a tenth, and by more than chance. Relative differences keep one wild list from hiding the rest."""
    if not np.isfinite(losses).all():
        return True
    if losses.mean() <= (1 + _MARGIN) * anchor.mean() + 1e-4:
        return False
    differences = (losses - anchor) / (losses + anchor + anchor.mean() + 1e-9)
    return bool(differences.mean() > _STANDARD_ERRORS * differences.std() / np.sqrt(len(differences)))


class SavedGate(Struct):
    anchor: bytes = b""  # safetensors: the weights that new versions are compared with
    anchor_age: int = 0
    last_good: bytes = b""  # safetensors: the learner's whole state at the last promotion
    rejections: int = 0
    earned: bool = False  # a version has passed its probation


class Gate:
    def __init__(self, surface: Surface, training: Training) -> None:
        self._surface = surface
        self._training = training
        self._exporter = Exporter()
        self.checks = ""  # what the last version that passed was found to be
        self.saved = SavedGate(last_good=safetensors.torch.save(training.learner.state()))

    def release(self) -> Bundle:
        """The current weights as a bundle. Raises `DamagedError` or `UnearnedError` if they may not serve."""
        learner, saved = self._training.learner, self.saved
        try:
            bundle = self._exporter.export(*learner.graphs(*self._training.latest_examples(1)))
            policy = self._surface.new("policy", bundle)  # loads and probes each graph, as a scorer will
            self._compare()
        except DamagedError:
            saved.rejections += 1
            if saved.rejections >= REJECTIONS:
                learner.load(safetensors.torch.load(saved.last_good))
                saved.rejections = 0
            raise
        saved.rejections, saved.last_good = 0, safetensors.torch.save(learner.state())
        if not saved.earned and not self._surface.places_ads:  # an ad model's stand-in is only random
            self.checks += "; " + judge(
                policy, [held.transition for held in self._training.recent.newest(_SEARCHED_LISTS)]
            )
        saved.earned = True
        return bundle

    def _compare(self) -> None:
        """The anchor follows any improvement, but a slightly worse version only now and then.

        Otherwise many small steps down could each pass.
        """
        training, saved = self._training, self.saved
        weights, examples = training.learner.weights(), training.held_out_examples()
        if len(examples) < _FEW_LISTS:  # lists that it has trained on still show a model that is broken
            examples += training.latest_examples(5 * _FEW_LISTS)
        self.checks = "finite; agrees with torch"
        if saved.anchor and len(examples) >= _FEW_LISTS:
            losses = training.learner.losses(weights, examples)
            anchor = training.learner.losses(safetensors.torch.load(saved.anchor), examples)
            found = f"its loss on {len(examples)} lists is {losses.mean():.4g}, against {anchor.mean():.4g}"
            if clearly_worse(losses, anchor):
                raise DamagedError(found)
            self.checks += f"; {found}"
            saved.anchor_age += 1
            if losses.mean() > anchor.mean() and saved.anchor_age < _ANCHOR_VERSIONS:
                return
        saved.anchor, saved.anchor_age = safetensors.torch.save(weights), 0
