from concurrent.futures import Future
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_INVALID

from tidefeed.consumers.clock import Clock
from tidefeed.core.settings import Settings

PLACE = ("clicks", 0)


def answered(**fields):
    answer = Future()
    answer.set_result(SimpleNamespace(**fields))
    return answer


@pytest.mark.parametrize(("end", "marks"), [(5, {PLACE: 100}), (6, {}), (OFFSET_INVALID, {})])
def test_a_partition_is_marked_with_the_present_only_when_it_is_known_to_be_read_to_its_end(end, marks):
    admin = SimpleNamespace(
        newest_time=lambda _: answered(offset=1, timestamp=100_000),
        ask_offsets=lambda _: {PLACE: answered(offset=end)},
    )
    clock, found = Clock(SimpleNamespace(admin=admin, settings=Settings())), {}
    for _ in range(5):
        clock.tick([PLACE], lambda: {PLACE: 5}, found)
    assert found == marks
