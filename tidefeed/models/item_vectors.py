"""Item vectors of length 1: the team's own, or else learned by skip-gram with clicks as words.

As in fastText, a learned vector is the sum of a row for the id and rows for the content. An id's row starts
small and moves only when the item is clicked, so a new item lies among those that share its content.
Vectors are computed from cards on each use, so a replay entry stays valid as they move.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize, softplus

from tidefeed.features.cards import VECTOR
from tidefeed.features.sequences import Deck, Pair
from tidefeed.features.tokens import PROPERTIES, VOCABULARY

_WIDTH = 32  # narrower than VECTOR, since the table is copied with every version
_FIRST_ID = VOCABULARY // 2
_ID_SCALE = 0.2  # of an id's first size and its pace, so that content learns what items have in common
_SHARPNESS = 2.0  # turns a cosine into a logit, which skip-gram brings to the log of the pair's lift
_RATE = 0.05
_MOST_PAIRS = 512  # in one update, whose cost grows with their square


class ItemVectors(nn.Module):
    """Also an item graph, over `sequences.card_arrays`. Only `learn` moves it: no other loss reaches it."""

    def __init__(self) -> None:
        super().__init__()
        table = torch.randn(VOCABULARY, _WIDTH) * _WIDTH**-0.5
        table[0] = 0
        table[_FIRST_ID:] *= _ID_SCALE
        self.table = nn.Parameter(table, requires_grad=False)
        self.widen = nn.Parameter(nn.init.orthogonal_(torch.empty(_WIDTH, VECTOR)), requires_grad=False)

    def forward(self, item_tokens: Tensor, item_vectors: Tensor) -> Tensor:
        """[n, t], [n, VECTOR] → [n, VECTOR]"""
        return self._compose(embedding(item_tokens.T, self.table), item_tokens.T, item_vectors)

    def _compose(self, rows: Tensor, tokens: Tensor, given: Tensor) -> Tensor:
        """`rows` is [t, n, width]. All of the title and features together weigh as much as one property."""
        others = tokens[PROPERTIES:].clamp(max=1).float().sum(0)
        total = rows[:PROPERTIES].sum(0) + rows[PROPERTIES:].sum(0) / (others + 1).sqrt()[:, None]
        return torch.where(given.abs().sum(1, keepdim=True) > 0, given, normalize(total) @ self.widen)

    def learn(self, pairs: Sequence[Pair]) -> float:
        """One step on a batch's `sequences.click_pairs`, which touches only their rows. Returns the loss.

        The negatives are the batch's own clicks, each weighted by its chance of being drawn.
        """
        if not pairs:
            return 0.0
        deck, device = Deck(), self.table.device
        ends = torch.tensor([deck.rows(pair) for pair in pairs[:_MOST_PAIRS]], device=device).T
        tokens, given = (torch.from_numpy(array).to(device) for array in deck.arrays().values())
        tokens = tokens.T
        rows = embedding(tokens, self.table).requires_grad_()
        vectors = self._compose(rows, tokens, given)
        logits = _SHARPNESS * vectors @ vectors.T
        together = torch.zeros_like(logits).index_put_(tuple(ends), logits.new_ones(()), accumulate=True)
        drawn = together.sum(1, keepdim=True) * together.sum(0) / ends.shape[1]
        loss = (together * softplus(-logits) + drawn.fill_diagonal_(0) * softplus(logits)).sum()
        (slopes,) = torch.autograd.grad(loss, rows)
        # A token moves by the mean over its pairs, or one that every item has would take huge steps.
        present, counts = tokens > 0, (together.sum(0) + together.sum(1)).expand_as(tokens)
        moved = tokens[present].long()
        totals = counts.new_zeros(VOCABULARY).index_add_(0, moved, counts[present])
        paces = torch.where(moved < _FIRST_ID, _RATE, _RATE * _ID_SCALE) / totals[moved]
        self.table.index_add_(0, moved, slopes[present] * paces[:, None], alpha=-1)
        return loss.item() / ends.shape[1]
