"""From triples, names and vectors to the knowledge that DKN reads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array

from tidefeed.core.codec import Array
from tidefeed.features.knowledge import Knowledge, Names, Vectors, keys_of
from tidefeed.features.linking import words_of

Triple = tuple[str, str, str, float]  # head, relation, tail, confidence
CONFIDENCE = 0.8
_NAME_WORDS = 12  # linking tries every run of a title's words up to the longest name


@dataclass(frozen=True)
class Embedding:
    ids: list[str]
    vectors: Array  # [ids, width]


@dataclass(frozen=True)
class Graph:
    ids: list[str]
    triples: Array  # [n, 3] distinct; the head and the tail are places in `ids`

    @classmethod
    def of(cls, triples: Iterable[Triple], confidence: float = CONFIDENCE) -> "Graph":
        """The triples above this confidence. Their order does not matter."""
        entities: dict[str, int] = {}
        relations: dict[str, int] = {}
        numbers = (
            seen.setdefault(name, len(seen))
            for head, relation, tail, sure in triples
            if sure > confidence
            for seen, name in ((entities, head), (relations, relation), (entities, tail))
        )
        found = np.fromiter(numbers, np.int64).reshape(-1, 3)
        for column, seen in enumerate((entities, relations, entities)):
            ranks = {name: rank for rank, name in enumerate(sorted(seen))}
            found[:, column] = np.array([ranks[name] for name in seen], np.int64)[found[:, column]]
        return cls(sorted(entities), np.unique(found, axis=0))

    def around(self, keys: Iterable[int]) -> "Graph":
        """These entities, their one-hop neighbours, and the triples among them all."""
        ends, kept = self.triples[:, ::2], np.isin(keys_of(self.ids), np.fromiter(keys, np.int64))
        kept[ends[kept[ends].any(1)]] = True
        triples = self.triples[kept[ends].all(1)]
        triples[:, ::2] = kept.cumsum()[triples[:, ::2]] - 1
        return Graph([name for name, keep in zip(self.ids, kept, strict=True) if keep], triples)

    def contexts(self, entities: Embedding) -> Embedding:
        """ē: the mean over the set of each entity's neighbours, in either direction, that have a vector."""
        places = {name: place for place, name in enumerate(entities.ids)}
        rows, ends = np.array([places.get(name, -1) for name in self.ids]), self.triples[:, ::2]
        own, other = np.concatenate([ends, ends[:, ::-1]]).T
        own, other = own[rows[other] >= 0], rows[other[rows[other] >= 0]]
        shape = len(self.ids), len(entities.ids)
        neighbours = coo_array((np.ones(len(own), bool), (own, other)), shape).tocsr().astype(np.float32)
        return Embedding(self.ids, neighbours @ entities.vectors / neighbours.sum(1).clip(1)[:, None])


def name_table(names: Iterable[tuple[str, str]]) -> Names | None:
    """From pairs of id and name. A name that two entities bear goes to the first."""
    entities: dict[tuple[str, ...], str] = {}
    for entity, name in names:
        if 0 < len(words := tuple(words_of(name))) <= _NAME_WORDS:
            entities.setdefault(words, entity)
    return Names.of(entities) if entities else None


def _fitter(vectors: Array, width: int) -> Callable[[Embedding], Vectors]:
    """Keeps at most `width` principal directions of these vectors, and scales their numbers to about 1."""
    basis = np.eye(vectors.shape[1])
    if vectors.shape[1] > width:
        basis = np.linalg.eigh(vectors.T.astype(float) @ vectors)[1][:, : -width - 1 : -1]
    basis = basis / (np.sqrt(np.square(vectors @ basis).mean()) or 1)
    return lambda embedding: Vectors.of(embedding.ids, embedding.vectors @ basis)


def assemble(embeddings: Mapping[str, Embedding], names: Names | None, width: int) -> Knowledge:
    """`embeddings` may have `entities`, with them `contexts`, and `words`."""
    tables = {}
    for part, embedding in embeddings.items():
        # One g serves entities and contexts, so they must stay in one space.
        model = embeddings["entities"] if part == "contexts" else embedding
        tables[part] = _fitter(model.vectors, width)(embedding)
    return Knowledge(**tables, names=names)
