"""Commands for knowledge graphs."""

import typer

app = typer.Typer()
