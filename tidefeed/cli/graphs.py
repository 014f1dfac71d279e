"""Commands for knowledge graphs."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tidefeed.core.errors import TidefeedError

if TYPE_CHECKING:
    from tidefeed.core.codec import Array
    from tidefeed.features.knowledge import Knowledge
    from tidefeed.lab.convert.report import Report

app = typer.Typer()


def _file(holds: str) -> typer.models.OptionInfo:
    return typer.Option(help=holds, metavar="FILE")


@app.command()
def graph(
    output: Annotated[Path, typer.Option("--output", "-o", help="The file for a surface's `graph` setting.")],
    triples: Annotated[
        Path | None, typer.Argument(help="A table of head, relation, tail and, if known, confidence.")
    ] = None,
    items: Annotated[Path | None, _file("Events. Keep only their entities and those one hop away.")] = None,
    names: Annotated[Path | None, _file("A table of id and name, to link titles with no mentions.")] = None,
    entity_vectors: Annotated[Path | None, _file("Ready-made, in place of training.")] = None,
    context_vectors: Annotated[Path | None, _file("Ready-made, in place of the neighbours' mean.")] = None,
    word_vectors: Annotated[Path | None, _file("GloVe or word2vec text.")] = None,
    method: Annotated[
        Literal["transe", "transh", "transr", "transd"], typer.Option(case_sensitive=False)
    ] = "transd",
    width: Annotated[
        int, typer.Option(help="Wider ready-made vectors are reduced to it.", min=1, max=1024)
    ] = 32,
    epochs: Annotated[int, typer.Option(min=1)] = 100,
    margin: Annotated[float, typer.Option(min=0.001, max=1000)] = 1.0,
    learning_rate: Annotated[float, typer.Option(min=1e-9, max=1)] = 0.01,
    confidence: Annotated[float, typer.Option(help="Keep the triples above it.", min=0, max=1)] = 0.8,
    most_words: Annotated[int, typer.Option(help="Keep this many word vectors.", min=1)] = 50_000,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="The mark in a confidence.")
    ] = None,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Go on without unreadable rows.")] = False,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
) -> None:
    """Embed a knowledge graph for DKN, or pack ready-made vectors and entity names for it."""
    from tidefeed.core.codec import encode
    from tidefeed.lab.convert.spelling import Spelling
    from tidefeed.lab.convert.tables import Source
    from tidefeed.lab.graph.prepare import Inputs, prepare

    def train(numbered: "Array") -> "Array":
        from tidefeed.cli.history import progress_bar
        from tidefeed.models.translations import embed

        with progress_bar("training", epochs) as tick:
            vectors, loss = embed(
                numbered, method, width, epochs, margin=margin, rate=learning_rate, seed=seed, progress=tick
            )
        source.report.note(f"{method}: the loss is {loss:.3f} after {epochs} epochs; chance is {margin:g}")
        return vectors

    paths = triples, items, names, entity_vectors, context_vectors, word_vectors
    source = Source(Spelling(decimal={"point": ".", "comma": ",", None: None}[decimal]))
    partial = output.parent / f".{output.name}.partial"  # a trainer that starts now must not find half a file
    try:
        if output.exists() and any(path and path.exists() and output.samefile(path) for path in paths):
            raise TidefeedError(f"{output} is one of the inputs; choose another name for the output")
        partial.touch()
        try:
            knowledge = prepare(
                Inputs(*paths),
                source,
                train,
                width=width,
                confidence=confidence,
                most_words=most_words,
                skip_bad=skip_bad,
            )
            size = partial.write_bytes(encode(knowledge))
            partial.replace(output)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise TidefeedError(f"cannot write {output}: {error.strerror}") from None
    _summarise(source.report, knowledge)
    print(f"wrote {output}: {size / 1e6:.1f} MB, which each version of the model carries")


def _summarise(report: "Report", knowledge: "Knowledge") -> None:
    for refusal in report.refusals:
        print(f"refused {refusal}", file=sys.stderr)
    for path, rows in report.rows.items():
        print(f"read {path}: {rows:,} rows")
    for note, count in report.notes.items():
        print(note.format(f"{count:,}") if note.startswith("{}") else note)
    tables = {part: getattr(knowledge, part) for part in knowledge.__struct_fields__}
    kept = ", ".join(f"{len(table.keys):,} {part}" for part, table in tables.items() if table)
    print(f"kept {kept}; {report.refused:,} rows refused")
