"""The steps of `tidefeed graph`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tidefeed.core.codec import Array
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Item
from tidefeed.core.parsing import Parser
from tidefeed.features.cards import card_of, read_card
from tidefeed.features.knowledge import Knowledge, Names
from tidefeed.features.linking import link, words_of
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.tables import Source
from tidefeed.lab.eventfile import EventFile
from tidefeed.lab.graph import files
from tidefeed.lab.graph.build import Embedding, Graph, assemble, name_table


@dataclass(frozen=True)
class Inputs:
    triples: Path | None
    items: Path | None
    names: Path | None
    entity_vectors: Path | None
    context_vectors: Path | None
    word_vectors: Path | None

    def check(self) -> None:
        if not (self.triples or self.names or self.entity_vectors or self.word_vectors):
            raise TidefeedError("give a triples file, --entity-vectors, --word-vectors or --names")
        if self.context_vectors and not self.entity_vectors:
            raise TidefeedError("--context-vectors needs the --entity-vectors that they were made from")
        if self.items and not self.triples:
            raise TidefeedError("--items cuts a subgraph, so it needs a triples file")


def _linked(path: Path, names: Names | None) -> set[int]:
    """The keys of the entities that DKN will find in this file's items."""
    keys = set[int]()
    for item in EventFile(path).events(Parser({}, {})):
        if isinstance(item, Item):
            card = read_card(card_of(item, b""))
            keys.update(*link(words_of(card.title), card.entities, names))
    return keys


def _stop_at_refusals(report: Report) -> None:
    if report.refused:
        more = report.refused - len(report.refusals)
        lines = [*report.refusals, *[f"and {more:,} more"] * (more > 0)]
        raise TidefeedError("\n".join([*lines, "mend these rows, or leave them out with --skip-bad"]))


def _graph(path: Path, source: Source, confidence: float, check: Callable[[], None]) -> Graph:
    graph = Graph.of(files.read_triples(path, source), confidence)
    check()
    if not graph.ids:
        raise TidefeedError(f"{path}: has no triple with a confidence above {confidence:g}")
    _, relations, tails = (len(np.unique(column)) for column in graph.triples.T)
    source.report.note(
        f"{len(graph.triples):,} distinct triples of {len(graph.ids):,} entities and {relations:,} relations"
        + "; are its columns head, relation, tail? If not, give it a header" * (relations > tails)
    )
    return graph


def prepare(
    inputs: Inputs,
    source: Source,
    train: Callable[[Array], Array],
    *,
    width: int,
    confidence: float,
    most_words: int,
    skip_bad: bool,
) -> Knowledge:
    """`train` embeds numbered triples. Every file is read first, so that a mistake costs no training."""
    inputs.check()
    report, parts = source.report, dict[str, Embedding]()

    def check() -> None:
        if not skip_bad:
            _stop_at_refusals(report)

    names = name_table(files.read_names(inputs.names, source)) if inputs.names else None
    for part, path in (("entities", inputs.entity_vectors), ("contexts", inputs.context_vectors)):
        if path:
            parts[part] = files.read_entity_vectors(path, report)
            if parts[part].vectors.shape[1] != parts["entities"].vectors.shape[1]:
                raise TidefeedError(f"{path}: its vectors are not as wide as {inputs.entity_vectors}'s")
    if inputs.word_vectors:
        parts["words"] = files.read_word_vectors(inputs.word_vectors, report, most_words)
    check()
    if inputs.names and not names:
        raise TidefeedError(f"{inputs.names}: has no names; expected an id and a name on each line")
    if inputs.triples:
        graph = _graph(inputs.triples, source, confidence, check)
        if inputs.items:
            graph = graph.around(_linked(inputs.items, names))
            if not graph.ids:
                raise TidefeedError(
                    f"no item in {inputs.items} has an entity of {inputs.triples}; "
                    "check that both use the same ids, or give --names"
                )
            report.note(f"{len(graph.triples):,} triples of {len(graph.ids):,} entities are near the items")
        if "entities" not in parts:
            parts["entities"] = Embedding(graph.ids, train(graph.triples))
        elif set(graph.ids).isdisjoint(parts["entities"].ids):
            raise TidefeedError(f"{inputs.entity_vectors} and {inputs.triples} have no id in common")
        if "contexts" not in parts:
            parts["contexts"] = graph.contexts(parts["entities"])
    return assemble(parts, names, width)
