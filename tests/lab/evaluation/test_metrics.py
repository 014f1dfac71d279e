import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics

from tidefeed.core.events import Item
from tidefeed.lab.evaluation import bootstrap
from tidefeed.lab.evaluation.metrics import PooledAuc, Ranking, content_vectors


def ranked(*gains):
    return Ranking(np.zeros(len(gains), int), np.array(gains, float), -np.arange(len(gains), dtype=float))


def near(value):
    return pytest.approx(value, abs=1e-5)


def test_clicks_in_second_and_fifth_place_give_the_worked_figures():
    ranking = ranked(0, 1, 0, 0, 1)
    assert [ranking.precision(5)[0], ranking.dcg(5)[0], ranking.ndcg(5)[0]] == near([0.4, 1.017783, 0.624051])
    assert [ranking.recall(2)[0], ranking.f1(4)[0], ranking.reciprocal_rank()[0]] == near([0.5, 1 / 3, 0.5])


def test_a_purchase_counts_its_reward_in_ndcg_and_once_in_average_precision():
    ranking = ranked(0, 5, 0, 1)
    found = [ranking.average_precision()[0], ranking.dcg(40)[0], ranking.ndcg(40)[0]]
    assert found == near([0.5, 3.585325, 0.636720])


def test_similarity_is_the_mean_cosine_over_pairs():
    items = {"a": Item("a", "tide"), "b": Item("b", "Tide feed"), "c": Item("c", "feed")}
    vectors = content_vectors(["a", "b", "c", "undescribed"], items)
    assert sparse.issparse(vectors)
    assert ranked(1, 0, 0, 0).similarity(4, np.arange(4), vectors)[0] == near(0.471405)
    assert ranked(1, 0, 0, 0).coverage(3, np.arange(4)) == 0.75


def test_pooled_auc_matches_the_worked_figure():
    assert PooledAuc(np.array([1, 0, 1, 0]), np.array([0.8, 0.6, 0.4, 0.2]))() == 0.75


def test_many_lists_at_once_agree_with_scikit_learn_on_each():
    rng = np.random.default_rng(0)
    lists, labels = np.sort(rng.integers(25, size=150)), rng.random(150) < 0.3
    scores, weights = rng.random(150), rng.integers(3, size=150)
    tied = scores.round(1)
    ranking, aucs = Ranking(lists, labels * 1.0, scores), Ranking(lists, labels * 1.0, tied).auc()
    for number, own in enumerate(lists == each for each in np.unique(lists)):
        if not labels[own].any():
            assert np.isnan([aucs[number], ranking.ndcg(3)[number], ranking.precision(3)[number]]).all()
        elif not labels[own].all():
            assert aucs[number] == near(metrics.roc_auc_score(labels[own], tied[own]))
            assert ranking.ndcg(3)[number] == near(metrics.ndcg_score([labels[own]], [scores[own]], k=3))
            expected = metrics.average_precision_score(labels[own], scores[own])
            assert ranking.average_precision()[number] == near(expected)
    assert PooledAuc(labels, tied)(weights) == near(
        metrics.roc_auc_score(labels, tied, sample_weight=weights)
    )


def test_equal_scores_gain_nothing_from_the_logged_order():
    lists, gains = np.arange(4000) // 2, np.tile([1.0, 0.0], 2000)
    assert Ranking(lists, gains, np.zeros(4000)).reciprocal_rank().mean() == pytest.approx(0.75, abs=0.02)


def test_an_interval_is_as_wide_as_the_users_allow_however_many_rows_each_has():
    values = np.random.default_rng(0).normal(size=400)
    owners = np.repeat(np.arange(400), 25)
    found = bootstrap.figure(bootstrap.means(values[None, owners], owners, 400, 0)[:, 0])
    assert found.value == near(values.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.2)
