"""Commands that learn from an event file, without a broker."""

from pathlib import Path
from typing import Annotated

import typer

from tidefeed.cli.options import Config, Json, settings_from

app = typer.Typer()

Events = Annotated[Path, typer.Argument(help="An event file, which may be unsorted or end in .gz.")]
Models = Annotated[
    list[str] | None,
    typer.Option(
        help="A model, as drn or drn:gamma=0. Repeat it to compare several. [default: as in the settings]",
        metavar="M",
    ),
]
Seed = Annotated[int | None, typer.Option(help="In place of learning.seed.", min=0)]


@app.command()
def evaluate(
    events: Events,
    model: Models = None,
    test_from: Annotated[
        str | None, typer.Option(help="Where the test starts. [default: the last 30% of lists]", metavar="TS")
    ] = None,
    test_until: Annotated[str | None, typer.Option(help="Where it stops.", metavar="TS")] = None,
    label: Annotated[
        str | None,
        typer.Option(help="Count only this kind of click. [default: any positive reward]", metavar="KIND"),
    ] = None,
    k: Annotated[
        list[int] | None, typer.Option("--k", help="A cut-off; repeat it for more. [default: 5, 10]", min=1)
    ] = None,
    scores: Annotated[
        Path | None, typer.Option(help="Write the first model's answer to each test request.", metavar="FILE")
    ] = None,
    json: Json = False,
    config: Config = None,
    seed: Seed = None,
) -> None:
    """Test, then train, on each request of a log in time order, beside the baselines."""
    settings = settings_from(config, None, learning=seed is not None and {"seed": seed})

    from tidefeed.cli.evaluate import run_evaluate, test_period
    from tidefeed.cli.history import read_history
    from tidefeed.lab.evaluation.run import Plan

    history = read_history(events, settings, any_surface=True)
    plan = Plan(test_period(history, test_from, test_until), model or (), label, k or (5, 10))
    run_evaluate(history, settings, plan, scores, as_json=json)
