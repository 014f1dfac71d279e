"""`tidefeed evaluate`: the test period, the files that it writes, and what it prints."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from tidefeed.cli.history import print_tables, progress_bar
from tidefeed.cli.report import print_json
from tidefeed.core.errors import TidefeedError
from tidefeed.core.settings import Settings
from tidefeed.core.times import parse_time
from tidefeed.lab.evaluation.prequential import Period
from tidefeed.lab.evaluation.report import render
from tidefeed.lab.evaluation.run import Plan, Trial
from tidefeed.lab.evaluation.tables import headline, tables
from tidefeed.lab.history import History

_TRAINING_SHARE = 0.7


def period_of(history: History, start: str | None, end: str | None) -> Period:
    until = math.inf if end is None else parse_time(end, "--test-until")
    if start is not None:
        return Period(parse_time(start, "--test-from"), until)
    times = [logged.ts for logged in history.lists if logged.ts < until] or [until]
    return Period(times[int(_TRAINING_SHARE * len(times))], until)


@contextmanager
def _output(path: Path | None, log: Path) -> Iterator[BinaryIO | None]:
    if path is None:
        yield None
        return
    try:
        if path.exists() and path.samefile(log):
            raise TidefeedError(f"{path} is the event file; choose another name for the output")
        with path.open("wb") as file:
            yield file
    except OSError as error:
        raise TidefeedError(f"cannot write {path}: {error.strerror}") from None


def run_evaluate(
    history: History,
    settings: Settings,
    plan: Plan,
    scores: Path | None,
    report: Path | None,
    *,
    as_json: bool,
) -> None:
    trial = Trial(history, settings, plan)
    with (
        _output(scores, history.file.path) as lines,
        _output(report, history.file.path) as page,
        progress_bar("evaluating", history.size * len(trial.contenders)) as progress,
    ):
        evaluation = trial.run(
            lambda answer: lines and lines.write(msgspec.json.encode(answer) + b"\n"), progress
        )
        if page:
            page.write(render(evaluation).encode())
    if as_json:
        return print_json(evaluation)
    print(headline(evaluation))
    print_tables(tables(evaluation), evaluation.notes)
