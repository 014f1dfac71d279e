"""Nearest neighbours among the items, in an HNSW index that follows the catalogue a few rows at a time."""

from threading import Thread

import numpy as np
import onnxruntime  # noqa: F401  # importing it after usearch 2.26 crashes the interpreter
from usearch.index import Index

from tidefeed.core.codec import Array
from tidefeed.features.cards import VECTOR
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import grown
from tidefeed.features.tokens import PROPERTIES, VOCABULARY

WIDTH = 128  # among a million items, a narrower hash would make chance neighbours as near as real ones
UNRELATED = 0.3  # a cosine that chance alone can give
# Id, category, topic, provider and two entities. The id tells twins apart, which a graph index needs.
_WEIGHTS = np.array([0.15, 1, 1, 0.5, 0.7, 0.7, 0], np.float32)
_BAG_WEIGHT = 1.5  # of title words, features and further entities together
_SPREAD = 4  # places that one token adds to
_HASHES = np.random.RandomState(0).randint(2 * WIDTH, size=(VOCABULARY, _SPREAD), dtype=np.uint8)
_PRINT = np.random.RandomState(1).randint(1 << 31, size=WIDTH // 4, dtype=np.uint32) | 1
_LINKS, _EFFORT_ADD, _EFFORT_SEARCH = 12, 40, 40
_ADDS, _LOOKS = 8, 2048  # rows of one step
_GROWS_AT_ONCE = 1 << 12
_RESCAN_S = 300
_KEPT, _KEPT_NEAR, _KEPT_SEEDS = 1 << 16, 32, 3
_REFRESHED = 0.5  # of the requests that could do without a search


def embed(catalogue: Catalogue, rows: Array) -> Array:
    """[n, WIDTH] of length 1: the item's own vector, or else its hashed tokens. Zeros if it has neither."""
    vectors = np.zeros((len(rows), WIDTH), np.float32)
    vectors[:, :VECTOR] = given = catalogue.vectors.take(rows, 0)
    plain = np.flatnonzero(~given.any(axis=1))
    if len(plain):
        vectors[plain] = _hashed(catalogue.tokens.take(rows.take(plain)).tolist())
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.where(lengths > _SPREAD * _WEIGHTS[0], lengths, np.inf)[:, None]


def _hashed(packed: list[bytes]) -> Array:
    counts = np.fromiter(map(len, packed), np.intp, len(packed)) // 2
    tokens = np.frombuffer(b"".join(packed), np.uint16)
    owners = np.arange(len(packed)).repeat(counts)
    places = np.arange(len(tokens)) - (counts.cumsum() - counts).take(owners)
    in_bag = np.minimum(1, _BAG_WEIGHT / np.sqrt(np.maximum(counts - PROPERTIES, 1))).take(owners)
    weights = np.where(places < PROPERTIES, _WEIGHTS.take(places, mode="clip"), in_bag) * (tokens > 0)
    cells = (owners * 2 * WIDTH)[:, None] + _HASHES.take(tokens, 0)  # [t, SPREAD]; the upper half subtracts
    sums = np.bincount(cells.ravel(), weights.repeat(_SPREAD), len(packed) * 2 * WIDTH).reshape(-1, 2, WIDTH)
    return sums[:, 0] - sums[:, 1]


def _quantised(vectors: Array) -> Array:
    return np.rint(127 * vectors).astype(np.int8)


class Neighbours:
    """Keyed by row. It can be behind the catalogue, so what it finds must still be filtered."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._index = Index(
            ndim=WIDTH,
            metric="cos",
            dtype="i8",
            connectivity=_LINKS,
            expansion_add=_EFFORT_ADD,
            expansion_search=_EFFORT_SEARCH,
        )
        self._serials: Array = np.zeros(0, np.int64)  # at which each row was last taken in; 0 if it is out
        self._prints: Array = np.zeros(0, np.uint32)  # of the vector in the index; 0 if there is none
        self._read, self._unscanned, self._scanned_at = catalogue.edits.end, catalogue.size, -np.inf
        self._built = False
        self._kept = np.zeros((_KEPT, _KEPT_NEAR), np.int32)  # the latest searches, by the seed's serial
        self._kept_serials = np.zeros(_KEPT, np.int64)
        self._grower: Thread | None = None

    @property
    def growing(self) -> bool:
        return self._grower is not None and self._grower.is_alive()

    @property
    def whole(self) -> bool:
        return self._built and not self.growing and self._read == self._catalogue.edits.end

    def wait(self) -> None:
        if self._grower:
            self._grower.join()

    def vector(self, row: int) -> Array:
        """[WIDTH] as in the index. Zeros for an item of which nothing is known."""
        held = row < len(self._serials) and self._serials[row] == self._catalogue.serials[row]
        if held and self._prints[row] and not self.growing:
            return np.asarray(self._index.get(row, dtype="i8"))
        return _quantised(embed(self._catalogue, np.array([row]))[0])

    def near(self, vector: Array, count: int) -> tuple[Array, Array]:
        """Rows, the nearest first, and their cosines."""
        if self.growing or not len(self._index) or not vector.any():
            return np.zeros(0, np.intp), np.zeros(0)
        found = self._index.search(vector, count, threads=1)
        return found.keys.astype(np.intp), 1 - found.distances

    def of(self, seeds: Array, rng: np.random.Generator) -> Array:
        """Rows near the last seed and a few others, by turns. One search at most; the rest are recalled."""
        serials = self._catalogue.serials.take(seeds)
        places = serials % _KEPT
        known = places[self._kept_serials.take(places) == serials].tolist()[::-1]
        is_new = known[:1] != [places[-1]]
        if is_new or len(known) < _KEPT_SEEDS or rng.random() < _REFRESHED:
            seed = -1 if is_new else int(rng.random() * len(seeds))
            found, cosines = self.near(self.vector(int(seeds[seed])), _KEPT_NEAR)
            if len(found := found[cosines > UNRELATED]):
                place = int(places[seed])
                self._kept[place], self._kept_serials[place] = found[-1], serials[seed]
                self._kept[place, : len(found)] = found
                known.insert(0 if is_new else 1, place)
        return self._kept.take(list(dict.fromkeys(known))[:_KEPT_SEEDS], 0).T.ravel()

    def step(self, now: float) -> bool:
        """Take in the latest edits, or else go on with a scan from the last row. Returns if it did either."""
        catalogue, edits = self._catalogue, self._catalogue.edits
        if self.growing:
            return False
        self._serials, self._prints = (grown(a, catalogue.capacity) for a in (self._serials, self._prints))
        if self._read < edits.start:  # the log has run over
            self._read, self._unscanned, self._built = edits.end, catalogue.size, False
        if self._read < edits.end:
            self._read += self._update(edits.read(self._read, _LOOKS // 8), now)
            return True
        if not self._unscanned and abs(now - self._scanned_at) >= _RESCAN_S:  # for items that have expired
            self._unscanned = catalogue.size
        if self._unscanned:
            rows = np.arange(self._unscanned - 1, max(0, self._unscanned - _LOOKS) - 1, -1)
            self._unscanned -= self._update(rows, now)
            self._scanned_at = now
            return True
        self._built = True
        return False

    def _update(self, rows: Array, now: float) -> int:
        """Returns how many of these rows, from the first on, are now up to date."""
        catalogue = self._catalogue
        live = catalogue.listed[rows] & (catalogue.expires[rows] > now) & np.isnan(catalogue.ad_values[rows])
        serials = catalogue.serials[rows] * live
        (stale,) = (serials != self._serials[rows]).nonzero()
        done = int(stale[_ADDS]) if len(stale) > _ADDS else len(rows)
        if len(stale):
            rows, first = np.unique(rows[stale[:_ADDS]], return_index=True)
            self._serials[rows] = serials = serials[stale[first]]
            self._replace(rows, _quantised(embed(catalogue, rows) * (serials > 0)[:, None]))
        return done

    def _replace(self, rows: Array, vectors: Array) -> None:
        # Most edits leave the vector as it was, and the graph wears with each removal.
        prints, held = (vectors.view(np.uint32) @ _PRINT | 1) * vectors.any(axis=1), self._prints[rows]
        self._prints[rows] = prints
        if len(gone := rows[(prints != held) & (held > 0)]):
            self._index.remove(gone, threads=1)
        if not (new := (prints != held) & (prints > 0)).any():
            return

        def add() -> None:
            self._index.add(rows[new], vectors[new], threads=1)

        if _GROWS_AT_ONCE <= self._index.capacity < len(self._index) + new.sum():
            # usearch now copies its tables, without the GIL. Nothing may search it until that is done.
            self._grower = Thread(target=add, daemon=True)
            self._grower.start()
        else:
            add()
