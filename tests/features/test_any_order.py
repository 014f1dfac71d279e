import msgspec
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.partition import ABC, T0, Partition
from tidefeed.core.events import Click, Impression, Return, User
from tidefeed.core.times import DAY


@st.composite
def histories(draw):
    """One user's events, with some of each list's events missing."""
    source, events = Partition(), []
    for n in range(draw(st.integers(1, 4))):
        start = n * draw(st.sampled_from([40, 2000])) + n
        decision = source.decide(f"r{n}", start, items=[*ABC, "d"])
        cut, shown = draw(st.integers(1, 3)), decision.items
        clicks = draw(
            st.lists(
                st.tuples(st.sampled_from([*shown, "z"]), st.sampled_from(["click", "dislike"])), unique=True
            )
        )
        possible = [
            decision,
            Impression(f"r{n}", shown[:cut], ts=T0 + start + 1),
            Impression(f"r{n}", shown[cut - 1 :], ts=T0 + start + 9),
            *(
                Click(item, f"r{n}", kind=kind, ts=T0 + start + 8.5 + i)
                for i, (item, kind) in enumerate(clicks)
            ),
            Click("pushed", ts=T0 + start + 30),
            Return("u", ts=T0 + start - 1),
            User("u", {"n": float(n)}, [f"h{n}"], ts=T0 + start),
        ]
        events += [event for event in possible if draw(st.integers(0, 5))]
    return events


def outcome(events, late):
    """Everything arrives within one click window, but for the last `late` events, which come after it."""
    p = Partition(long_share=1)
    for n, event in enumerate(events):
        if n == len(events) - late:
            p.until(10_500)
        p.put(msgspec.structs.replace(event), 10_000 + n + 600 * (n >= len(events) - late))
    p.until(10_000 + 1.5 * DAY)
    final = {
        t.request_id: (t.ts, t.items, t.slots, t.kinds, t.rewards, t.propensities, *later_facts(t))
        for t in p.lessons
    }
    profile = p.profile() and msgspec.structs.replace(p.profile(), as_of=0, described_at=0, burst=(0, 0))
    counts = p.catalogue.counters.read(p.catalogue.rows([*ABC, "d", "z"]), T0 + DAY, T0 + DAY)
    return (p.totals, profile, final), counts


def later_facts(transition):
    return transition.activeness, transition.returns, transition.next and len(transition.next.picks)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(histories(), st.data())
def test_any_order_and_any_repetition_give_the_same_result(events, data):
    repeats = data.draw(st.lists(st.sampled_from(events), max_size=8)) if events else []
    shuffled = data.draw(st.permutations(events + repeats))
    found, found_counts = outcome(shuffled, data.draw(st.integers(0, len(shuffled))))
    expected, expected_counts = outcome(events, 0)
    assert found == expected
    np.testing.assert_allclose(found_counts, expected_counts, atol=1e-5)
