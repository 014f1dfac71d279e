"""What the commands that read a log share: naming its bad lines, progress, and tables."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from tidefeed.core.settings import Settings
from tidefeed.lab.evaluation.tables import Table
from tidefeed.lab.history import History

_NAMED_PROBLEMS = 10


def read_history(path: Path, settings: Settings, *, any_surface: bool = False) -> History:
    history = History(path, settings, any_surface=any_surface)
    problems = history.file.problems
    for problem in problems[:_NAMED_PROBLEMS]:
        print(f"skipped {problem}", file=sys.stderr)
    if len(problems) > _NAMED_PROBLEMS:
        print(f"skipped {len(problems) - _NAMED_PROBLEMS:,} more lines", file=sys.stderr)
    return history


@contextmanager
def progress_bar(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(doing, total=total)
        yield lambda done: progress.advance(task, done)


def print_tables(tables: Iterable[Table], notes: Iterable[str]) -> None:
    for table in tables:
        lines = [table.head, *table.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        print(f"\n{table.title}")
        for line in lines:
            print("   ".join(map(str.ljust, line, widths)).rstrip())
    if notes := [f"- {note}" for note in notes]:
        print("", *notes, sep="\n")
