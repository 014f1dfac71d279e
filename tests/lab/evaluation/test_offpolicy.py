import copy
import csv
import math
import random
from itertools import pairwise

import numpy as np
import pytest

from tests.support.converted import SHARED
from tests.support.logs import evaluate, planted_log
from tests.support.offline import T0
from tidefeed.core.settings import REWARDS, Settings
from tidefeed.lab import convert
from tidefeed.lab.convert.columns import Columns
from tidefeed.lab.convert.report import Report
from tidefeed.lab.convert.spelling import Spelling
from tidefeed.lab.evaluation.offpolicy import Choices, estimate
from tidefeed.lab.evaluation.rows import first_rows, rows_of
from tidefeed.lab.history import History, Logged
from tidefeed.lab.worlds.readers import Readers

OBD = SHARED / "obd"


def estimates(lists, scores, clip=math.inf):
    choices, first = Choices(), first_rows(lists)
    for logged, own in zip(lists, scores, strict=True):
        choices.add(logged, first[id(logged)], own)
    return choices.estimates(rows_of(lists, REWARDS, None), clip, 0)


def logged(n, shown, clicked=(), user=None):
    places = {item: (slot, chance) for slot, (item, chance) in enumerate(shown)}
    return Logged(f"r{n}", user, T0, shown=places, kinds={item: ["click"] for item in clicked})


def test_the_estimators_give_the_figures_worked_by_hand():
    columns = [2, 0, 8, 0], [1, 1, 0, 0], [0.5, 0.1, 0.25, 0.1], [0.5, 0.4, 0.25, 0.45], [0, 1, 2, 3]
    found = {name: figure.value for name, figure in estimate(*map(np.array, columns), clip=3).items()}
    expected = {"logged": 0.5, "ips": 0.5, "snips": 0.4, "dr": (1.6 + 1 - 0.75) / 4, "unsupported": 0}
    assert found == pytest.approx(expected | {"clipped": 1, "rows": 4, "effective_rows": round(25 / 13)})


def test_a_slot_is_weighed_alone_for_one_slot_and_with_all_before_it_for_the_list():
    lists = [logged(0, [("a", 0.5), ("b", 0.25)], "b"), logged(1, [("c", 0.5), ("a", 0.2)], "a")]
    found = estimates(lists, [{"a": 3, "b": 2, "c": 1}] * 2)
    assert (found["slot"]["ips"].value, found["list"]["ips"].value) == ((4 + 5) / 4, 8 / 4)


def test_choices_that_the_logger_never_makes_are_reported_as_unsupported():
    lists = [logged(n, [("ab"[n % 2], 0.5)]) for n in range(400)]
    found = estimates(lists, [{"a": 1, "b": 0, "c": 2 if n < 100 else -1} for n in range(400)])
    assert found["slot"]["unsupported"].value == pytest.approx(0.25)


def test_evaluate_estimates_only_where_requests_name_their_candidates(tmp_path):
    events = planted_log(40)
    for event in [event for event in events if event["type"] == "request"][:5]:
        del event["candidates"]
    for request, impression in list(pairwise(e for e in events if "item_id" not in e and "request_id" in e))[
        10:20:2
    ]:
        request["candidates"] = sorted(impression["items"])  # as a table gives them
    evaluation = evaluate(tmp_path, events, T0, "trending")[0]
    uniform = evaluation.models["random"].off_policy["list"]  # the logging policy itself
    assert (uniform["rows"].value, uniform["effective_rows"].value) == (120, 120)
    assert uniform["ips"].value == pytest.approx(uniform["logged"].value)
    assert any(note.startswith("10 lists have propensities") for note in evaluation.notes)


def test_the_estimates_hold_the_true_value_in_the_simulator():
    """The truth is what a copy of the same readers does with the target's lists. It favours fresh items."""
    world, rng = Readers(1, T0, readers=3000, candidates=4, k=2), random.Random(0)
    lists, scores, truth, born = [], [], 0, {}
    while len(lists) < 12_000:
        events = world.step()
        born |= {event["item_id"]: event["published_at"] - T0 for event in events if event["type"] == "item"}
        twin = copy.copy(world)
        for name in ("_open", "_satisfaction", "_stay", "_boredom", "_seen", "_read", "tally"):
            setattr(twin, name, copy.copy(getattr(world, name)))
        for request in (event for event in events if len(event.get("candidates", ())) == 4):
            own = {item: born[item] for item in request["candidates"]}
            best, drawn = sorted(own, key=own.get, reverse=True)[:2], rng.sample(list(own), 2)
            ours, theirs = (
                readers.react({**request, "items": [{"item_id": item} for item in items]})[1:]
                for readers, items in ((twin, best), (world, drawn))
            )
            clicked = [click["item_id"] for click in theirs]
            lists.append(
                logged(len(lists), zip(drawn, (1 / 4, 1 / 3), strict=True), clicked, request["user_id"])
            )
            scores.append(own)
            truth += len(ours)
    found, truth = estimates(lists, scores)["list"], truth / (2 * len(lists))
    assert found["logged"].high < truth
    for name in ("ips", "snips", "dr"):
        assert found[name].low < truth < found[name].high
        assert found[name].high - found[name].low < 0.3 * truth


@pytest.mark.skipif(not OBD.is_dir(), reason="the Open Bandit sample is not beside this checkout")
def test_on_open_bandit_a_uniform_target_gets_the_sums_taken_straight_from_the_file(tmp_path):
    with (OBD / "bts/men/men.csv").open() as file:
        clicks, chances = np.array(
            [(row["click"], row["propensity_score"]) for row in csv.DictReader(file)], float
        ).T
    convert.convert(
        "obd",
        OBD / "bts/men",
        tmp_path / "e.jsonl",
        Columns({}, {}, None, None),
        Spelling(None, None, None, None),
        Report(),
    )
    history = History(tmp_path / "e.jsonl", Settings(), any_surface=True)
    found = estimates(history.lists, [dict.fromkeys(history.items, 0)] * len(history.lists))["slot"]
    weights = 1 / 34 / chances
    assert found["ips"].value == pytest.approx((weights * clicks).mean())
    assert found["snips"].value == pytest.approx(weights @ clicks / weights.sum())
    assert found["effective_rows"].value == round(weights.sum() ** 2 / (weights @ weights))
