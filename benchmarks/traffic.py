"""The made-up catalogue, users and requests that every benchmark shares."""

import json
import random

from tidefeed.core.events import Click, Impression, Item, Request, User
from tidefeed.core.settings import Settings
from tidefeed.lab.loop import Loop

USERS, ITEMS, CANDIDATES, K = 10_000, 20_000, 100, 10
HISTORY = 30


def appeal(item_id):
    """The chance of a click, a tenth on average. A model must have something to learn before it serves."""
    return 0.02 if item_id[-1] in "02468" else 0.18


class Traffic:
    """Items have 10 features, and each request 30 of user and context, as the peer's lines do."""

    def __init__(self, start, seed=0):
        self.rng = rng = random.Random(seed)
        self.start = start
        self.items = {
            f"item{n}": {
                "category": f"c{rng.randrange(20)}",
                "topic": f"t{rng.randrange(200)}",
                "provider": f"p{rng.randrange(100)}",
                "features": {f"f{i}": f"v{rng.randrange(50)}" for i in range(6)},
            }
            for n in range(ITEMS)
        }
        self.item_ids = list(self.items)
        self.users = {f"user{n}": {f"u{i}": f"v{rng.randrange(20)}" for i in range(28)} for n in range(USERS)}
        self.user_ids = list(self.users)
        self._requests = 0

    def catalogue(self):
        return [Item(item_id, **fields, ts=self.start - 86_400) for item_id, fields in self.items.items()]

    def user_records(self):
        return [User(user, features, ts=self.start - 86_400) for user, features in self.users.items()]

    def histories(self):
        """Each user has been shown 50 items in the last day, and has clicked 30 of them."""
        for user in self.users:
            for visit in range(5):
                shown, ts = self.rng.sample(self.item_ids, K), self.start - 80_000 + 15_000 * visit
                yield Impression(f"{user}/{visit}", shown, user, ranker="earlier", ts=ts)
                for n, item in enumerate(shown[: HISTORY // 5]):
                    yield Click(item, f"{user}/{visit}", user, ts=ts + 1 + n)

    def request(self, **fields):
        self._requests += 1
        return {
            "request_id": f"request{self._requests}",
            "user_id": self.rng.choice(self.user_ids),
            "k": K,
            "candidates": self.rng.sample(self.item_ids, CANDIDATES),
            "context": {"device": self.rng.choice(["phone", "desk"]), "page": f"p{self.rng.randrange(5)}"},
        } | fields

    def feedback(self, answer):
        """The whole list is shown, and one item in ten is clicked. An echo shows its first candidates."""
        ids = {"request_id": answer["request_id"], "user_id": answer["user_id"]}
        shown = (
            [item["item_id"] for item in answer["items"]] if "items" in answer else answer["candidates"][:K]
        )
        clicks = [("clicks", ids | {"item_id": item}) for item in shown if self.rng.random() < appeal(item)]
        return [("impressions", ids | {"items": shown}), *clicks]


def warm_loop(traffic, **options):
    """A loop that knows the catalogue and every user's history, and serves a trained model."""
    loop = Loop(Settings(learning={"replay_ratio": 0.05}, surfaces={"default": options}))
    for event in [*traffic.catalogue(), *traffic.user_records(), *traffic.histories()]:
        loop.send(event)
    loop.advance(traffic.start - 1)
    assert loop.send(Request("warm", candidates=["item0"], ts=traffic.start)).fallback is None
    return loop


def load_version(ranker, bundle):
    """As a scorer's loader does."""
    policy = ranker.surfaces["default"].new("policy", bundle)
    list(ranker.warm("default", policy))
    ranker.install("default", policy, 1)


def to_bytes(event):
    return json.dumps(event).encode()
