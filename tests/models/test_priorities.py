import numpy as np
import pytest

from tidefeed.models.priorities import UNSEEN, draw, priority


def test_the_worked_chances_and_weights():
    priorities = priority(np.array([0.5, -1, 2]))
    chances = [0.209037, 0.314973, 0.475990]
    assert priorities / priorities.sum() == pytest.approx(chances, abs=1e-5)
    places, weights = draw(priorities, 50_000, 0.4, np.random.default_rng(0))
    assert np.bincount(places) / len(places) == pytest.approx(chances, abs=0.01)
    np.testing.assert_allclose(weights, np.array([1, 0.848750, 0.719531])[places], atol=1e-5)


def test_a_new_list_and_one_with_no_finite_error_count_as_the_highest():
    priorities = np.array([UNSEEN, *priority(np.array([np.nan, 2, 0]))])
    shares = np.bincount(draw(priorities, 30_000, 1, np.random.default_rng(0))[0]) / 30_000
    assert shares == pytest.approx([0.329, 0.329, 0.329, 0.014], abs=0.01)
