"""From each model's scores to its figures and its learning curve."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from tidefeed.core.codec import Array
from tidefeed.core.events import Item
from tidefeed.lab.evaluation import bootstrap
from tidefeed.lab.evaluation.metrics import PooledAuc, Ranking, content_vectors
from tidefeed.lab.evaluation.rows import Rows

_POINTS, _POINT_ROWS = 30, 200


class Point(Struct):
    ts: float  # of the last request in it
    rows: int  # shown items up to there
    pooled_auc: float
    list_auc: float


class Judge:
    """Gives each metric as draws: its value, then its value in each resample of the users."""

    def __init__(self, rows: Rows, items: Mapping[str, Item], cutoffs: Sequence[int], seed: int) -> None:
        self._rows, self._cutoffs, self._seed = rows, cutoffs, seed
        users, self._owners = np.unique(rows.users, return_inverse=True)
        self._users = len(users)
        numbers: dict[str, int] = {}
        self._items = np.array([numbers.setdefault(item, len(numbers)) for item in rows.items])
        self._vectors = content_vectors(numbers, items)

    def draws(self, scores: Array) -> dict[str, Array]:
        pooled = PooledAuc(self._rows.gains > 0, scores)
        blocks = bootstrap.weights(self._users, self._seed)
        draws = {"pooled_auc": np.array([pooled(each[self._owners]) for block in blocks for each in block])}
        ranking, items = self._rank(scores), self._items
        similar = {f"ils@{k}": ranking.similarity(k, items, self._vectors) for k in self._cutoffs}
        # A resample has fewer distinct items than the sample, so an interval for coverage would miss it.
        coverage = {f"coverage@{k}": np.array([ranking.coverage(k, items)]) for k in self._cutoffs}
        return draws | self.relevance(scores) | self._means(ranking, similar) | coverage

    def relevance(self, scores: Array) -> dict[str, Array]:
        ranking = self._rank(scores)
        columns = {
            "list_auc": ranking.auc(),
            "mrr": ranking.reciprocal_rank(),
            "map": ranking.average_precision(),
        }
        for name in ("ndcg", "precision", "recall", "f1"):
            columns |= {f"{name}@{k}": getattr(ranking, name)(k) for k in self._cutoffs}
        return self._means(ranking, columns)

    def _rank(self, scores: Array) -> Ranking:
        return Ranking(self._rows.lists, self._rows.gains, scores, self._seed)

    def _means(self, ranking: Ranking, columns: dict[str, Array]) -> dict[str, Array]:
        owners = self._owners[ranking.order[ranking.starts]]
        means = bootstrap.means(np.array(list(columns.values())), owners, self._users, self._seed)
        return dict(zip(columns, means.T, strict=True))


def curve(rows: Rows, scores: Array) -> list[Point]:
    """Both AUCs on successive stretches of the log, each with about as many shown items."""
    count = min(_POINTS, max(1, len(rows) // _POINT_ROWS))
    cuts = np.unique(rows.lists.searchsorted(rows.lists[np.arange(count) * len(rows) // count]))
    points = []
    for start, end in zip(cuts, [*cuts[1:], len(rows)], strict=True):
        part = slice(start, end)
        aucs = Ranking(rows.lists[part], rows.gains[part], scores[part]).auc()
        aucs = aucs[~np.isnan(aucs)]
        pooled = PooledAuc(rows.gains[part] > 0, scores[part])()
        points.append(
            Point(float(rows.ts[end - 1]), int(end), pooled, float(aucs.mean()) if len(aucs) else np.nan)
        )
    return points
