import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.svm import LinearSVC

import spiking
from baselines.bag_of_events import Bags
from baselines.forest import grow_forest
from baselines.linear_svm import train_svm
from spiking import Events, SpikingError
from tests.event_makers import InChunks, random_events, same_features


@pytest.fixture(scope="module")
def problem():
    rows, targets = make_classification(200, 12, n_informative=6, n_classes=3, random_state=0)
    return rows.astype(np.float32), targets


def row_of(*x):
    return Events(range(len(x)), x, [0] * len(x), np.arange(len(x)) % 2, 3, 1)


def test_bags_by_hand():
    found = Bags(3, 1, segment_events=2, segments_per_bag=2)(row_of(0, 0, 0, 2, 2))
    assert found["counts"].tolist() == [[3, 0, 1], [0, 0, 1]]
    assert found["touched"].tolist() == [2, 0, 2]
    assert found["segments"] == 3


def test_speciality_and_the_score_per_bag():
    model = spiking.model("boe-svm", segment_events=2, segments_per_bag=1)
    model.fit([row_of(0, 0, 0, 0, 0, 1), row_of(2, 2, 2, 2)], ["left", "right"])
    assert np.allclose(model.speciality_, np.log([5 / 4, 5 / 2, 5 / 3]))
    mostly_right = row_of(0, 0, 2, 2, 2, 2)
    assert model.predict([mostly_right]).tolist() == ["right"]
    assert model.score_parts([mostly_right], ["right"]) == pytest.approx(2 / 3)


@given(st.integers(1, 50), st.integers(1, 8), st.integers(1, 3))
def test_bags_keep_every_event_in_any_chunks(segment_events, segments_per_bag, downsample):
    events, bags = random_events(0), Bags(11, 7, segment_events, segments_per_bag, downsample)
    assert bags(events)["counts"].sum() == len(events)
    assert same_features(bags(events), bags(InChunks(events)))


def test_svm_equals_liblinear(problem):
    rows, targets = problem
    scaled = (rows - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0).sum())
    peer = LinearSVC(C=2, intercept_scaling=100, tol=1e-8, dual=False).fit(scaled, targets)
    svm = train_svm(rows.copy(), targets, 3, np.arange(200), penalty=2)
    assert np.allclose(svm.margins(rows), peer.decision_function(scaled), atol=0.03)


def test_forest_votes_as_scikit_learns(problem):
    rows, targets = problem
    peer = RandomForestClassifier(109, random_state=0).fit(rows[:100], targets[:100])
    votes, _ = grow_forest(rows[:100], targets[:100], 109, seed=0).votes(rows, 3)
    assert np.allclose(votes / 109, peer.predict_proba(rows))


def test_forest_refuses_damage(problem):
    rows, targets = problem
    forest = grow_forest(rows, targets, 3, seed=0).checked(12, 3)
    forest.children[0, 0] = 0
    with pytest.raises(SpikingError, match="damaged"):
        forest.checked(12, 3)
