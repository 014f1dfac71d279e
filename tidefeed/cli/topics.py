"""Commands that show what the topics carry."""

import typer

app = typer.Typer()
