"""Event files from other systems' logs and from a deployment's topics. docs/convert.md has the mappings."""

from pathlib import Path

from tidefeed.core.errors import TidefeedError
from tidefeed.lab.convert import dkn, kuairand, metarank, mind, obd, own
from tidefeed.lab.convert.columns import Columns
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.spelling import Spelling
from tidefeed.lab.convert.tables import Source
from tidefeed.lab.convert.writer import writing

_PUBLIC = {
    "kuairand": kuairand.read,
    "mind": mind.read,
    "obd": obd.read,
    "dkn": dkn.read,
    "metarank": metarank.read,
}


def convert(
    format: str,
    path: Path,
    output: Path,
    columns: Columns | None = None,
    spelling: Spelling | None = None,
    report: Report | None = None,
) -> Report:
    """Write the events of a public log, or for any other `format` those of a table."""
    columns, report = columns or Columns(), report or Report()
    source = Source(spelling or Spelling(), report, parquet=format == "parquet")
    if format in _PUBLIC and columns != Columns():
        raise TidefeedError(f"{format} has fixed columns; the column flags are for `convert table`")
    with writing(output, report) as writer:
        if format in _PUBLIC:
            _PUBLIC[format](path, source, writer)
        else:
            own.read(path, source, writer, columns)
        if not report.events:
            reason = f"The first refusal is {report.refusals[0]}" if report.refusals else "It has no rows."
            raise TidefeedError(f"{path}: no list or click could be read, so nothing was written. {reason}")
    return report
