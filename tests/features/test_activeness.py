import pytest

from tidefeed.core.settings import ActivenessSettings
from tidefeed.core.times import DAY, HOUR
from tidefeed.features.activeness import Visits

RULE = ActivenessSettings()


def visited(*hours, rule=RULE):
    visits = Visits()
    for hour in hours:
        visits.touch(hour * HOUR, rule)
    return lambda hour: visits.activeness(hour * HOUR + 1e-3, rule)


def test_activeness_decays_and_a_return_raises_it():
    assert visited(0)(0) == pytest.approx(0.5, abs=1e-5)
    assert visited(0)(24) == pytest.approx(0.177294, abs=1e-5)
    assert visited(0, 24)(24) == pytest.approx(0.497294, abs=1e-5)


@pytest.mark.parametrize("hours", [(0, 1, 2, 3, 27), (27, 2, 0, 3, 1, 2)])
def test_the_worked_example_holds_in_any_order(hours):
    found = [visited(*hours)(hour) for hour in (1, 2, 3, 27, 51)]
    assert found == pytest.approx([0.798860, 1, 1, 0.674588, 0.239200], abs=1e-5)


def test_a_daily_user_settles_and_old_visits_are_folded_away():
    visits = Visits()
    for day in range(40):
        visits.touch(day * DAY, RULE)
    assert visits.activeness(39 * DAY + 1e-3, RULE) == pytest.approx(0.495807, abs=1e-5)
    assert len(visits.starts) <= 3


def test_activity_without_half_an_hour_of_silence_is_one_visit():
    assert visited(0, 0.4, 0.8)(1) == visited(0, 0.8, 0.4)(1) == visited(0)(1)
    assert visited(0, 0.5)(1) > visited(0)(1)


def test_with_no_gap_every_request_counts_as_in_the_paper():
    assert visited(0, 0.001, rule=ActivenessSettings(visit_gap_s=0))(0.001) == pytest.approx(0.82, abs=1e-3)
