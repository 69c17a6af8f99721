from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import balanced_accuracy_score

from spiking.evaluate import scores


@pytest.mark.parametrize("hits", [0, 1, 37, 50])
def test_independent_clips_get_scipys_exact_interval(hits):
    interval = scores.accuracy_interval(np.arange(50) < hits, np.arange(50))
    assert interval == pytest.approx(tuple(binomtest(hits, 50).proportion_ci()))


def test_two_perfect_subjects_are_worth_two_clips():
    interval = scores.accuracy_interval(np.ones(1000, bool), np.arange(1000) % 2)
    assert interval == pytest.approx((0.025**0.5, 1))


def test_copies_of_clips_add_no_certainty():
    correct = np.arange(40) < 30
    copied = scores.accuracy_interval(correct.repeat(25), np.arange(40).repeat(25))
    assert copied == pytest.approx(scores.accuracy_interval(correct, np.arange(40)))


@pytest.mark.parametrize("subjects", [1, 2, 5, 30])
@pytest.mark.parametrize(("accuracy", "likeness"), [(0.7, 1), (0.7, 30), (0.97, 3), (0.97, 100)])
def test_the_interval_covers_the_truth_however_subjects_differ(subjects, accuracy, likeness):
    random = np.random.default_rng(0)
    groups, covered = np.arange(subjects).repeat(50), 0
    for _ in range(300):
        skills = random.beta(accuracy * likeness, (1 - accuracy) * likeness, subjects)
        low, high = scores.accuracy_interval(random.random(len(groups)) < skills[groups], groups)
        covered += low <= accuracy <= high
    assert covered / 300 >= 0.93


def test_many_like_subjects_give_a_narrow_interval():
    correct = np.random.default_rng(0).random(3000) < 0.7
    assert np.ptp(scores.accuracy_interval(correct, np.arange(3000) % 30)) < 0.05


@pytest.mark.parametrize(("wins", "losses"), [(8, 2), (0, 5), (3, 3), (700, 600)])
def test_independent_clips_get_mcnemars_test(wins, losses):
    first = np.repeat([True, False, True], [wins, losses, 9])
    second = np.repeat([False, True, True], [wins, losses, 9])
    p = scores.paired_p_value(first, second, np.arange(len(first)))
    assert p == pytest.approx(binomtest(wins, wins + losses).pvalue)


def test_two_subjects_never_make_a_difference_significant():
    right = np.ones(1000, bool)
    assert scores.paired_p_value(right, ~right, np.arange(1000) % 2) == 0.5


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 6)), min_size=1))
def test_p_is_the_share_of_all_swaps_that_differ_as_much(clips):
    first, second, groups = map(np.array, zip(*clips, strict=True))
    lead = first.astype(int) - second
    leads = [abs(np.array(signs)[groups] @ lead) for signs in product((1, -1), repeat=7)]
    expected = np.mean(np.array(leads) >= abs(lead.sum()))
    assert scores.paired_p_value(first, second, groups) == pytest.approx(expected)


def test_no_answer_is_wrong_and_has_its_own_column():
    truth, predicted = np.array([0, 0, 0, 2]), np.array([0, 2, scores.NO_ANSWER, 2])
    assert scores.confusion_matrix(truth, predicted, 3).tolist() == [
        [1, 0, 1, 1],
        [0, 0, 0, 0],
        [0, 0, 1, 0],
    ]
    expected = balanced_accuracy_score(truth, [0, 2, 2, 2])
    assert scores.balanced_accuracy(truth, truth == predicted) == pytest.approx(expected)
