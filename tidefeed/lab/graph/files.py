"""Readers of triples, entity names and ready-made vectors. A bad row is refused by its line."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.errors import InvalidEventError, TidefeedError
from tidefeed.features.linking import words_of
from tidefeed.lab.convert.cells import expected, identifier, within, words
from tidefeed.lab.convert.files import checked, read_lines
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.tables import Column, Row, Source, Table, column_key
from tidefeed.lab.graph.build import Embedding, Triple

_TRIPLE = {
    "head": Column(["head", "head_id", "subject", "source", "from", "h"], required=True),
    "relation": Column(["relation", "relation_id", "predicate", "property", "rel", "r"], required=True),
    "tail": Column(["tail", "tail_id", "object", "target", "to", "t"], required=True),
    "confidence": Column(["confidence", "conf", "score", "probability"]),
}
_NAME = {
    "id": Column(["entity_id", "id", "wikidata_id", "qid", "entity"], required=True),
    "name": Column(["name", "entity_name", "label", "alias", "mention"], required=True),
}


def _table(path: Path, source: Source, columns: Mapping[str, Column]) -> Table:
    """By its header if it has one, and otherwise with the columns in order."""
    try:
        table = Table(path, source, columns)
    except TidefeedError:
        table = Table(path, source, columns, headless=True)
        known = {column_key(name) for column in columns.values() for name in column.names if len(name) > 3}
        first = [column_key(row.text(role) or "") for row in table.sample[:1] for role in columns]
        if sum(cell in known for cell in first) >= 2:
            raise  # it has a header after all, with a column missing
    else:
        if unused := [n for i, n in enumerate(table.header) if n.strip() and i not in table.places.values()]:
            source.report.note(f"{path}: left out the columns {', '.join(unused)}")
    return table


def read_triples(path: Path, source: Source) -> Iterator[Triple]:
    table = _table(path, source, _TRIPLE)

    def share(text: str) -> float:
        return table.number(text[:-1].strip()) / 100 if text.endswith("%") else table.number(text)

    def triple(row: Row) -> Triple:
        head, relation, tail = (row.need(part, identifier) for part in ("head", "relation", "tail"))
        confidence = row.get("confidence", within(share, 0, 1))
        if confidence is None:
            source.report.note("{} triples give no confidence, and count as certain")
        return head, relation, tail, np.inf if confidence is None else confidence

    return table.read(triple)


def read_names(path: Path, source: Source) -> Iterator[tuple[str, str]]:
    return _table(path, source, _NAME).read(lambda row: (row.need("id", identifier), row.need("name", words)))


def _vector(cells: list[bytes], width: int) -> Array:
    with suppress(ValueError):
        vector = np.array(cells, float)
        if len(vector) == (width or len(vector)) > 0 and (np.abs(vector) < 1e15).all():
            return vector.astype(np.float32)
    raise expected(f"a key and {width or 'then its'} numbers, with spaces or tabs between and decimal points")


def _vectors(path: Path, report: Report, *, phrases: bool = False) -> Iterator[tuple[str, Array]]:
    """Text with one key and its numbers to a line: MIND's .vec, GloVe, or word2vec with its line of sizes.

    With `phrases` a key may hold spaces, as a few of GloVe's do.
    """
    width = 0
    for number, line in read_lines(path, report):
        try:
            cells = checked(line).split()
            if not width and len(cells) == 2 and all(map(bytes.isdigit, cells)):
                width = int(cells[1])
            elif cells:
                report.rows[path] += 1
                cut = max(1, len(cells) - width) if phrases and width else 1
                vector = _vector(cells[cut:], width)
                width = len(vector)
                yield b" ".join(cells[:cut]).decode(), vector
        except InvalidEventError as error:
            report.refuse(f"{path}, line {number}", error)


def _embedding(path: Path, vectors: Mapping[str, Array], report: Report) -> Embedding:
    if not vectors:
        raise TidefeedError(next(iter(report.refusals), f"{path}: has no vectors"))
    return Embedding(list(vectors), np.array(list(vectors.values())))


def read_entity_vectors(path: Path, report: Report) -> Embedding:
    kept: dict[str, Array] = {}
    for entity, vector in _vectors(path, report):
        if not np.array_equal(kept.setdefault(entity, vector), vector):
            raise TidefeedError(f"{path}: {entity} has two different vectors; keep one")
    return _embedding(path, kept, report)


def read_word_vectors(path: Path, report: Report, most: int) -> Embedding:
    """These files put common words first, so the first are kept, and the first spelling of each."""
    kept: dict[str, Array] = {}
    for word, vector in _vectors(path, report, phrases=True):
        if " " not in word and len(parts := words_of(word)) == 1:
            kept.setdefault(parts[0], vector)
        else:
            report.note("{} word vectors were left out, since no title has their key as one word")
        if len(kept) == most:
            break
    return _embedding(path, kept, report)
