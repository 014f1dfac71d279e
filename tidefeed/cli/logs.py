"""Commands that make event files."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


class Format(StrEnum):
    kuairand = "kuairand"


@app.command()
def convert(
    format: Format,
    path: Path,
    output: Annotated[Path, typer.Option("--output", "-o", help="The event file to write.")],
) -> None:
    """Turn a public log into an event file."""
    from tidefeed.lab import kuairand

    counts = kuairand.convert(path, output)
    print(f"wrote {output}: " + ", ".join(f"{count:,} {kind}s" for kind, count in counts.items()))
