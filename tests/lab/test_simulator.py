import json
from collections import Counter, defaultdict
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from tidefeed.lab.worlds.population import CATEGORIES, DAY, HOOKS, TABLOIDS, Audience
from tidefeed.lab.worlds.readers import Readers

START = 1_700_000_000.0


def answer(request, items=None):
    items = request["candidates"] if items is None else items
    return {"request_id": request["request_id"], "items": [{"item_id": item} for item in items]}


def of_type(events, name):
    return [event for event in events if event["type"] == name]


def is_bait(item):
    return item["title"].startswith(HOOKS)


class Run:
    """Drives a world with a ranking that, like any model, sees only public events."""

    def __init__(self, rank=None, steps=216, seed=1, backwards=False, **settings):
        self.world = Readers(seed, START, **settings)
        self.events, self.items, self.shown = [], {}, []
        for _ in range(steps):
            events = self.world.step()
            self.items |= {item["item_id"]: item for item in of_type(events, "item")}
            for request in of_type(events, "request")[:: -1 if backwards else 1]:
                offered = [self.items[item] for item in request["candidates"]]
                listed = (rank(offered) if rank else offered)[: request["k"]]
                feedback = self.world.react(answer(request, [item["item_id"] for item in listed]))
                clicked = {click["item_id"] for click in feedback[1:]}
                self.shown += [
                    (request, n, item, item["item_id"] in clicked) for n, item in enumerate(listed)
                ]
                events += feedback
            self.events += events

    def click_rate(self, where):
        return np.mean([clicked for request, slot, item, clicked in self.shown if where(request, slot, item)])


@cache
def random_lists():
    return Run()


def lines(events):
    return sorted(json.dumps(event) for event in events)


def test_a_seed_fixes_every_event():
    assert Run(steps=20).events == Run(steps=20).events != Run(steps=20, seed=2).events


def test_the_order_of_answers_within_a_step_changes_nothing():
    assert lines(Run(steps=40).events) == lines(Run(steps=40, backwards=True).events)


def test_twins_given_the_same_lists_differ_only_in_their_prefix():
    first, second = (json.dumps(Run(steps=20, surface=name).events) for name in ("alpha", "omega"))
    assert first.replace("alpha", "omega") == second
    for event in json.loads(first):
        assert all(value.startswith("alpha-") for name, value in event.items() if name.endswith("_id"))


def test_twins_given_different_lists_keep_the_same_readers_and_articles():
    other = Run(rank=lambda items: items[::-1])
    for name in ("item", "user"):
        assert of_type(other.events, name) == of_type(random_lists().events, name)
    assert other.world.tally != random_lists().world.tally


@pytest.mark.parametrize("step_s", [1, 60, 1200, 7200])
def test_events_are_in_order_and_feedback_falls_between_its_request_and_now(step_s):
    world = Readers(1, START, readers=3000, step_s=step_s)
    for _ in range(20):
        begin, events = world.now, world.step()
        times = [begin, *(event["ts"] for event in events), world.now]
        assert times == sorted(times) == [round(ts, 3) for ts in times]
        requests = of_type(events, "request")
        assert len({request["user_id"] for request in requests}) == len(requests)
        for request in requests:
            assert all(request["ts"] < event["ts"] < world.now for event in world.react(answer(request)))
    assert world.tally.requests


def test_events_carry_no_hidden_values():
    fields = {name for event in random_lists().events for name in event}
    assert fields == {
        *("type", "ts", "item_id", "title", "category", "topic", "provider", "published_at", "expires_at"),
        *("user_id", "features", "request_id", "surface", "k", "candidates", "context", "items", "ranker"),
    }


def test_candidates_are_announced_live_and_not_yet_clicked():
    items, users, clicked = {}, set(), defaultdict(set)
    for event in random_lists().events:
        if event["type"] == "item":
            items[event["item_id"]] = event
        elif event["type"] == "user":
            users.add(event["user_id"])
        elif event["type"] == "click":
            clicked[event["user_id"]].add(event["item_id"])
        elif event["type"] == "request":
            assert event["user_id"] in users
            assert len(set(event["candidates"]) - clicked[event["user_id"]]) == 60
            assert all(items[i]["ts"] < event["ts"] < items[i]["expires_at"] for i in event["candidates"])


def test_the_tally_counts_the_events_and_traffic_is_as_documented():
    run = random_lists()
    tally, counts = run.world.tally, Counter(event["type"] for event in run.events)
    assert (tally.requests, tally.clicks, tally.visits) == (
        counts["request"],
        counts["click"],
        counts["return"],
    )
    assert tally.shown == len(run.shown)
    assert 0.05 < tally.clicks / tally.shown < 0.08
    assert 50 < tally.requests / 216 < 100


def test_a_return_marks_exactly_the_requests_that_follow_half_an_hour_of_silence():
    events = random_lists().events
    returns = {(event["user_id"], event["ts"]) for event in of_type(events, "return")}
    last = defaultdict(float)
    for event in events:
        if event["type"] == "request":
            assert ((event["user_id"], event["ts"]) in returns) == (
                event["ts"] - last[event["user_id"]] > 1800
            )
        if event["type"] in ("request", "impression", "click"):
            last[event["user_id"]] = event["ts"]


