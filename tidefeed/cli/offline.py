"""Commands that learn from an event file, without a broker."""

import typer

app = typer.Typer()
