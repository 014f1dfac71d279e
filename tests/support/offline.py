"""Made-up traffic for the in-process loop."""

import random

from tidefeed.core.events import Click, Impression, Item, Request, User
from tidefeed.core.settings import Settings
from tidefeed.lab.loop import Loop

T0 = 1_700_000_000.0
SHELF = [f"{category}{n}" for category in ("sport", "art", "food") for n in range(6)]
LIKES = {"young": "sport", "old": "art"}


def new_loop(learning=None, **options):
    return Loop(Settings(learning=learning or {}, surfaces={"default": options}))


def stock(loop):
    for item_id in SHELF:
        loop.send(Item(item_id, f"news of {item_id}", item_id[:-1], ts=T0 - 100))


def visit(loop, request_id, user, ts, candidates=SHELF, k=4, clicks=lambda item: False, **fields):
    """Ask, show the whole answer, and click what `clicks` picks."""
    answer = loop.send(Request(request_id, user, k=k, candidates=candidates, ts=ts, **fields))
    shown = [item.item_id for item in answer.items]
    loop.send(Impression(request_id, shown, user, ts=ts + 1))
    for item in filter(clicks, shown):
        loop.send(Click(item, request_id, user, ts=ts + 2))
    return answer


def planted_traffic(loop, rounds, start=0, publish=True):
    """Young readers click sport and old ones art. Returns the lessons, and the time reached."""
    lessons = []
    for round_ in range(start, start + rounds):
        rng, now = random.Random(round_), T0 + 600 * round_
        for n in range(50):
            user, age = f"u{round_}-{n}", rng.choice(list(LIKES))
            loop.send(User(user, {"age": age}, ts=now))
            shelf = rng.sample(SHELF, 8)
            visit(
                loop, f"r{round_}-{n}", user, now + n, shelf, clicks=lambda item, age=age: LIKES[age] in item
            )
        lessons += loop.advance(now + 599, publish=publish)
    return lessons, now + 600


def scores(loop, user, candidates, ts, **fields):
    answer = loop.ranker.scores(Request("probe", user, candidates=candidates, ts=ts, **fields), ts)
    assert answer.fallback is None
    return {item.item_id: item.score for item in answer.items}
