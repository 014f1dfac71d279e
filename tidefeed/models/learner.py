"""What the trainer asks of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from tidefeed.core.codec import Array
from tidefeed.core.records import Transition

Weights = dict[str, Tensor]


@dataclass
class Traceable:
    """A module to be served as one ONNX graph."""

    module: nn.Module
    inputs: dict[str, Array]  # in the order of the module's arguments
    varying: Mapping[str, Sequence[int]]  # the axes of each input whose size changes between calls


class Learner(Protocol):
    """Built as `Learner(options, learning settings)`. It gets whole lists, and says what an action is."""

    major_period_s: float  # 0 to train continuously
    major_steps: int

    def example(self, transition: Transition) -> Any:
        """The inputs and labels of one list. It is cached, so it must not depend on the weights."""

    def observe(self, transition: Transition) -> None:
        """Called once for each list, in order of arrival, for learning that is not from replay."""

    def step(self, examples: Sequence[Any]) -> float:
        """One gradient step. Returns the loss."""

    def weights(self) -> Weights:
        """A copy of what would be served now."""

    def losses(self, weights: Weights, examples: Sequence[Any]) -> Array:
        """How badly these weights explain each example's feedback."""

    def graphs(self, example: Any) -> tuple[dict[str, Traceable], dict[str, int]]:
        """What to serve, with real inputs to check it on, and any facts that the policy needs."""

    def state(self) -> Weights:
        """All that `load` needs for training to go on exactly as it would have."""

    def load(self, state: Weights) -> None: ...
