"""The usual tools on a KuaiRand event file. Each sees a list's feedback only when the log has it.

Each returns a score for every test request and candidate.
"""

import math
from collections import defaultdict

import numpy as np

from tidefeed.core.events import Click, Impression, Request, User

FIRST_TEST_DATE = "20220501"
PRIOR_RATE, PRIOR_SHOWN = 0.44, 10
COUNTED = ("video", "author", "tag", "user", "user author", "user tag", "user video", "user tab", "video tab")
MOST_CODES = 20
WATCHED = ("video", "author", "user")


def date_of(request_id):
    return request_id.split("-")[1]


def is_test(request_id):
    return date_of(request_id) >= FIRST_TEST_DATE


def facts_of(history, request_id, item_id):
    user, _, tab = request_id.split("-")
    item = history.items[item_id]
    return {"user": user, "tab": tab, "video": item_id, "author": item.provider, "tag": item.category}


def clicked(logged, item_id):
    return "click" in logged.kinds.get(item_id, ())


def smoothed(shown, clicks):
    return (clicks + PRIOR_RATE * PRIOR_SHOWN) / (shown + PRIOR_SHOWN)


def events_of(history):
    """A list's clicks have the time of its impression, so its labels may be read there."""
    return history.events(lambda _: None)


def click_rate(history):
    counts, scores = defaultdict(lambda: [0, 0]), {}
    for event, logged in events_of(history):
        if isinstance(event, Request) and is_test(event.request_id):
            scores |= {(event.request_id, item): smoothed(*counts[item]) for item in event.candidates}
        elif isinstance(event, Impression):
            for item in event.items:
                counts[item][0] += 1
                counts[item][1] += clicked(logged, item)
    return scores


def vowpal_wabbit(history):
    """Online logistic regression on the ids, with user × tag and tab × video."""
    from vowpalwabbit import Workspace

    def line(request_id, item):
        return "|u u{user} |v v{video} |a a{author} |t t{tag} |b b{tab}".format(
            **facts_of(history, request_id, item)
        )

    learner, scores = Workspace("--loss_function logistic -q ut -q bv -b 22 --quiet"), {}
    for event, logged in events_of(history):
        if isinstance(event, Request) and is_test(event.request_id):
            for item in event.candidates:
                scores[event.request_id, item] = learner.predict(line(event.request_id, item))
        elif isinstance(event, Impression):
            for item in event.items:
                learner.learn(f"{1 if clicked(logged, item) else -1} {line(event.request_id, item)}")
    learner.finish()
    return scores


class Counters:
    """LightGBM's inputs: 18 running counters, tab and duration, and with `rich` what else DRN is given."""

    def __init__(self, history, rich):
        self._history, self._rich = history, rich
        self._counts = defaultdict(lambda: [0, 0])  # shown, clicks
        self._watched = defaultdict(
            lambda: [0, 0.0, 0.0]
        )  # clicks, and sums of share watched and log seconds
        self._parts = {name: name.split() for name in COUNTED}
        self.users = {}

    def _keys(self, request_id, item):
        facts = facts_of(self._history, request_id, item)
        return {name: (name, *map(facts.get, parts)) for name, parts in self._parts.items()}

    def _duration(self, item):
        return self._history.items[item].features.get("video_duration") or math.nan

    def row(self, request, item):
        row, keys = (
            {"tab": request.context["tab"], "duration": self._duration(item)},
            self._keys(request.request_id, item),
        )
        for name, key in keys.items():
            shown, clicks = self._counts[key]
            row[f"{name} shown"], row[f"{name} rate"] = shown, smoothed(shown, clicks)
        if self._rich:
            for name in WATCHED:
                clicks, share, seconds = self._watched[keys[name]]
                row[f"{name} share"], row[f"{name} seconds"] = (
                    x / (clicks or math.nan) for x in (share, seconds)
                )
            video = self._history.items[item]
            row |= {"tag": video.category, "age": request.ts - (video.published_at or math.nan)}
            row |= video.features | self.users.get(request.user_id, {})
        return row

    def show(self, logged, item):
        for key in self._keys(logged.request_id, item).values():
            self._counts[key][0] += 1
            self._counts[key][1] += clicked(logged, item)

    def watch(self, click):
        share, keys = (
            click.dwell_ms / self._duration(click.item_id),
            self._keys(click.request_id, click.item_id),
        )
        for name in WATCHED if math.isfinite(share) else ():
            totals = self._watched[keys[name]]
            totals[:] = (
                totals[0] + 1,
                totals[1] + min(share, 3),
                totals[2] + math.log1p(click.dwell_ms / 1000),
            )


def lightgbm(history, rich=False):
    """Refitted at each test day's first request, on every row whose feedback has come."""
    import lightgbm as lgb
    import polars as pl

    counters, rows, places = Counters(history, rich), [], {}
    known, labels, fits = [], [], {}  # fits: date → how many rows were known
    for event, logged in events_of(history):
        if isinstance(event, User):
            counters.users[event.user_id] = event.features
        elif isinstance(event, Request):
            fits.setdefault(date_of(event.request_id), len(known))
            for item in event.candidates:
                places[event.request_id, item] = len(rows)
                rows.append(counters.row(event, item))
        elif isinstance(event, Impression):
            for item in event.items:
                known.append(places[event.request_id, item])
                labels.append(clicked(logged, item))
                counters.show(logged, item)
        elif isinstance(event, Click) and event.kind == "click" and event.dwell_ms is not None:
            counters.watch(event)
    frame = pl.DataFrame(rows, infer_schema_length=None)
    # Trees learn a code with many values by heart.
    frame = frame.drop(c.name for c in frame if c.dtype == pl.String and c.n_unique() > MOST_CODES)
    named = [number for number, kind in enumerate(frame.dtypes) if kind == pl.String]
    inputs = frame.with_columns(pl.col(pl.String).rank("dense")).cast(pl.Float64).to_numpy()
    settings = {
        "objective": "binary",
        "learning_rate": 0.05,
        "min_data_in_leaf": 100,
        "num_threads": 1,
        "verbose": -1,
    }
    scores = {}
    for date, count in fits.items():
        if date >= FIRST_TEST_DATE:
            data = lgb.Dataset(
                inputs[known[:count]], np.array(labels[:count], float), categorical_feature=named
            )
            today = {key: row for key, row in places.items() if date_of(key[0]) == date}
            scores.update(
                zip(today, lgb.train(settings, data, 200).predict(inputs[list(today.values())]), strict=True)
            )
    return scores
