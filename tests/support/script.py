"""A fixed, seeded sequence of events, and what a deployment made of it."""

import json
import random
import threading
import time
from collections import Counter, defaultdict
from itertools import count, islice

import msgspec

from tests.support.live import read_profiles, read_topic
from tidefeed.core.kafka import Sender
from tidefeed.core.records import decode_lesson

START = 1_700_000_000
ITEMS = [f"i{n}" for n in range(60)]
LISTS_PER_SECOND = 30


def scenes(seed):
    """A scene is one list's records. Feedback does not depend on the answer, so every run gets the same."""
    rng = random.Random(seed)
    for n in count():
        ts, ids = START + 5 * n, {"request_id": f"r{n}", "user_id": f"u{rng.randrange(200)}"}
        if n % 11 == 0:
            del ids["user_id"]
        shown = rng.sample(ITEMS, 4)
        events = [
            ("requests", ids | {"ts": ts, "k": 4, "candidates": shown}),
            ("impressions", ids | {"ts": ts + 1, "items": shown, "ranker": "script"}),
        ]
        for item in shown:
            if rng.random() < (0.5 if item < "i3" else 0.1):
                click = {"ts": ts + 2, "item_id": item, "kind": rng.choice(["click", "click", "purchase"])}
                events.append(("clicks", ids | click))
        user = {"user_id": f"u{rng.randrange(200)}", "ts": ts}
        events.append(
            rng.choice(
                [
                    ("returns", user),
                    ("users", user | {"features": {"level": n}}),
                    ("clicks", user | {"item_id": "pushed"}),
                    ("items", {"item_id": rng.choice(ITEMS), "category": f"c{n % 5}", "ts": ts}),
                    ("clicks", {"bad": n}),
                    rng.choice(events),
                ]
            )
        )
        yield events


def expected_totals(seed, length):
    events = [event for scene in islice(scenes(seed), length) for event in scene]
    distinct = Counter(topic for topic, _ in {(topic, json.dumps(event)) for topic, event in events})
    bad = sum("bad" in event for _, event in events)
    totals = {"requests": length, "shown": 4 * length, "clicks": distinct["clicks"] - bad}
    return totals | {"returns": distinct["returns"], "dead_letters": bad, "over_limit": 0, "lost": 0}


class Player(threading.Thread):
    """Sends scenes at a steady rate until it is stopped, or a given number of them at once."""

    def __init__(self, kafka, seed, length=None):
        super().__init__(daemon=True)
        self._sender, self._scenes, self._paced = Sender(kafka), islice(scenes(seed), length), length is None
        self._stopping, self.sent = threading.Event(), 0
        self.start()

    def run(self):
        for scene in self._scenes:
            if self._paced and self._stopping.wait(1 / LISTS_PER_SECOND):
                return
            for topic, event in scene:
                self._sender.send(topic, json.dumps(event).encode())
            self.sent += 1

    def finish(self):
        self._stopping.set()
        self.join()
        self._sender.flush(120)
        return self.sent


def labels(transition):
    return transition.user, transition.items, transition.slots, transition.kinds, transition.rewards


def outcome(app, window_s):
    """Profiles, totals and the last revision of each transition, once everything has been applied."""
    app.settle(window_s, timeout=600)
    revisions = defaultdict(list)
    for record in read_topic(app.kafka, "transitions"):
        transition = decode_lesson(record.value)
        revisions[transition.request_id].append(transition)
    for each in revisions.values():
        assert [t.revision for t in each] == list(range(len(each))), "a revision was lost or repeated"

    arrivals = defaultdict(list)
    for record in read_topic(app.kafka, "impressions") + read_topic(app.kafka, "clicks"):
        arrivals[json.loads(record.value).get("request_id")].append(record.arrived)
    for request_id, each in revisions.items():
        if max(arrivals[request_id]) - min(arrivals[request_id]) < window_s:
            assert labels(each[0]) == labels(each[-1]), "a window closed before a punctual click was read"

    profiles = read_profiles(app.kafka)
    return {
        "totals": msgspec.structs.asdict(app.monitor.totals),
        "profiles": {
            user: msgspec.structs.replace(p, as_of=0, described_at=0, burst=(0, 0))
            for user, p in profiles.items()
        },
        "transitions": {request_id: labels(each[-1]) for request_id, each in revisions.items()},
        "answered": {
            json.loads(record.value)["request_id"] for record in read_topic(app.kafka, "recommendations")
        },
        "dead letters": len({record.key for record in read_topic(app.kafka, "dead-letters")}),
        "catalogue": {record.key: record.value for record in read_topic(app.kafka, "catalogue")},
    }


def pause(seconds, meanwhile):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        meanwhile()
        time.sleep(0.1)