def test_the_top_slot_is_clicked_more_than_the_last():
    run = random_lists()
    assert run.click_rate(lambda _, slot, __: slot == 0) > 1.6 * run.click_rate(lambda _, slot, __: slot == 5)


def test_fresh_articles_are_clicked_more_than_old_ones():
    run = random_lists()
    fresh = run.click_rate(lambda request, _, item: request["ts"] - item["published_at"] < DAY / 2)
    old = run.click_rate(lambda request, _, item: request["ts"] - item["published_at"] > DAY)
    assert fresh > 1.5 * old


def test_a_readers_own_clicks_predict_more_than_popularity():
    run, split = random_lists(), START + 2 * DAY
    past = [
        (r["user_id"], item["category"]) for r, _, item, clicked in run.shown if clicked and r["ts"] < split
    ]
    liked = set(past)
    popular = dict(Counter(category for _, category in past).most_common(3))
    own = run.click_rate(lambda r, _, item: r["ts"] > split and (r["user_id"], item["category"]) in liked)
    general = run.click_rate(lambda r, _, item: r["ts"] > split and item["category"] in popular)
    assert own > 1.2 * general


def test_tastes_hold_for_a_day_and_drift_over_a_month():
    audience = Audience(np.random.default_rng(0))
    audience.add(500)
    interests, topics = audience.interests.copy(), audience.topic_taste.ravel().copy()
    kept, alike = [], []
    for _ in range(30):
        audience.drift(DAY)
        kept.append((audience.interests == interests).mean())
        alike.append(np.corrcoef(topics, audience.topic_taste.ravel())[0, 1])
    assert min(kept[0], alike[0]) > 0.8
    assert max(kept[-1], alike[-1]) < 0.3


def test_an_article_is_clicked_less_after_others_of_its_category():
    def last_slot_clicks(same):
        world, category, clicks = Readers(1, START, readers=20_000, candidates=200), {}, 0
        for _ in range(3):
            events = world.step()
            category |= {item["item_id"]: item["category"] for item in of_type(events, "item")}
            for request in of_type(events, "request"):
                last, *rest = sorted(request["candidates"], key=lambda item: category[item] != CATEGORIES[0])
                feedback = world.react(answer(request, [*(rest[:5] if same else rest[-5:]), last]))
                clicks += feedback[-1].get("item_id") == last
        return clicks

    assert last_slot_clicks(same=True) < 0.85 * last_slot_clicks(same=False)


def test_showing_the_same_articles_again_wears_them_out():
    run = Run(rank=lambda items: sorted(items, key=lambda item: item["item_id"]), steps=36, candidates=200)
    times, outcomes = Counter(), defaultdict(list)
    for request, _, item, clicked in run.shown:
        key = request["user_id"], item["item_id"]
        outcomes[min(times[key], 3)].append(clicked)
        times[key] += 1
    assert np.mean(outcomes[3]) < 0.5 * np.mean(outcomes[0])


def test_clickbait_comes_mostly_from_tabloids():
    bait = [item for item in random_lists().items.values() if is_bait(item)]
    assert np.mean([item["provider"] in TABLOIDS for item in bait]) > 0.7


def test_clickbait_wins_clicks_but_delays_returns_and_loses_readers():
    def mean_gap(run):
        visits = defaultdict(list)
        for event in of_type(run.events, "return"):
            visits[event["user_id"]].append(event["ts"])
        return np.mean([after - before for times in visits.values() for before, after in pairwise(times)])

    baited = Run(rank=lambda items: sorted(items, key=is_bait, reverse=True))
    honest = Run(rank=lambda items: sorted(items, key=is_bait))
    assert baited.click_rate(lambda *_: True) > 1.3 * honest.click_rate(lambda *_: True)
    assert mean_gap(baited) > 1.1 * mean_gap(honest)
    assert baited.world.tally.visits < 0.85 * honest.world.tally.visits
    assert baited.world.active_readers < honest.world.active_readers - 30


def test_newcomers_arrive_and_make_requests():
    events = random_lists().events
    newcomers = {event["user_id"] for event in of_type(events, "user") if event["ts"] > START}
    assert len(newcomers & {request["user_id"] for request in of_type(events, "request")}) > 10


def test_late_repeated_and_empty_answers_get_no_feedback():
    world = Readers(1, START)
    first, empty, late, *_ = of_type(world.step(), "request")
    assert world.react(answer(first))
    assert world.react(answer(first)) == world.react(answer(empty, [])) == []
    world.step()
    assert world.react(answer(late)) == []
    assert world.tally.shown == 6


def test_an_answer_with_an_unknown_article_is_refused():
    world = Readers(1, START)
    with pytest.raises(ValueError, match="'nothing', which is not a live article"):
        world.react(answer(of_type(world.step(), "request")[0], ["nothing"]))


def test_a_world_without_readers_is_refused():
    with pytest.raises(ValueError, match="readers=0"):
        Readers(1, START, readers=0)
