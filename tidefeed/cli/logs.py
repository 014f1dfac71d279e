"""Commands that make event files."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tidefeed.cli.options import Bootstrap, Config, settings_from, stop_on_signals
from tidefeed.core.errors import TidefeedError

if TYPE_CHECKING:
    from tidefeed.lab.convert.report import Report

app = typer.Typer()


class Format(StrEnum):
    table = "table"
    csv = "csv"
    tsv = "tsv"
    parquet = "parquet"
    kuairand = "kuairand"
    mind = "mind"
    obd = "obd"
    dkn = "dkn"
    metarank = "metarank"


def _column(holds: str) -> typer.models.OptionInfo:
    return typer.Option(help=f"table: {holds}", metavar="COLUMN")


def _features(about: str) -> typer.models.OptionInfo:
    return typer.Option(help=f"table: columns about {about}. NAME:text keeps digits as codes.", metavar="A,B")


Output = Annotated[Path, typer.Option("--output", "-o", help="The event file to write.")]


@app.command()
def convert(
    format: Annotated[Format, typer.Argument(case_sensitive=False)],
    path: Annotated[Path, typer.Argument(help="A file, which may be gzipped, or its folder.")],
    output: Output,
    user: Annotated[str | None, _column("the user's id.")] = None,
    item: Annotated[str | None, _column("the item's id.")] = None,
    time: Annotated[str | None, _column("when the row happened.")] = None,
    label: Annotated[
        str | None, typer.Option("--label", "--click", help="table: 1 if clicked, else 0.", metavar="COLUMN")
    ] = None,
    kind: Annotated[str | None, _column("in place of a label, a word: impression, click, like...")] = None,
    request: Annotated[str | None, _column("the list's id. Without it, a user and a time make one.")] = None,
    position: Annotated[str | None, _column("the item's place in its list.")] = None,
    propensity: Annotated[str | None, _column("the chance that the logger put the item there.")] = None,
    dwell: Annotated[str | None, _column("how long a click lasted.")] = None,
    click_time: Annotated[str | None, _column("when a labelled click came.")] = None,
    title: Annotated[str | None, _column("the item's title.")] = None,
    category: Annotated[str | None, _column("the item's category.")] = None,
    item_features: Annotated[list[str] | None, _features("the item")] = None,
    user_features: Annotated[list[str] | None, _features("the user")] = None,
    context: Annotated[list[str] | None, _features("the request")] = None,
    dwell_unit: Annotated[
        Literal["ms", "s"] | None, typer.Option(help="table: unless its name says.")
    ] = None,
    first_position: Annotated[int | None, typer.Option(help="table: the top slot.", min=0, max=1)] = None,
    timezone: Annotated[str | None, typer.Option(help="For times with no zone.", metavar="ZONE")] = None,
    day_first: Annotated[
        bool | None, typer.Option("--day-first/--month-first", help="In 01/02/2024.")
    ] = None,
    time_format: Annotated[str | None, typer.Option(help="As for strptime, or `epoch`.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="The mark in 1.234.")] = None,
    refused: Annotated[
        Path | None, typer.Option(help="A new file for every refusal.", metavar="FILE")
    ] = None,
) -> None:
    """Turn a public log, or your own table, into an event file. Columns with usual names need no flag."""
    from tidefeed.lab import convert as logs
    from tidefeed.lab.convert.columns import Columns
    from tidefeed.lab.convert.spelling import Spelling, find_zone

    roles = {"user": user, "item": item, "time": time, "label": label, "kind": kind, "request": request}
    roles |= {"position": position, "propensity": propensity, "dwell": dwell, "click_time": click_time}
    roles |= {"title": title, "category": category}
    groups = {"item": item_features, "user": user_features, "context": context}
    columns = Columns(
        {role: name for role, name in roles.items() if name is not None},
        {group: list(filter(None, ",".join(names).split(","))) for group, names in groups.items() if names},
        dwell_unit,
        first_position,
    )
    mark = {"point": ".", "comma": ",", None: None}[decimal]
    spelling = Spelling(find_zone(timezone) if timezone else None, day_first, time_format, mark)
    with _reporting(output, refused) as report:
        logs.convert(format, path, output, columns, spelling, report)
    _warn_of_kinds(report)


@app.command()
def export(
    output: Output,
    bootstrap: Bootstrap = None,
    config: Config = None,
    since: Annotated[
        str | None, typer.Option(help="Leave out lists that began earlier.", metavar="TS")
    ] = None,
) -> None:
    """Write a deployment's events as an event file, with the propensities of the lists that it served."""
    from tidefeed.core.times import parse_time
    from tidefeed.lab.convert import live

    settings, start = settings_from(config, bootstrap), parse_time(since, "--since") if since else 0.0
    with _reporting(output, None) as report:
        live.export(settings, output, start, report)


@contextmanager
def _reporting(output: Path, refused: Path | None) -> Iterator["Report"]:
    from tidefeed.lab.convert.report import Report

    stop_on_signals()
    report = Report()
    with ExitStack() as stack:
        if refused:
            try:
                report.all_refusals = stack.enter_context(refused.open("x", encoding="utf-8"))
            except OSError as error:
                raise TidefeedError(f"--refused {refused}: {error.strerror}; name a new file") from None
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
            task = bar.add_task("starting", total=None)
            report.progress = lambda stage, done, total: bar.update(
                task, description=escape(stage), completed=done, total=total
            )
        yield report
    _summarise(report, output, refused)


def _summarise(report: "Report", output: Path, refused: Path | None) -> None:
    from tidefeed.core.times import format_time

    for refusal in report.refusals:
        print(f"refused {refusal}", file=sys.stderr)
    if more := report.refused - len(report.refusals):
        print(f"and {more:,} more; {refused or '--refused FILE'} lists them all", file=sys.stderr)
    for path, rows in report.rows.items():
        print(f"read {path}: {rows:,} rows")
    for note, count in report.notes.items():
        print(note.replace("{}", f"{count:,}", 1) if note.startswith("{}") else note)
    order = ("item", "user", "request", "impression", "click", "return")
    counts = ", ".join(f"{report.events[k]:,} {k}s" for k in order if k != "return" or report.events[k])
    first, last = map(format_time, report.span)
    print(f"wrote {output}: {counts}, from {first} to {last}; {report.refused:,} refused")


def _warn_of_kinds(report: "Report") -> None:
    if not report.kinds:
        print("the log has no clicks, so there is nothing to learn or evaluate from it")
    elif set(report.kinds) != {"click"}:
        from tidefeed.core.settings import LearningSettings

        print("clicks by kind: " + ", ".join(f"{n:,} {kind}" for kind, n in report.kinds.most_common(20)))
        if unpaid := sorted(set(report.kinds) - set(LearningSettings().rewards))[:20]:
            print(f"give {', '.join(unpaid)} a value under [learning.rewards], or they will be refused")
