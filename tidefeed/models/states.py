"""Training state as one flat mapping of tensors, which safetensors can store without pickle."""

from collections.abc import Mapping

from torch import Tensor
from torch.optim import Optimizer

Weights = dict[str, Tensor]


def prefixed(prefix: str, state: Mapping[str, Tensor]) -> Weights:
    return {f"{prefix}/{name}": tensor for name, tensor in state.items()}


def unprefixed(prefix: str, state: Mapping[str, Tensor]) -> Weights:
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in state.items() if name.startswith(start)}


def optimiser_state(optimiser: Optimizer) -> Weights:
    state = optimiser.state_dict()["state"]
    return {f"{index}/{name}": tensor for index, moments in state.items() for name, tensor in moments.items()}


def load_optimiser(optimiser: Optimizer, flat: Weights) -> None:
    """Rates and decays are left as the settings have them."""
    state: dict[int, Weights] = {}
    for key, tensor in flat.items():
        index, name = key.split("/")
        state.setdefault(int(index), {})[name] = tensor.clone()
    optimiser.load_state_dict({"state": state, "param_groups": optimiser.state_dict()["param_groups"]})
