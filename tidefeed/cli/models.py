"""`tidefeed models`: the versions that are kept, and which of them serves."""

from typing import Annotated

import typer

from tidefeed.cli.options import Bootstrap, Config, Json, settings_from

app = typer.Typer(help="List model versions, and pin, roll back or resume a surface.")
SurfaceName = Annotated[str, typer.Option("--surface", help="As `tidefeed models` lists it.", metavar="NAME")]


@app.callback(invoke_without_command=True)
def listing(
    context: typer.Context, bootstrap: Bootstrap = None, config: Config = None, json: Json = False
) -> None:
    from tidefeed.cli.report import print_json
    from tidefeed.cli.rollout import Rollout, print_versions

    if context.invoked_subcommand is None:
        with Rollout(settings_from(config, bootstrap).kafka) as rollout:
            (print_json if json else print_versions)(rollout.listing())
    elif bootstrap or config:
        raise typer.BadParameter(f"give --bootstrap and --config after `{context.invoked_subcommand}`")


@app.command()
def pin(
    version: int, surface: SurfaceName = "default", bootstrap: Bootstrap = None, config: Config = None
) -> None:
    """Serve this version until `resume`. Training goes on."""
    from tidefeed.cli.rollout import Rollout

    with Rollout(settings_from(config, bootstrap).kafka) as rollout:
        print(rollout.pin(surface, version))


@app.command()
def rollback(surface: SurfaceName = "default", bootstrap: Bootstrap = None, config: Config = None) -> None:
    """Pin the version before the one that serves."""
    from tidefeed.cli.rollout import Rollout

    with Rollout(settings_from(config, bootstrap).kafka) as rollout:
        print(rollout.roll_back(surface))


@app.command()
def resume(surface: SurfaceName = "default", bootstrap: Bootstrap = None, config: Config = None) -> None:
    """Serve the newest version again, and each one after it."""
    from tidefeed.cli.rollout import Rollout

    with Rollout(settings_from(config, bootstrap).kafka) as rollout:
        print(rollout.resume(surface))
