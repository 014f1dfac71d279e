"""The command line. Each command imports what it needs, so that `--help` stays quick."""

import logging
import os
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tidefeed.cli import graphs, logs, models, offline, topics
from tidefeed.cli.options import Bootstrap, Config, Data, Driven, Json, Port, settings_from, stop_on_signals
from tidefeed.core.errors import TidefeedError

app = typer.Typer(
    help="A recommender that learns from a Kafka stream.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# How far each role yields the processor to the scorer, which a person is waiting for.
_ROLES = {
    "intake": ("tidefeed.consumers.intake:run", 5),
    "streams": ("tidefeed.streams.agent:run", 10),
    "scorer": ("tidefeed.consumers.scorer:run", 0),
    "trainer": ("tidefeed.consumers.trainer:run", 15),
    "web": ("tidefeed.web.server:run", 0),
}
Role = StrEnum("Role", list(_ROLES))  # type: ignore[misc]


@app.command()
def up(
    data: Data = None,
    port: Port = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
    driven_clock: Driven = False,
) -> None:
    """Run and supervise every role. Unless a cluster is named, run Apache Kafka too, on port 9092."""
    from tidefeed.cli.deployment import Deployment
    from tidefeed.core.worker import format_logs

    if port and bootstrap:
        raise TidefeedError("--port is for the local broker and --bootstrap for your own; give one of them")
    settings = settings_from(config, bootstrap, data=data, driven_clock=driven_clock)
    named = "bootstrap" in settings.kafka.model_fields_set
    format_logs("up", settings)
    stop_on_signals()
    try:
        with Deployment(settings, port or (None if named else 9092)) as deployment:
            kafka, web = deployment.settings.kafka.bootstrap, deployment.web_url
            print(
                f"ready: Kafka at {kafka}, web at {web} (dashboard), data and logs in {settings.data}",
                flush=True,
            )
            while True:
                deployment.supervisor.tend()
                time.sleep(0.1)
    except KeyboardInterrupt:
        print("stopped", flush=True)


@app.command()
def worker(
    role: Role,
    bootstrap: Bootstrap = None,
    data: Data = None,
    config: Config = None,
    leave_a_core: Annotated[
        bool, typer.Option("--leave-a-core", help="Keep off one core, for a scorer.")
    ] = False,
    driven_clock: Driven = False,
) -> None:
    """Run one role against a cluster. Start more to scale out."""
    target, niceness = _ROLES[role]
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle BLAS threads spin, and the matrices are tiny
    os.nice(niceness)
    if leave_a_core and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[1:] or cores)

    from pkgutil import resolve_name

    from tidefeed.core.worker import Worker

    Worker(role, settings_from(config, bootstrap, data=data, driven_clock=driven_clock)).run(
        resolve_name(target)
    )


@app.command()
def status(bootstrap: Bootstrap = None, config: Config = None, json: Json = False) -> None:
    """Show lag, model versions and totals, and say what is holding learning up."""
    from tidefeed.cli.report import print_json, print_status
    from tidefeed.core.status import Monitor

    with Monitor(settings_from(config, bootstrap).kafka) as monitor:
        (print_json if json else print_status)(monitor.status())


@app.command()
def user(
    user_id: str, bootstrap: Bootstrap = None, data: Data = None, config: Config = None, json: Json = False
) -> None:
    """Show all that is held on one person."""
    from tidefeed.cli.dossier import dossier
    from tidefeed.cli.report import print_json

    print_json(dossier(settings_from(config, bootstrap, data=data), user_id), indent=0 if json else 2)


@app.command()
def replay(
    events: Path,
    bootstrap: Bootstrap = None,
    data: Annotated[
        Path | None, typer.Option(help="Start a deployment here for the replay.", metavar="DIR")
    ] = None,
    config: Config = None,
    step: Annotated[
        float, typer.Option(help="Seconds of the log between two waits for the roles.", min=0.001)
    ] = 1800,
) -> None:
    """Run an event file through the topics in time order, driving the clock."""
    from tidefeed.cli.replay import run_replay

    stop_on_signals()
    settings = settings_from(config, bootstrap, data=data, driven_clock=data is not None)
    run_replay(settings, events, step, own_deployment=data is not None)


@app.command()
def demo(
    model: Annotated[str, typer.Option(help="drn, deers, dkn, deeppage or dear.")] = "drn",
    seconds: Annotated[float, typer.Option(help="How long the readers read.", min=1)] = 75,
    seed: Annotated[int, typer.Option(min=0)] = 1,
    port: Port = None,
) -> None:
    """Run everything with simulated people on a fast clock, and compare a model with two simple rules."""
    from tidefeed.cli.demo import run_demo

    stop_on_signals()
    run_demo(model, seconds, seed, port)


for group in (logs, offline, graphs, topics):
    app.add_typer(group.app)
app.add_typer(models.app, name="models")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    try:
        app()
    except TidefeedError as error:
        sys.exit(f"tidefeed: {error}")
