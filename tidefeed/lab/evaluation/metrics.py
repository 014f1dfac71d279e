"""Ranking metrics over many lists at once. Rows come with the number of their list."""

from collections.abc import Iterable, Mapping

import numpy as np
from scipy import sparse

from tidefeed.core.codec import Array
from tidefeed.core.events import Entity, Item


class Ranking:
    """Each list in the order of its scores. Ties are broken at random, or the logged order would leak."""

    def __init__(self, lists: Array, gains: Array, scores: Array, seed: int = 0) -> None:
        self.order = np.lexsort((np.random.default_rng(seed).random(len(lists)), -scores, lists))
        _, self.starts, self.lists, self.sizes = np.unique(
            lists[self.order], return_index=True, return_inverse=True, return_counts=True
        )
        self.ranks = np.arange(len(lists)) - self.starts[self.lists] + 1
        self._scores, self._gains = scores[self.order], gains[self.order].clip(0)
        self._hits = self._gains > 0
        self.positives = self._sum(self._hits)

    def _sum(self, values: Array) -> Array:
        return np.bincount(self.lists, values, len(self.starts))

    def _over(self, values: Array, divisor: Array | float) -> Array:
        """NaN for a list with no positive, which every mean leaves out."""
        usable = (self.positives > 0) & (np.asarray(divisor) > 0)
        return np.divide(values, divisor, out=np.full(len(values), np.nan), where=usable)

    def auc(self) -> Array:
        """A tie counts a half. NaN unless the list has both labels."""
        new = (self.ranks == 1) | (self._scores != np.roll(self._scores, 1))
        ties = new.cumsum() - 1
        middle = (np.bincount(ties, self.ranks) / np.bincount(ties))[ties]
        below = self._sum(self._hits * (self.sizes[self.lists] - middle))
        pairs = self.positives * (self.sizes - self.positives)
        return self._over(below - self.positives * (self.positives - 1) / 2, pairs)

    def _hits_so_far(self) -> Array:
        running = self._hits.cumsum()
        return running - (running - self._hits)[self.starts][self.lists]

    def reciprocal_rank(self) -> Array:
        return self._over(self._sum((self._hits & (self._hits_so_far() == 1)) / self.ranks), 1)

    def average_precision(self) -> Array:
        return self._over(self._sum(self._hits * self._hits_so_far() / self.ranks), self.positives)

    def dcg(self, k: int, gains: Array | None = None) -> Array:
        gains = self._gains if gains is None else gains
        return self._sum(gains * (self.ranks <= k) / np.log2(1 + self.ranks))

    def ndcg(self, k: int) -> Array:
        return self._over(self.dcg(k), self.dcg(k, self._gains[np.lexsort((-self._gains, self.lists))]))

    def _hits_at(self, k: int) -> Array:
        return self._sum(self._hits & (self.ranks <= k))

    def precision(self, k: int) -> Array:
        return self._over(self._hits_at(k), k)

    def recall(self, k: int) -> Array:
        return self._over(self._hits_at(k), self.positives)

    def f1(self, k: int) -> Array:
        return self._over(2 * self._hits_at(k), k + self.positives)

    def similarity(self, k: int, items: Array, vectors: sparse.csr_array) -> Array:
        """The mean cosine over pairs in the top k. `items` gives each row's place in the unit `vectors`."""
        chosen = items[self.order]
        described = np.diff(vectors.indptr)[chosen] > 0
        (top,) = ((self.ranks <= k) & described).nonzero()
        shape = len(self.starts), vectors.shape[0]
        members = sparse.csr_array((np.ones(len(top)), (self.lists[top], chosen[top])), shape)
        sums, count = members @ vectors, members.sum(axis=1)
        pairs = count * (count - 1)
        total = sums.multiply(sums).sum(axis=1) - count
        return np.divide(total, pairs, out=np.full(len(pairs), np.nan), where=pairs > 0)

    def coverage(self, k: int, items: Array) -> float:
        """The share of all these items that reached some top k."""
        return len(np.unique(items[self.order][self.ranks <= k])) / len(np.unique(items))


class PooledAuc:
    """The AUC of all rows together. They are sorted once, so that each resample costs a sum."""

    def __init__(self, labels: Array, scores: Array) -> None:
        distinct, ties = np.unique(scores, return_inverse=True)
        self._cells, self._size = 2 * ties + labels, 2 * len(distinct)

    def __call__(self, weights: Array | None = None) -> float:
        negative, positive = np.bincount(self._cells, weights, self._size).reshape(-1, 2).T
        pairs = negative.sum() * positive.sum()
        return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan


def content_vectors(ids: Iterable[str], items: Mapping[str, Item]) -> sparse.csr_array:
    """Unit bags of each item's title words, category, topic, provider and entities; zero if it has none."""
    numbers: dict[str, int] = {}
    bags = [[numbers.setdefault(term, len(numbers)) for term in _terms(items.get(each))] for each in ids]
    sizes = np.array([len(bag) for bag in bags])
    columns = np.array([number for bag in bags for number in bag], np.int64)
    parts = np.repeat(sizes, sizes) ** -0.5, columns, np.r_[0, sizes.cumsum()]
    return sparse.csr_array(parts, (len(bags), max(1, len(numbers))))


def _terms(item: Item | None) -> list[str]:
    if item is None:
        return []
    named = {"category": item.category, "topic": item.topic, "provider": item.provider}
    terms = [f"{name}={value}" for name, value in named.items() if value != ""]
    terms += [f"entity={each.id if isinstance(each, Entity) else each}" for each in item.entities]
    return list(dict.fromkeys(terms + item.title.casefold().split()))
