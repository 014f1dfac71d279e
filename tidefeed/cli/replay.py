"""`tidefeed replay`: an event file through a deployment, with progress and a summary."""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from tidefeed.cli.broker import free_port
from tidefeed.cli.deployment import Deployment
from tidefeed.cli.report import print_status
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import Settings
from tidefeed.core.times import format_time
from tidefeed.features.transitions import REPEATS_S
from tidefeed.lab.driver import Driver
from tidefeed.lab.eventfile import EventFile

_NAMED_PROBLEMS = 10


def run_replay(settings: Settings, path: Path, step_s: float, *, own_deployment: bool) -> None:
    file = EventFile(path)
    for problem in file.problems[:_NAMED_PROBLEMS]:
        print(f"skipped {problem}", file=sys.stderr)
    if not len(file):
        raise TidefeedError(f"{path} has no events; each line is one JSON object with `type` and `ts`")
    with ExitStack() as stack:
        if own_deployment:
            named = "bootstrap" in settings.kafka.model_fields_set
            deployment = stack.enter_context(Deployment(settings, None if named else free_port()))
            driver = stack.enter_context(Driver(deployment.settings.kafka, deployment.supervisor.tend))
        else:
            driver = stack.enter_context(Driver(settings.kafka))
        if not driver.driven:
            print("This deployment was not started with --driven-clock, so its windows close in real time.")
        elif file.first + REPEATS_S <= driver.monitor.clock:
            raise TidefeedError(
                f"{path} starts at {format_time(file.first)}, and the deployment's clock has reached "
                f"{format_time(driver.monitor.clock)}; replay it into a new deployment"
            )
        began = time.monotonic()
        answers = _play(driver, file, step_s)
        driver.finish(file.last + settings.learning.click_window_s + 1)
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in answers.most_common())
        print(f"Replayed {len(file):,} events in {time.monotonic() - began:.0f} s.")
        print(f"{answers.total():,} requests were answered" + (f": {kinds}." if kinds else "."), end="\n\n")
        print_status(driver.monitor.status())
    if file.problems:
        raise TidefeedError(f"{len(file.problems):,} lines of {path} were skipped; the first are named above")


def _play(driver: Driver, file: EventFile, step_s: float) -> Counter[str]:
    answers: Counter[str] = Counter()
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("replaying", total=len(file))
        for start, events in file.steps(step_s):
            for answer in driver.play(start, events):
                fallback = answer.fallback and f"by the fallback {answer.fallback}"
                answers["with an error" if answer.error else fallback or f"by {answer.model}"] += 1
            progress.advance(task, len(events))
    return answers
