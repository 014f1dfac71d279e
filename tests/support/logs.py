"""Made-up event files, as another ranker would have logged them."""

import json
import random

from tests.support.offline import LIKES, SHELF, T0
from tidefeed.core.settings import Settings
from tidefeed.lab.evaluation.prequential import Period
from tidefeed.lab.evaluation.run import Plan, Trial
from tidefeed.lab.history import History

GAP_S = 20


def planted_log(lists, users=40, shown=4, start=T0):
    """Young readers mostly click sport and old ones art. Items are drawn evenly from six candidates."""
    rng, ages = random.Random(1), list(LIKES)
    events = [{"type": "item", "ts": start - 9, "item_id": item, "category": item[:-1]} for item in SHELF]
    events += [
        {"type": "user", "ts": start - 9, "user_id": f"u{n}", "features": {"age": ages[n % 2]}}
        for n in range(users)
    ]
    for n in range(lists):
        user, ts, offer = rng.randrange(users), start + GAP_S * n, rng.sample(SHELF, max(6, shown))
        ids, items = {"request_id": f"r{n}", "user_id": f"u{user}"}, rng.sample(offer, shown)
        chances = [1 / (len(offer) - slot) for slot in range(shown)]
        events.append({"type": "request", "ts": ts, **ids, "k": shown, "candidates": offer})
        events.append({"type": "impression", "ts": ts + 1, **ids, "items": items, "propensities": chances})
        events += [
            {"type": "click", "ts": ts + 2, **ids, "item_id": item}
            for item in items
            if rng.random() < (0.8 if LIKES[ages[user % 2]] in item else 0.05)
        ]
    return events


def write(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return path


def evaluate(folder, events, test_from, *models, learning=None, **plan):
    """The evaluation, and the first model's answers by request."""
    settings, answers = Settings(learning=learning or {}), {}
    history = History(write(folder / "events.jsonl", events), settings, any_surface=True)
    trial = Trial(history, settings, Plan(Period(test_from), models, **plan))
    return trial.run(lambda answer: answers.update({answer.request_id: answer})), answers
