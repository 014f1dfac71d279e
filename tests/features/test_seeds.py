"""What `train` hands over fills only what is empty, even if the timeline met the user a moment before."""

import pytest

from tests.support.offline import SHELF, T0, new_loop, stock, visit
from tidefeed.core.codec import encode
from tidefeed.core.events import User
from tidefeed.core.records import Entry, Pack, Seed
from tidefeed.features.state import profile_key


def test_a_seed_neither_overwrites_nor_repeats_nor_brings_back_a_forgotten_user():
    past, live, users = new_loop(model="trending"), new_loop(model="trending"), ("new", "met", "gone")
    stock(past)
    for user in users:
        visit(past, user, user, T0, SHELF[:2], clicks=lambda _: True)
    past.advance(T0 + 10)
    visit(live, "r", "met", T0 + 20, SHELF[:1])
    live.send(User("gone", forget=True, ts=T0 + 20))
    entries = [
        Entry(T0 + 30, u, Seed(profile=encode(past.timeline.state.get(profile_key(u))))) for u in users
    ]
    entries += [Entry(T0 + 30, "", Seed(counts=encode(block))) for block in past.timeline.tally.whole()]
    for clock in (T0 + 40, T0 + 50):
        live.timeline.apply(Pack(entries))
        live.advance(clock)
    profiles = [live.timeline.state.get(profile_key(user)) for user in users]
    assert [(len(each.clicks.items), each.forgotten) for each in profiles] == [
        (2, False),
        (0, False),
        (0, True),
    ]
    shown = live.catalogue.counters.read(live.catalogue.rows(SHELF[:2]), T0 + 60, T0 + 60)[:, 9]
    assert shown == pytest.approx([1, 3], abs=1e-3)
