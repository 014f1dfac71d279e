import numpy as np
import pytest

from tidefeed.core.codec import encode
from tidefeed.core.events import Item
from tidefeed.core.settings import Settings
from tidefeed.core.times import DAY, HOUR
from tidefeed.features import catalogue as catalogue_module
from tidefeed.features import counters
from tidefeed.features.catalogue import Catalogue
from tidefeed.features.counters import WINDOWS, Tally, decode_block

T0 = 1_700_000_000.0


def read(catalogue, ids, ts):
    return catalogue.counters.read(catalogue.rows(ids), ts, ts)


def test_partitions_add_up_and_a_repeated_block_changes_nothing():
    catalogue = Catalogue(Settings())
    for partition, ts in enumerate([T0, T0 + HOUR]):
        tally = Tally()
        tally.add(["a"], ts, ts, clicked=1)
        for _, block in list(tally.drain()) * 2:
            catalogue.count(partition, block)
    expected = np.exp(-2 * HOUR / WINDOWS) + np.exp(-HOUR / WINDOWS)
    assert read(catalogue, ["a"], T0 + 2 * HOUR)[0] == pytest.approx([*expected, 0, 0, 0, 0, 0], rel=1e-5)


def test_a_busy_items_counts_decay_in_the_longest_window_too():
    tally = Tally()
    tally.add(["a"], T0, T0, clicked=1)
    for step in range(1, 20_001):
        tally.add(["a"], T0 + step / 10, T0, shown=1)
    assert 1 - next(tally.drain())[1].counts[0, 4] == pytest.approx(2000 / WINDOWS[-1], rel=0.01)


def test_adopted_counts_are_written_with_no_feedback_beside_them():
    source, tally, catalogue = Tally(), Tally(), Catalogue(Settings())
    source.add(["a"], T0, T0, shown=3)
    tally.adopt(next(source.drain())[1])
    catalogue.count(0, next(tally.drain())[1])
    assert read(catalogue, ["a"], T0 + 1)[0, -1] == pytest.approx(3)


def test_the_compacted_log_stays_short_and_restores_the_counts(monkeypatch):
    monkeypatch.setattr(counters, "_LOG_SLACK", 100)
    tally, live, log, rng = Tally(), Catalogue(Settings()), {}, np.random.default_rng(0)
    ids = [f"i{n}" for n in range(30)]
    for n in range(500):
        tally.add(rng.choice(ids, 3).tolist(), T0 + n, T0 + n, shown=1)
        for number, block in tally.drain():
            live.count(0, block)
            log.pop(number, None)
            log[number] = encode(block)
    restored, fresh = Tally(), Catalogue(Settings())
    for number, raw in log.items():
        restored.restore(number, decode_block(raw))
    restored.add(ids, T0, T0, shown=0)
    for _, block in restored.drain():
        fresh.count(0, block)
    assert len(log) < 20
    assert read(live, ids, T0 + 500)[:, -1].sum() == pytest.approx(1500, rel=1e-3)
    np.testing.assert_allclose(read(fresh, ids, T0 + 500), read(live, ids, T0 + 500), rtol=1e-5)


def test_unlisted_ids_without_feedback_give_their_rows_back(monkeypatch):
    monkeypatch.setattr(catalogue_module, "_SWEEP_AFTER", 100)
    catalogue, tally = Catalogue(Settings()), Tally()
    catalogue.put(Item("listed", ts=T0))
    tally.add(["counted"], T0, T0, clicked=1)
    catalogue.count(0, next(tally.drain())[1])
    for batch in range(100):
        catalogue.rows([f"stray{batch}-{n}" for n in range(50)])
        catalogue.sweep(T0 + DAY)
    assert len(catalogue.ids) < 500
    assert catalogue.listed[catalogue.rows(["listed", "new"])].tolist() == [True, False]
    assert read(catalogue, ["counted", "new"], T0 + 1)[:, 4].round().tolist() == [1, 0]
