"""What the dashboard, the metrics and the logs compute."""

import json
import logging
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tidefeed.core.events import Click, Impression, Item
from tidefeed.core.experiments import ArmReport, Estimate
from tidefeed.core.metrics import BUCKETS_S, LATENCY, pack_metrics
from tidefeed.core.records import AdDecision, Decision, Heartbeat, Totals
from tidefeed.core.settings import ActivenessSettings, Settings
from tidefeed.core.status import Status
from tidefeed.core.worker import JsonFormatter
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.profile import Profile
from tidefeed.features.snapshot import observe
from tidefeed.features.state import encode_value
from tidefeed.web.census import SAMPLE, Census
from tidefeed.web.exposition import Exposition
from tidefeed.web.history import DRAWN_POINTS, KEPT_POINTS, History, quantile_ms
from tidefeed.web.reasons import Feedback, explain


def status(requests=0, shown=0, clicks=0):
    rate = Estimate(0.5, 0, 1)
    arms = [ArmReport("feed", "b", 1, shown, clicks, rate, rate, rate)] if shown else []
    return Status(Totals(requests), {"scorer": 3}, {}, {"scorer": 1}, 0, False, [], arms)


def beat(worker):
    return Heartbeat("scorer", worker, True, False, metrics=pack_metrics())


def test_history_is_bounded_and_thinning_keeps_the_rates():
    history = History()
    for second in range(3 * KEPT_POINTS):
        history.add(second, status(7 * second), [])
    series = history.series(0)
    assert len(history.points) <= KEPT_POINTS
    assert DRAWN_POINTS / 3 < len(series.times) <= DRAWN_POINTS + 1
    assert set(series.traffic["requests"]) == {7}


def test_the_click_rate_is_of_recent_items_and_starts_again_with_a_new_experiment():
    history = History()
    for second, counts in enumerate([(0, 0), (0, 0), (1000, 100), (2000, 400), (2010, 410), (10, 5)]):
        history.add(second, status(0, *counts), [])
    assert history.series(0).click_rate["feed@b"] == [None, 0.1, 0.3, pytest.approx(310 / 1010), 0.5]


def test_latency_is_of_the_answers_since_the_last_point_even_across_a_restart():
    history, fresh = History(), beat("one")
    LATENCY.observe(4)
    history.add(0, status(), [beat("one")])
    LATENCY.observe(0.015)
    history.add(1, status(), [beat("one")])
    history.add(2, status(), [fresh])
    assert history.series(0).latency["scorer p50"] == [pytest.approx(15), None]


def test_a_quantile_past_the_last_bucket_is_its_bound():
    assert quantile_ms(np.array([0] * len(BUCKETS_S) + [9]), 0.5) == 1000 * BUCKETS_S[-1]


def test_each_workers_samples_are_one_family_and_none_is_served_without_kafka():
    def scrape(*arguments):
        return list(text_string_to_metric_families(Exposition(*arguments, 0).text().decode()))

    (latency,) = [
        f for f in scrape(status(), [beat('a"\n'), beat("b")]) if f.name == "tidefeed_answer_seconds"
    ]
    assert {sample.labels["worker"] for sample in latency.samples} == {'a"\n', "b"}
    assert [(f.name, f.samples[0].value) for f in scrape(None, [])] == [("tidefeed_kafka_up", 0)]


def test_the_census_is_bounded_and_is_not_biased_towards_busy_users():
    rule, census, users = ActivenessSettings(), Census(), 50_000
    idle, busy = Profile(), Profile()
    idle.visits.touch(0, rule)
    busy.visits.touch(999_999, rule)
    values = encode_value(idle), encode_value(busy)
    records = [SimpleNamespace(key=b"p:user%d" % n, value=values[n % 5 == 0]) for n in range(users)]
    census.update(records + records[::5] * 3)
    found = census.activeness(1_000_000, rule, whole=True)
    assert SAMPLE / 2 < found.sampled <= SAMPLE
    assert (found.users, found.shares[0]) == (pytest.approx(users, rel=0.1), pytest.approx(0.8, abs=0.04))
    census.update([SimpleNamespace(key=record.key, value=b"") for record in records])
    assert census.activeness(1_000_000, rule, whole=True).users == 0


@pytest.mark.parametrize(
    ("propensities", "credits", "scores", "ad", "expected"),
    [
        ([1, 0.99, 0.001, 0.5], [], [1] * 4, 3, ["pinned", "ranked", "explored", "ad"]),
        (
            [0.4, 0.4, 0.01, 1],
            [0.1, 0.9, None, None],
            [1] * 4,
            None,
            ["ranked", "ranked by the rival", "explored", "pinned, or the last left"],
        ),
        ([1] * 4, [], [0] * 4, None, ["unranked"] * 4),
    ],
)
def test_each_slot_says_how_it_was_filled_and_what_came_of_it(propensities, credits, scores, ad, expected):
    placed = ad and AdDecision(ad, 0, 2.0, 0.5, None)
    decision = Decision(
        "r", 5, "feed@b", list("abcd"), propensities, credits, 0, "drn", 3, {}, None, scores, placed
    )
    feedback = Feedback()
    for event in (Impression("r", ["a"]), Click("b", "r", kind="like"), Click("c", "other")):
        feedback.add(event)
    found = explain(decision, feedback, {})
    assert [item.how for item in found.items] == expected
    assert [(item.shown, item.kinds) for item in found.items[:3]] == [
        (True, []),
        (True, ["like"]),
        (False, []),
    ]
    assert (found.surface, found.arm) == ("feed", "b")


def test_the_facts_of_an_item_are_its_own_on_both_sides_of_an_ad():
    settings, profile = Settings(), Profile()
    catalogue = Catalogue(settings)
    for item_id, category, hours in (("a", "sport", 3), ("b", "food", 5), ("c", "food", 9), ("ad", "", 7)):
        catalogue.put(Item(item_id, category=category, ts=(10 - hours) * 3600))
    profile.clicks.add(1, ["c"])

    def packed(*ids):
        rule = settings.learning.activeness
        return observe(catalogue, rule, profile, {}, catalogue.rows(ids), 36_000, 36_000).pack()

    ad = AdDecision(1, 2, 2.0, 1, packed("a", "b", "ad"))
    decision = Decision(
        "r", 36_000, "feed", ["a", "ad", "b"], [1] * 3, [], 0, "drn", 1, {}, packed("a", "b"), [], ad
    )
    assert [item.facts for item in explain(decision, Feedback(), {}).items] == [
        ["not shown lately", "3 h old"],
        ["a click pays 2", "not shown lately", "7 h old"],
        ["of the user's last 1 clicks, 1 in its category", "not shown lately", "5 h old"],
    ]


def test_a_json_log_entry_is_one_line_with_its_exception():
    try:
        raise ValueError("bad")
    except ValueError:
        record = logging.LogRecord("tidefeed.x", logging.ERROR, "", 0, "two\n%s", ("lines",), sys.exc_info())
    (line,) = JsonFormatter("scorer").format(record).splitlines()
    entry = json.loads(line)
    assert (entry["level"], entry["role"], entry["message"]) == ("error", "scorer", "two\nlines")
    assert entry["exception"].endswith("ValueError: bad")
