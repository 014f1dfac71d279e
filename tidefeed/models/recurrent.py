"""A GRU over padded sequences, which exports as one ONNX GRU node.

It is torch's cell. That has biases, applies the reset gate after U, and calls the papers' 1 − z its z.
"""

import torch
from torch import Tensor, nn


class MaskedGru(nn.Module):
    """Takes sequences as `sequences.pad` lays them out: time first, with the padding at the end."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, width)

    def states(self, steps: Tensor, initial: Tensor | None = None) -> Tensor:
        """[t, b, inputs] → [1 + t, b, width]: the initial state, zero unless given, and one after each step.

        A sequence's states past its length come from padding, and are for the caller to mask.
        """
        first = steps.new_zeros(1, steps.shape[1], self.gru.hidden_size) if initial is None else initial[None]
        return torch.cat([first, self.gru(steps, first)[0]])

    def forward(self, steps: Tensor, lengths: Tensor, initial: Tensor | None = None) -> Tensor:
        """[b, width] each sequence's state after its own last step. An empty one keeps the initial state."""
        places = lengths[None, :, None].expand(-1, -1, self.gru.hidden_size)
        return self.states(steps, initial).gather(0, places).squeeze(0)
