from tidefeed.core.store import NEVER, Store


def test_finding_what_is_due_does_not_read_what_is_not():
    store, steps = Store(), []
    store.write((f"k{n}", b"value", n) for n in range(20_000))
    store.write([("k1", b"", NEVER), ("k2", b"kept", NEVER), ("k3", b"moved", 0.5)])
    store._db.set_progress_handler(lambda: steps.append(1), 1)
    assert store.due(4) == [("k0", b"value", 0), ("k3", b"moved", 0.5), ("k4", b"value", 4)]
    assert len(steps) < 200
    assert (store.get("k1"), store.get("k2")) == (None, b"kept")
