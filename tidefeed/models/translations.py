"""Graph embeddings by translation: f(h, r, t) = ‖h⊥ + r − t⊥‖², where the four models differ in x⊥.

TransE (Bordes et al., 2013), TransH (Wang et al., 2014), TransR (Lin et al., 2015), TransD (Ji et al., 2015).
Gradients are sparse, so a step costs the same for any number of entities.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from tidefeed.core.codec import Array

_BATCH = (128, 4096)  # a small graph takes small batches, so that an epoch still has several steps
_REDRAWS = 5


def _table(rows: int, width: int, length: float = 1.0) -> nn.Embedding:
    return nn.Embedding.from_pretrained(normalize(torch.randn(rows, width)) * length, False, sparse=True)


class TransE(nn.Module):
    def __init__(self, entities: int, relations: int, width: int) -> None:
        super().__init__()
        self.entity, self.relation = _table(entities, width, 0.1), _table(relations, width, 0.1)

    def project(self, entities: Tensor, relations: Tensor) -> Tensor:
        """x⊥: [b, ends, width], for entities [b, ends] under relations [b, 1]."""
        return self.entity(entities)

    def forward(self, triples: Tensor) -> Tensor:
        head, tail = self.project(triples[:, ::2], triples[:, 1:2]).unbind(1)
        return (head + self.relation(triples[:, 1]) - tail).square().sum(1)

    def loss(self, true: Tensor, false: Tensor, margin: float) -> Tensor:
        near, far = self(torch.cat([true, false])).chunk(2)
        return (near + margin - far).relu()

    @torch.no_grad()
    def constrain(self, triples: Tensor) -> None:
        """Bring the rows that a step on these triples has moved back within their norms."""
        for table, rows in ((self.entity, triples[:, ::2].flatten()), (self.relation, triples[:, 1])):
            table.weight[rows] = normalize(table.weight[rows], eps=1.0)


class TransH(TransE):
    def __init__(self, entities: int, relations: int, width: int) -> None:
        super().__init__(entities, relations, width)
        self.normal = _table(relations, width)

    def project(self, entities: Tensor, relations: Tensor) -> Tensor:
        x, normal = self.entity(entities), self.normal(relations)
        return x - (x * normal).sum(2, keepdim=True) * normal

    @torch.no_grad()
    def constrain(self, triples: Tensor) -> None:
        super().constrain(triples)
        self.normal.weight[triples[:, 1]] = normalize(self.normal.weight[triples[:, 1]])


class TransR(TransE):
    def __init__(self, entities: int, relations: int, width: int) -> None:
        super().__init__(entities, relations, width)
        identities = torch.eye(width).flatten().repeat(relations, 1)
        self.matrix = nn.Embedding.from_pretrained(identities, False, sparse=True)

    def project(self, entities: Tensor, relations: Tensor) -> Tensor:
        x = self.entity(entities)
        return x @ self.matrix(relations).view(len(x), x.shape[2], -1)


class TransD(TransE):
    def __init__(self, entities: int, relations: int, width: int) -> None:
        super().__init__(entities, relations, width)
        self.entity_p, self.relation_p = _table(entities, width, 0.1), _table(relations, width, 0.1)

    def project(self, entities: Tensor, relations: Tensor) -> Tensor:
        x = self.entity(entities)
        return x + (self.entity_p(entities) * x).sum(2, keepdim=True) * self.relation_p(relations)


METHODS: dict[str, type[TransE]] = {"transe": TransE, "transh": TransH, "transr": TransR, "transd": TransD}


class Corrupter:
    """Makes a false triple of each true one, by replacing its head or its tail."""

    def __init__(self, triples: Array, rng: np.random.Generator) -> None:
        self._rng, self.entities, self.relations = rng, triples[:, ::2].max() + 1, triples[:, 1].max() + 1
        self._true = np.sort(self._numbers(triples))

    def _numbers(self, triples: Array) -> Array:
        return np.ravel_multi_index(tuple(triples.T), (self.entities, self.relations, self.entities))

    def __call__(self, true: Array) -> tuple[Array, Array]:
        """Pairs of a true and a false triple. One for which no false one turned up is left out."""
        false, pending = true.copy(), np.arange(len(true))
        for _ in range(_REDRAWS):
            false[pending] = true[pending]
            ends = 2 * self._rng.integers(2, size=len(pending))
            false[pending, ends] = self._rng.integers(self.entities, size=len(pending))
            numbers = self._numbers(false[pending])
            pending = pending[self._true.take(self._true.searchsorted(numbers), mode="clip") == numbers]
        return np.delete(true, pending, 0), np.delete(false, pending, 0)


def embed(
    triples: Array,
    method: str,
    width: int,
    epochs: int,
    *,
    margin: float = 1.0,
    rate: float = 0.01,
    seed: int = 0,
    progress: Callable[[int], None] = lambda epochs: None,
) -> tuple[Array, float]:
    """Unprojected entity vectors for triples [n, 3] of numbers from 0, and the last epoch's mean loss."""
    rng = np.random.default_rng(seed)
    corrupt = Corrupter(triples, rng)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = METHODS[method](corrupt.entities, corrupt.relations, width)
    optimiser, total = torch.optim.SparseAdam(list(model.parameters()), rate), 0.0
    size = int(np.clip(len(triples) // 4, *_BATCH))
    for _ in range(epochs):
        order, total = rng.permutation(len(triples)), 0.0
        for start in range(0, len(order), size):
            true, false = map(torch.from_numpy, corrupt(triples[order[start : start + size]]))
            if len(true):
                optimiser.zero_grad()
                (loss := model.loss(true, false, margin).sum()).backward()
                optimiser.step()
                model.constrain(torch.cat([true, false]))
                total += loss.item()
        progress(1)
    return model.entity.weight.detach().numpy(), total / len(triples)
