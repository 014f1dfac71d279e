"""What the trainer asks of a model, and what every model's training has in common."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from tidefeed.core.codec import Array
from tidefeed.core.errors import TidefeedError
from tidefeed.core.records import Transition
from tidefeed.core.settings import LearningSettings
from tidefeed.models.states import Weights, load_optimiser, optimiser_state, prefixed, unprefixed

Network = TypeVar("Network", bound=nn.Module)
Example = TypeVar("Example")

_TARGET_EVERY = 100
# Adam gives a token that was seen once as large a step as any other, and the network then learns lists by
# heart. With a floor under its denominator and a strong decay, a token keeps only what its evidence supports.
EMBEDDING_RULE = {"eps": 1e-2, "weight_decay": 20.0}


@dataclass
class Traceable:
    """A module to be served as one ONNX graph. It has one output."""

    module: nn.Module
    inputs: dict[str, Array]  # in the order of the module's arguments
    varying: Mapping[str, Sequence[int]]  # the axes of each input whose size changes between calls


Graphs = tuple[dict[str, Traceable], dict[str, Any]]  # by name, and any facts that the policy needs


class Learner(ABC, Generic[Network, Example]):
    """A subclass is built as `Learner(options, learning settings)`. It gets whole lists.

    `online` is trained, `target` follows it, and `average` is what serves: the mean of recent weights ranks
    better than any one step's.
    """

    major_period_s = 0.0  # 0 to train continuously
    major_steps = 100
    matured_share = 0.25  # of a batch
    matured_credit = 1.0  # the steps that a list earns by maturing, beside those that it earned when new
    least_batch = 8  # lists; a small memory takes small batches, so that its few passes make enough steps
    average_over = 100  # steps, or a tenth of them while there are few

    def __init__(self, build: Callable[[], Network], learning: LearningSettings, rate: float) -> None:
        self.device = torch.device(learning.device)
        if self.device.type == "cuda" and not torch.cuda.is_available():
            raise TidefeedError(f'learning.device is "{learning.device}", and torch finds no GPU here')
        with torch.random.fork_rng([]):
            torch.manual_seed(learning.seed)
            self.online = build()
        self.target, self.average, self._spare, self._served = (
            copy.deepcopy(self.online).requires_grad_(False) for _ in range(4)
        )
        for network in (self.online, self.target, self.average, self._spare):
            network.to(self.device)
        self.optimiser = torch.optim.AdamW(self.parameter_groups(), rate, weight_decay=0, fused=True)
        self.steps = 0
        # Walking a module for its weights takes as long as a small layer does.
        self._trained, self._averaged = _Parts(self.online), _Parts(self.average)

    @abstractmethod
    def example(self, transition: Transition) -> Example:
        """The inputs and labels of one list. It is cached, so it must not depend on the weights."""

    @abstractmethod
    def step(self, examples: Sequence[Example]) -> float:
        """One update, usually by `descend`. Returns the loss."""

    @abstractmethod
    def misfit(self, network: Network, examples: Sequence[Example]) -> Tensor:
        """[examples] how badly this network explains each one's feedback, from 0 up. The gate compares it."""

    @abstractmethod
    def graphs(self, example: Example) -> Graphs:
        """The graphs of `served()`, with real inputs to check them on."""

    def observe(self, transition: Transition) -> None:
        """Called once for each list, in order of arrival, for learning that is not from replay."""

    def review(self, lessons: Sequence[Transition]) -> None:
        """Called with lists that have matured, each at most once, for learning that is not from replay."""

    def parameter_groups(self) -> list[dict[str, Any]]:
        tables = {
            each.weight for each in self.online.modules() if isinstance(each, nn.Embedding | nn.EmbeddingBag)
        }
        trained = [weight for weight in self.online.parameters() if weight.requires_grad]
        return [
            {"params": [weight for weight in trained if weight in tables], **EMBEDDING_RULE},
            {"params": [weight for weight in trained if weight not in tables]},
        ]

    def tensors(self, arrays: Mapping[str, Array]) -> dict[str, Tensor]:
        return {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}

    def update(self, loss: Tensor) -> None:
        """Move the weights that this loss reaches."""
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._trained.weights, 10, foreach=True)
        self.optimiser.step()

    def descend(self, loss: Tensor) -> float:
        """The last or only update of a step, after which the average and the target follow."""
        self.update(loss)
        self.steps += 1
        self._averaged.follow(self._trained, max(1 / self.average_over, 10 / (self.steps + 9)))
        self.follow()
        return loss.item()

    def follow(self) -> None:
        if self.steps % _TARGET_EVERY == 0:
            self.target.load_state_dict(self.online.state_dict())

    def served(self) -> Network:
        """The average, on the processor. The next call overwrites it."""
        self._served.load_state_dict(self.average.state_dict())
        return self._served

    def weights(self) -> Weights:
        """A copy of what would be served now."""
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.average.state_dict().items()}

    @torch.no_grad()
    def losses(self, weights: Weights, examples: Sequence[Example]) -> Array:
        self._spare.load_state_dict(weights)
        return self.misfit(self._spare, examples).cpu().numpy()

    def state(self) -> Weights:
        """All that `load` needs for training to go on exactly as it would have."""
        state = {"steps": torch.tensor(self.steps)} | prefixed("optimiser", optimiser_state(self.optimiser))
        for name in ("online", "target", "average"):
            state |= prefixed(name, getattr(self, name).state_dict())
        return {name: tensor.cpu() for name, tensor in state.items()}

    def load(self, state: Weights) -> None:
        for name in ("online", "target", "average"):
            getattr(self, name).load_state_dict(unprefixed(name, state))
        load_optimiser(self.optimiser, unprefixed("optimiser", state))
        self.steps = int(state["steps"])


class _Parts:
    def __init__(self, network: nn.Module) -> None:
        self.weights: list[Tensor] = list(network.parameters())
        self.buffers = list(network.buffers())

    @torch.no_grad()
    def follow(self, leader: "_Parts", share: float) -> None:
        torch._foreach_lerp_(self.weights, leader.weights, share)
        for own, theirs in zip(self.buffers, leader.buffers, strict=True):
            own.copy_(theirs)


def blend(follower: nn.Module, leader: nn.Module, share: float) -> None:
    """θ' ← share · θ + (1 − share) · θ'. Buffers are copied."""
    _Parts(follower).follow(_Parts(leader), share)
