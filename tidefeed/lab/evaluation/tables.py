"""An evaluation as tables of text, which the terminal and the HTML report both show."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tidefeed.core.times import format_time
from tidefeed.lab.evaluation.bootstrap import Figure
from tidefeed.lab.evaluation.results import REFERENCE, Evaluation

_NAMES = {"pooled_auc": "pooled AUC", "list_auc": "list AUC", "mrr": "MRR", "map": "MAP", "ndcg": "nDCG"}
_NAMES |= {
    "f1": "F1",
    "ils": "similarity",
    "ips": "IPS",
    "snips": "self-normalised IPS",
    "dr": "doubly robust",
}
_SCOPES = {"slot": "one slot, after the logged earlier ones", "list": "every slot"}


@dataclass
class Table:
    title: str
    head: list[str]
    rows: list[list[str]]


def show(figure: Figure, spec: str = ".4f") -> str:
    if math.isnan(figure.value):
        return "-"
    if isinstance(figure.value, int):
        return f"{figure.value:,}"
    interval = "" if math.isnan(figure.low) else f" [{figure.low:{spec}}, {figure.high:{spec}}]"
    return f"{figure.value:{spec}}{interval}"


def side_by_side(title: str, columns: Mapping[str, Mapping[str, Figure]], spec: str = ".4f") -> Table:
    rows = []
    for metric in next(iter(columns.values())):
        name, at, k = metric.partition("@")
        cells = [show(column[metric], spec) for column in columns.values()]
        rows.append([_NAMES.get(name, name.replace("_", " ")) + at + k, *cells])
    return Table(title, ["", *columns], rows)


def headline(evaluation: Evaluation) -> str:
    counts = evaluation.counts
    return (
        f"Tested from {format_time(evaluation.test_from)} to {format_time(evaluation.test_until)} on "
        f"{counts['requests']:,} requests by {counts['users']:,} users. Of {counts['shown']:,} shown items, "
        f"{counts['positive']:,} have a {evaluation.label or 'positive reward'}. "
        f"{counts['lists_with_a_positive']:,} lists have a positive, and "
        f"{counts['lists_with_both_labels']:,} have both labels. Brackets hold 95% intervals over users."
    )


def tables(evaluation: Evaluation) -> list[Table]:
    models = evaluation.models
    gains = {name: result.over_trending for name, result in models.items() if name != REFERENCE}
    found = [
        side_by_side(f"Gain over {REFERENCE}, on the same users", gains, "+.4f"),
        side_by_side("Ranking of the shown items", {name: result.metrics for name, result in models.items()}),
    ]
    if models[REFERENCE].episodes:
        title = f"Re-ranking {evaluation.counts['episodes']:,} visits, reading the logged feedback on the way"
        found.append(side_by_side(title, {name: result.episodes for name, result in models.items()}))
    for scope, words in _SCOPES.items():
        if columns := {name: r.off_policy[scope] for name, r in models.items() if scope in r.off_policy}:
            found.append(
                side_by_side(f"Off-policy reward per shown item, if the model filled {words}", columns)
            )
    return found
