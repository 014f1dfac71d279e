"""One evaluation: several models on one log, beside the baselines."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from tidefeed.core.errors import TidefeedError
from tidefeed.core.events import Recommendation
from tidefeed.core.settings import Settings
from tidefeed.core.times import format_time
from tidefeed.lab.evaluation.bootstrap import Figure, figure
from tidefeed.lab.evaluation.contenders import BASELINES, baseline_surface, contenders, new_loop
from tidefeed.lab.evaluation.episodes import CUTOFFS, episodes_of, page_size, rerank
from tidefeed.lab.evaluation.metrics import Ranking
from tidefeed.lab.evaluation.offpolicy import CLIP, Choices, has_propensities, names_its_choice
from tidefeed.lab.evaluation.prequential import Period, play
from tidefeed.lab.evaluation.results import REFERENCE, Evaluation, Result, notes_on
from tidefeed.lab.evaluation.rows import Rows, Sheet, first_rows, rows_of, scored_by_all
from tidefeed.lab.evaluation.summary import Judge, curve
from tidefeed.lab.history import History, Logged

_EPISODIC = {"deers", "deeppage"}  # whose papers test on episodes


@dataclass
class Plan:
    test: Period
    models: Sequence[str] = ()  # none for those in the settings
    label: str | None = None
    cutoffs: Sequence[int] = (5, 10)
    clip: float = CLIP
    episodes: bool | None = None  # None: if a model's paper has that test
    from_start: bool = False  # the learning curves also cover the time before the test
    only: Callable[[Logged], bool] = lambda _: True  # narrows the test further


@dataclass
class _Work:
    """What is gathered for one model as the log plays."""

    lists: Sheet
    episodes: Sheet
    choices: Choices = field(default_factory=Choices)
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
        self.contenders = contenders(settings, plan.models, surfaces)
        learning = settings.learning
        self._tested = {id(each): each for each in history.lists if each.ts in plan.test and plan.only(each)}
        self._rows = rows_of(history.lists, learning.rewards, plan.label)
        self._in_test = np.array([id(logged) in self._tested for logged in history.lists])[self._rows.lists]
        self._check(self._rows.select(self._in_test))
        models = {each.surfaces[name].model for each in self.contenders.values() for name in surfaces}
        episodic = bool(models & _EPISODIC) if plan.episodes is None else plan.episodes
        gap_s = learning.activeness.visit_gap_s
        self._episodes = episodes_of(self._tested.values(), gap_s) if episodic else {}
        self._episode_rows = rows_of(list(self._episodes.values()), learning.rewards, plan.label)
        self._first = first_rows(history.lists) | first_rows(list(self._episodes.values()))

    def _check(self, rows: Rows) -> None:
        path, lists = self._history.file.path, self._history.lists
        if not self._tested:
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
        names = (*self.contenders, *BASELINES)
        works = {name: _Work(Sheet(self._rows), Sheet(self._episode_rows)) for name in names}
        # Baselines learn nothing, so they ride along with the first model and read its loop's counters.
        riders = {name: works[name] for name in BASELINES if name not in self.contenders}
        for name, settings in self.contenders.items():
            began = time.process_time()
            self._play(settings, works[name], riders, write, progress)
            works[name].cpu_s = time.process_time() - began
            riders, write = {}, lambda _: None
        return self._judge(works)

    def _play(
        self,
        settings: Settings,
        work: _Work,
        riders: dict[str, _Work],
        write: Callable[[Recommendation], object],
        progress: Callable[[int], None],
    ) -> None:
        loop, plan = new_loop(settings), self._plan
        for logged, request, answer in play(
            self._history, loop, plan.test, progress, from_start=plan.from_start
        ):
            self._note(work, logged, answer)
            if id(logged) in self._tested:
                write(answer)
            episode = self._episodes.get(id(logged))
            if episode:
                scores = rerank(loop, settings, request, episode, page_size(loop, logged.surface))
                work.episodes.fill(self._first[id(episode)], episode, scores)
            for name, rider in riders.items():
                theirs = replace(request, surface=baseline_surface(name))
                self._note(rider, logged, loop.ranker.scores(theirs, theirs.ts))
                if episode:
                    scores = rerank(loop, settings, theirs, episode, len(episode.shown))
                    rider.episodes.fill(self._first[id(episode)], episode, scores)

    def _note(self, work: _Work, logged: Logged, answer: Recommendation) -> None:
        row, scores = self._first[id(logged)], {item.item_id: item.score for item in answer.items}
        work.lists.fill(row, logged, scores)
        if id(logged) in self._tested:
            if answer.fallback:
                work.fallbacks[answer.fallback] += 1
            if has_propensities(logged) and names_its_choice(logged):
                work.choices.add(logged, row, scores)

    def _judge(self, works: dict[str, _Work]) -> Evaluation:
        plan, file, everything = self._plan, self._history.file, self._rows
        scored = scored_by_all(work.lists for work in works.values())
        rows = everything.select(chosen := scored & self._in_test)
        self._check(rows)
        judge = Judge(rows, self._history.items, plan.cutoffs, self._seed)
        draws = {name: judge.draws(work.lists.scores[chosen]) for name, work in works.items()}
        episodes = self._judge_episodes(works)
        results = {
            name: Result(
                {metric: figure(values) for metric, values in draws[name].items()},
                {m: figure(draws[name][m] - draws[REFERENCE][m]) for m in ("pooled_auc", "list_auc")},
                episodes.get(name, {}),
                work.choices.estimates(everything, plan.clip, self._seed),
                dict(work.fallbacks),
                work.cpu_s,
                curve(everything.select(scored), work.lists.scores[scored]),
            )
            for name, work in works.items()
        }
        ranking = Ranking(rows.lists, rows.gains, np.zeros(len(rows)))
        counts = {
            "requests": len(self._tested),
            "users": len(np.unique(rows.users)),
            "shown": len(rows),
            "positive": int((rows.gains > 0).sum()),
            "lists_with_a_positive": int((ranking.positives > 0).sum()),
            "lists_with_both_labels": int((~np.isnan(ranking.auc())).sum()),
            "episodes": len(self._episodes),
            "shown_but_not_scored": int((self._in_test & ~scored).sum()),
            "propensities_without_candidates": sum(
                has_propensities(each) and not names_its_choice(each) for each in self._tested.values()
            ),
            "skipped_lines": len(file.problems),
        }
        period = plan.test.start, min(plan.test.end, file.last)
        return Evaluation(
            file.path.name, *period, plan.label, self._seed, counts, results, notes_on(counts, results)
        )

    def _judge_episodes(self, works: dict[str, _Work]) -> dict[str, dict[str, Figure]]:
        scored = scored_by_all(work.episodes for work in works.values())
        if not scored.any():
            return {}
        judge = Judge(self._episode_rows.select(scored), self._history.items, CUTOFFS, self._seed)
        return {
            name: {m: figure(each) for m, each in judge.relevance(work.episodes.scores[scored]).items()}
            for name, work in works.items()
        }
