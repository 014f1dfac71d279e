"""One evaluation: several models on one log, beside the baselines."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tidefeed.core.codec import Array
from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Recommendation
from tidefeed.core.settings import Settings
from tidefeed.core.times import format_time
from tidefeed.lab.evaluation.bootstrap import Figure, figure
from tidefeed.lab.evaluation.contenders import BASELINES, baseline_surface, contender
from tidefeed.lab.evaluation.metrics import Ranking
from tidefeed.lab.evaluation.prequential import Period, ask, play, whole
from tidefeed.lab.evaluation.rows import Rows, rows_of
from tidefeed.lab.evaluation.summary import Judge, Point, curve
from tidefeed.lab.history import History, Logged
from tidefeed.lab.loop import Loop

REFERENCE = "trending"


@dataclass
class Plan:
    test: Period
    models: Sequence[str] = ()  # none for those in the settings
    label: str | None = None
    cutoffs: Sequence[int] = (5, 10)
    from_start: bool = False  # the learning curves also cover the time before the test
    only: Callable[[Logged], bool] = lambda _: True  # narrows the test further


class Result(Struct):
    metrics: dict[str, Figure]
    over_trending: dict[str, Figure]  # paired differences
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


@dataclass
class _Sheet:
    scores: Array  # [rows] NaN where the item was not a live candidate
    fallbacks: Counter[str] = field(default_factory=Counter)
    cpu_s: float = 0.0


class Trial:
    """Checks the plan against the log at once, so that a mistake does not cost a whole run."""

    def __init__(self, history: History, settings: Settings, plan: Plan) -> None:
        self._history, self._plan, self._seed = history, plan, settings.learning.seed
        if plan.label is not None and plan.label not in settings.learning.rewards:
            kinds = ", ".join(settings.learning.rewards)
            raise TidefeedError(f'--label "{plan.label}" is not a kind of click; use one of {kinds}')
        surfaces = {logged.surface for logged in history.lists}
        self.contenders = {spec: contender(settings, spec, surfaces) for spec in plan.models}
        if not self.contenders:
            own = contender(settings, None, surfaces)
            self.contenders = {"+".join(sorted({own.surfaces[name].model for name in surfaces})): own}
        self._rows = rows_of(history.lists, settings.learning.rewards, plan.label)
        self._tested = np.array([logged.ts in plan.test and plan.only(logged) for logged in history.lists])
        self._numbers = {id(logged): number for number, logged in enumerate(history.lists)}
        self._starts = self._rows.lists.searchsorted(np.arange(len(history.lists))).tolist()
        self._check(self._rows.select(self._tested[self._rows.lists]))

    def _check(self, rows: Rows) -> None:
        path, lists = self._history.file.path, self._history.lists
        if not self._tested.any():
            raise TidefeedError(
                f"{path} has no request in the test period; its requests run from {format_time(lists[0].ts)} "
                f"to {format_time(lists[-1].ts)}, so choose --test-from between those"
            )
        if not len(rows):
            raise TidefeedError(
                f"no candidate of a test request in {path} was shown; check that impressions carry their "
                "request's request_id, and that their items are its candidates and have not expired"
            )
        if not (rows.gains > 0).any():
            raise TidefeedError(
                f"none of the {len(rows):,} items shown in the test period of {path} has a "
                f"{self._plan.label or 'click'}, so there is nothing to rank; check that the log has clicks, "
                "with their impression's request_id"
            )
        if (rows.gains > 0).all():
            raise TidefeedError(
                f"all {len(rows):,} items shown in the test period of {path} were clicked, so there is "
                "nothing to compare; add impressions of what was shown and not clicked"
            )

    def run(
        self,
        write: Callable[[Recommendation], object] = lambda _: None,
        progress: Callable[[int], None] = lambda _: None,
    ) -> Evaluation:
        """`write` gets the first model's answer to each test request."""
        sheets: dict[str, _Sheet] = {}
        riders = [name for name in BASELINES if name not in self.contenders]
        for name, settings in self.contenders.items():
            sheets |= self._play(name, settings, riders, write, progress)
            riders, write = [], lambda _: None
        return self._judge({name: sheets[name] for name in (*self.contenders, *BASELINES)})

    def _play(
        self,
        name: str,
        settings: Settings,
        riders: list[str],
        write: Callable[[Recommendation], object],
        progress: Callable[[int], None],
    ) -> dict[str, _Sheet]:
        """Baselines learn nothing, so they ride along and read this loop's counters."""
        sheets = {each: _Sheet(np.full(len(self._rows), np.nan)) for each in (name, *riders)}
        began, loop = time.process_time(), Loop(settings)
        played = play(self._history, loop, self._plan.test, progress, from_start=self._plan.from_start)
        for logged, request, answer in played:
            number, answers = self._numbers[id(logged)], {name: answer}
            for rider in riders:
                theirs = replace(request, surface=baseline_surface(rider))
                answers[rider] = whole(loop, theirs, ask(loop, theirs))
            for each, given in answers.items():
                scores = {item.item_id: item.score for item in given.items}
                start = self._starts[number]
                found = [scores.get(item, np.nan) for item in logged.shown]
                sheets[each].scores[start : start + len(found)] = found
            if self._tested[number]:
                write(answer)
                if answer.fallback:
                    sheets[name].fallbacks[answer.fallback] += 1
        sheets[name].cpu_s = time.process_time() - began
        return sheets

    def _judge(self, sheets: dict[str, _Sheet]) -> Evaluation:
        plan, tested = self._plan, self._tested[self._rows.lists]
        scored = ~np.isnan([sheet.scores for sheet in sheets.values()]).any(axis=0)
        rows, whole_log = self._rows.select(scored & tested), self._rows.select(scored)
        self._check(rows)
        judge = Judge(rows, self._history.items, plan.cutoffs, self._seed)
        draws = {name: judge.draws(sheet.scores[scored & tested]) for name, sheet in sheets.items()}
        results = {
            name: Result(
                {metric: figure(values) for metric, values in draws[name].items()},
                {m: figure(draws[name][m] - draws[REFERENCE][m]) for m in ("pooled_auc", "list_auc")},
                dict(sheet.fallbacks),
                sheet.cpu_s,
                curve(whole_log, sheet.scores[scored]),
            )
            for name, sheet in sheets.items()
        }
        ranking = Ranking(rows.lists, rows.gains, np.zeros(len(rows)))
        counts = {
            "requests": int(self._tested.sum()),
            "users": len(np.unique(rows.users)),
            "shown": len(rows),
            "positive": int((rows.gains > 0).sum()),
            "lists_with_a_positive": int((ranking.positives > 0).sum()),
            "lists_with_both_labels": int((~np.isnan(ranking.auc())).sum()),
            "shown_but_not_scored": int((tested & ~scored).sum()),
            "skipped_lines": len(self._history.file.problems),
        }
        until = min(plan.test.end, self._history.file.last)
        path = self._history.file.path.name
        return Evaluation(
            path, plan.test.start, until, plan.label, self._seed, counts, results, _notes(counts, results)
        )


def _notes(counts: dict[str, int], results: dict[str, Result]) -> list[str]:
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
    if counts["skipped_lines"]:
        notes.append(f"{counts['skipped_lines']:,} lines of the log were skipped.")
    return notes
