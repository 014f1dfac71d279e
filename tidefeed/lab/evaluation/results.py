"""What an evaluation finds. `--json` prints these."""

from msgspec import Struct

from tidefeed.lab.evaluation.bootstrap import Figure
from tidefeed.lab.evaluation.summary import Point

REFERENCE = "trending"
_FEW_ROWS, _MUCH = 100, 0.1


class Result(Struct):
    metrics: dict[str, Figure]
    over_trending: dict[str, Figure]  # paired differences
    episodes: dict[str, Figure]
    off_policy: dict[str, dict[str, Figure]]  # by scope
    fallbacks: dict[str, int]  # test requests that the model did not rank, by reason
    cpu_s: float
    curve: list[Point]


class Evaluation(Struct):
    log: str
    test_from: float
    test_until: float
    label: str | None
    seed: int
    counts: dict[str, int]
    models: dict[str, Result]
    notes: list[str]


def notes_on(counts: dict[str, int], results: dict[str, Result]) -> list[str]:
    """What a reader must know before trusting the figures."""
    notes = [
        f"{name} did not rank {count:,} test requests ({reason}), and trending stood in."
        for name, result in results.items()
        for reason, count in result.fallbacks.items()
    ]
    if counts["shown_but_not_scored"]:
        notes.append(
            f"{counts['shown_but_not_scored']:,} shown items are left out: they were not candidates of their "
            "request, or were hidden, expired or excluded."
        )
    if not counts["lists_with_both_labels"]:
        notes.append("No test list has both a positive and a skipped item, so read the pooled AUC alone.")
    if counts["propensities_without_candidates"]:
        notes.append(
            f"{counts['propensities_without_candidates']:,} lists have propensities and no off-policy "
            "estimate, since their requests do not name all that the logger could have shown."
        )
    weak = [
        f"{name} ({scope})"
        for name, result in results.items()
        for scope, found in result.off_policy.items()
        if found["effective_rows"].value < _FEW_ROWS
        or found["unsupported"].low + found["clipped"].value > _MUCH
    ]
    if weak:
        notes.append(
            f"The log explores too little to support the off-policy estimates of {', '.join(weak)}: under "
            f"{_FEW_ROWS} effective rows, or over {_MUCH:.0%} unsupported or clipped."
        )
    if counts["skipped_lines"]:
        notes.append(f"{counts['skipped_lines']:,} lines of the log were skipped.")
    return notes
