"""Commands that learn from an event file, without a broker."""

from pathlib import Path
from typing import Annotated

import typer

from tidefeed.cli.options import Bootstrap, Config, Data, Json, settings_from, stop_on_signals
from tidefeed.core.errors import TidefeedError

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
def train(
    events: Events,
    publish: Annotated[
        bool, typer.Option("--publish", help="Hand the result to a deployment, whether or not it is running.")
    ] = False,
    replace: Annotated[
        bool,
        typer.Option("--replace", help="Even if its model has learned from more lists than the log has."),
    ] = False,
    data: Data = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
    seed: Seed = None,
) -> None:
    """Learn a model, profiles and counters from a log, to start a deployment warm."""
    if (replace or bootstrap) and not publish:
        raise TidefeedError("--replace and --bootstrap are for a hand-over; add --publish")
    settings = settings_from(config, bootstrap, data=data, learning=seed is not None and {"seed": seed})

    from tidefeed.cli.train import run_train

    if publish:
        stop_on_signals()
    run_train(settings, events, publish=publish, overrule=replace)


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
    report: Annotated[Path | None, typer.Option(help="Write an HTML report.", metavar="FILE")] = None,
    episodes: Annotated[
        bool | None,
        typer.Option(
            help="Also re-rank whole visits, as the DEERS and DeepPage papers do. [default: for those]"
        ),
    ] = None,
    clip: Annotated[float, typer.Option(help="The largest off-policy weight.", min=1)] = 100,
    json: Json = False,
    config: Config = None,
    seed: Seed = None,
) -> None:
    """Test, then train, on each request of a log in time order, beside the baselines."""
    settings = settings_from(config, None, learning=seed is not None and {"seed": seed})

    from tidefeed.cli.evaluate import period_of, run_evaluate
    from tidefeed.cli.history import read_history
    from tidefeed.lab.evaluation.run import Plan

    history = read_history(events, settings, any_surface=True)
    period = period_of(history, test_from, test_until)
    plan = Plan(period, model or (), label, k or (5, 10), clip, episodes, from_start=report is not None)
    run_evaluate(history, settings, plan, scores, report, as_json=json)


@app.command()
def simulate(
    events: Events,
    model: Models = None,
    sessions: Annotated[int, typer.Option(help="How many users have a session.", min=1)] = 30,
    length: Annotated[
        list[int] | None,
        typer.Option(help="Items in a session; repeat it for more. [default: 100, 300]", min=1),
    ] = None,
    json: Json = False,
    config: Config = None,
    seed: Seed = None,
) -> None:
    """Fit a model of the users on half of a log, and let models that learned from the rest serve it."""
    settings = settings_from(config, None, learning=seed is not None and {"seed": seed})

    from tidefeed.cli.history import read_history
    from tidefeed.cli.simulate import run_simulate

    history = read_history(events, settings, any_surface=True)
    run_simulate(history, settings, model or (), sessions, length or (100, 300), as_json=json)
