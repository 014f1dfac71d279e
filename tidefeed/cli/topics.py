"""Commands that show what the topics carry."""

from typing import Annotated

import typer

from tidefeed.cli.options import Bootstrap, Config, Json, settings_from

app = typer.Typer()


@app.command()
def schema(
    kind: Annotated[
        str | None,
        typer.Argument(
            metavar="[TYPE]",
            help="item, user, request, impression, click, return, recommendation or dead-letter.",
        ),
    ] = None,
) -> None:
    """Print the JSON Schema of one type of record, or of any event in a file."""
    from tidefeed.cli.report import print_json
    from tidefeed.core.schema import schema_of

    print_json(schema_of(kind), indent=2)


@app.command()
def tail(
    topic: Annotated[str, typer.Argument(help="Its name, with or without the prefix.")],
    last: Annotated[int, typer.Option("--last", "-n", min=0, help="How many records to show.")] = 10,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on with new records.")] = False,
    bootstrap: Bootstrap = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Show the latest records of any topic, internal ones too."""
    from contextlib import suppress

    from tidefeed.cli.tail import as_json, as_text, tail_records

    with suppress(KeyboardInterrupt):
        for record in tail_records(settings_from(config, bootstrap).kafka, topic, last, follow=follow):
            print((as_json if json else as_text)(record), flush=True)
