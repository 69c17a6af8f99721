import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import spiking
from spiking.evaluate.statistics import statistics
from tests.event_makers import random_events


@pytest.mark.parametrize(("statistic", "columns"), [("all", slice(8)), ("MNoYA", slice(5, 6))])
def test_votes_equal_scikit_learns(statistic, columns):
    clips, labels = [random_events(seed, 500 + 7 * seed) for seed in range(60)], np.arange(40) % 3
    rows = np.array([statistics(clip)[columns] for clip in clips])
    peer = make_pipeline(StandardScaler(), KNeighborsClassifier(10)).fit(rows[:40], labels)
    model = spiking.model("knn", statistic=statistic).fit(clips[:40], labels)
    assert np.allclose(model.predict_proba(clips[40:]), peer.predict_proba(rows[40:]), atol=1e-3)


def test_a_tie_goes_to_the_nearer_class():
    model = spiking.model("knn", statistic="NoE").fit(
        [random_events(0, n) for n in (10, 90)], [0, 1]
    )
    assert model.predict([random_events(0, 20), random_events(0, 70)]).tolist() == [0, 1]
