import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tidefeed.features.ids import ABSENT, RowMap, pack_ids, unpack_ids
from tidefeed.features.profile import TRAIL_LENGTH, Trail

IDS = st.text("ab\0ÿ北", max_size=3)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.sets(IDS), max_size=20))
def test_the_map_agrees_with_a_dict_as_ids_come_and_go(batches):
    found, expected = RowMap(), {}
    for number, batch in enumerate(batches):
        ids, new, old = list(batch), list(batch - expected.keys()), list(batch & expected.keys())
        assert unpack_ids(pack_ids(ids)) == ids
        rows, whole = found.find(pack_ids(ids))
        assert (rows.tolist(), whole) == ([expected.get(each, ABSENT) for each in ids], not new)
        found.add(new, rows := np.arange(len(new)) + 100 * number)
        found.remove(old)
        expected = {each: row for each, row in expected.items() if each not in old}
        expected.update(zip(new, rows.tolist(), strict=True))


def test_many_like_ids_each_keep_their_own_row():
    found, ids = RowMap(), [f"item{n}" for n in range(300_000)]
    for first in range(0, len(ids), 10_000):
        found.add(ids[first : first + 10_000], np.arange(first, first + 10_000))
    np.testing.assert_array_equal(found.find(pack_ids(ids))[0], np.arange(len(ids)))


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 6), st.lists(IDS, max_size=30))), st.integers(0, 7))
def test_a_trail_keeps_the_latest_entries_in_order(additions, moment):
    trail = Trail()
    for ts, items in additions:
        trail.add(ts, items)
    entries = sorted((ts, item) for ts, items in additions for item in items)
    kept = entries[-TRAIL_LENGTH:]
    assert (trail.entries(), trail.older) == (kept, len(entries) - len(kept))
    assert trail.before(moment).entries() == [entry for entry in kept if entry[0] < moment]
    if kept:
        trail.remove(*kept.pop(len(kept) // 2))
        assert trail.entries() == kept
