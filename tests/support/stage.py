"""One planted preference, put to a model that ranks lists or to one that places ads."""

import random

from tests.support.offline import LIKES, SHELF, T0, new_loop, planted_traffic, scores, stock, visit
from tidefeed.core.events import Ad, Item, Request, User
from tidefeed.serving.registry import AD_MODELS

POSTS = [f"post{n}" for n in range(8)]


class Stage:
    name = "default"

    def __new__(cls, model, **options):
        return super().__new__(AdStage if model in AD_MODELS and AD_MODELS[model].learner else cls)

    def __init__(self, model, **options):
        self.model, self.options = model, options

    def loop(self, learning=None):
        return new_loop(learning, model=self.model, **self.options)

    def train(self, loop, rounds):
        """Returns the model's lessons, and the time reached."""
        stock(loop)
        return planted_traffic(loop, rounds)

    def scores(self, loop, user, candidates, ts, **fields):
        return scores(loop, user, candidates, ts, **fields)

    def favourites(self, loop, user, ts):
        found = self.scores(loop, user, SHELF, ts)
        return sorted(found, key=found.get)[-6:]


class AdStage(Stage):
    """The shelf is ads here, beside posts that nobody clicks. An ad's score is its value in its best slot."""

    name = "default+ads"

    def loop(self, learning=None):
        return new_loop(learning, model="trending", ads=self.model, ad_load=1, ad_options=self.options)

    def train(self, loop, rounds, value=1.0):
        """Every second reader asks for a second list."""
        for item_id in POSTS:
            loop.send(Item(item_id, category="post", ts=T0 - 100))
        for item_id in SHELF:
            loop.send(Item(item_id, f"ad for {item_id}", item_id[:-1], ad=Ad(value), ts=T0 - 100))
        lessons = []
        for round_ in range(rounds):
            rng, now = random.Random(round_), T0 + 600 * round_
            for n in range(50):
                user = f"u{round_}-{2 * n // 3}"
                age = random.Random(user).choice(list(LIKES))
                loop.send(User(user, {"age": age}, ts=now))
                ads, clicks = rng.sample(SHELF, 6), lambda item, age=age: LIKES[age] in item
                visit(loop, f"r{round_}-{n}", user, now + 3 * n, POSTS, clicks=clicks, ads=ads)
            lessons += loop.advance(now + 599, publish=round_ % 2 == (rounds - 1) % 2)
        return [lesson for lesson in lessons if lesson.surface == self.name], now + 600

    def snapshot(self, loop, user, ads, ts, listed=POSTS[:4], **fields):
        request = Request("probe", user, ts=ts, **fields)
        rows = loop.catalogue.rows([*listed, *ads])
        snapshot = loop.ranker._observe(request, self.name, loop.ranker._look_up(request)[1], rows, ts)
        snapshot.listed = len(listed)
        return snapshot

    def policy(self, loop):
        return loop.ranker._policies[self.name][0]

    def scores(self, loop, user, candidates, ts, **fields):
        values = self.policy(loop).values(self.snapshot(loop, user, candidates, ts, **fields))
        return dict(zip(candidates, values[1:, 1:6].max(1).tolist(), strict=True))
