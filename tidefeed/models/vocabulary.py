"""Embeddings for only those tokens that are common enough to be learned.

Under replay, a rare token's embedding stores the labels of its few lists, and the layers above learn to trust
it. What is known of a rare item or provider comes through its counters and crosses instead.
"""

import numpy as np
import torch
from torch import Tensor, nn

from tidefeed.features.drn import own_tokens
from tidefeed.features.snapshot import Snapshot
from tidefeed.features.tokens import VOCABULARY
from tidefeed.models.states import Weights

_ROWS = 4096
# A token is common once it has come with this share of all shown items, or with enough to tell a click rate:
# showings × p(1 − p), where p is the usual rate.
_SHARE, _FEWEST, _EVIDENCE = 0.012, 5, 150
_CONTEXT_WEIGHT = 30  # a rare context, such as a seldom used page, can still have a click rate all its own
_MEMORY, _REVIEW_EVERY = 100_000, 50  # lists
_TENURE = 1.5  # so that a token at the edge does not come and go


class Common(nn.Module):
    """Any token that has not been admitted reads as zero."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.table = nn.Embedding(_ROWS, width, padding_idx=0)
        nn.init.zeros_(self.table.weight)
        self.rows = nn.Buffer(torch.zeros(VOCABULARY, dtype=torch.int32))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.table(self.rows[tokens])


class Census:
    """Counts the shown items that each token came with, and decides which tokens have a row."""

    def __init__(self) -> None:
        self._counts = np.zeros(VOCABULARY, np.float32)
        self._totals = np.zeros(3)  # lists, shown items, clicks

    def count(self, shown: Snapshot, clicks: int, tables: list[Common]) -> None:
        size = len(shown.item_tokens)
        self._totals += 1, size, clicks
        lists, showings, clicked = self._totals.tolist()
        rate = (clicked + 1) / (showings + 2)
        needed = max(_FEWEST, min(_SHARE * showings, _EVIDENCE / (rate * (1 - rate))))
        own = np.frombuffer(own_tokens(shown), np.uint16)
        np.add.at(self._counts, np.frombuffer(b"".join(shown.item_tokens), np.uint16), np.float32(1))
        self._counts[own] += size
        self._counts[own[shown.traits : len(shown.tokens) // 2]] += size * _CONTEXT_WEIGHT
        if lists % (_REVIEW_EVERY if lists > _REVIEW_EVERY else _FEWEST) == 0:
            self._review(needed, tables)
            self._counts *= 1 - _REVIEW_EVERY / _MEMORY

    @torch.no_grad()
    def _review(self, needed: float, tables: list[Common]) -> None:
        rows = tables[0].rows.cpu().numpy()
        merit = np.where(rows > 0, self._counts * _TENURE, self._counts)
        merit[0] = 0
        common = np.flatnonzero(merit >= needed)
        common = common[np.argsort(-merit[common], kind="stable")[: _ROWS - 1]]
        new, kept = common[rows[common] == 0], np.zeros_like(rows)
        kept[common] = rows[common]
        kept[new] = np.flatnonzero(np.bincount(kept[common], minlength=_ROWS)[1:] == 0)[: len(new)] + 1
        for each in tables:
            each.rows.copy_(torch.from_numpy(kept))
            each.table.weight[torch.from_numpy(kept[new]).long()] = 0

    def state(self) -> Weights:
        return {"counts": torch.from_numpy(self._counts.copy()), "totals": torch.tensor(self._totals)}

    def load(self, state: Weights) -> None:
        self._counts, self._totals = state["counts"].numpy().copy(), state["totals"].numpy().copy()
