import numpy as np

from spiking.analysis import probe as probes
from spiking.analysis.probe import Probe

TARGETS = np.arange(60) % 3
NOISE = np.random.default_rng(0).normal(size=(60, 5))


def test_held_out_scores_equal_those_of_refitting_without_the_group():
    groups, features = np.arange(60) // 12, NOISE + TARGETS[:, None]
    kernel, truth = probes._kernel(features), np.eye(3)[TARGETS] - 1 / 3
    weights = np.linalg.solve(kernel[12:, 12:] + probes._RIDGE * np.eye(48), truth[12:])
    held_out = Probe(TARGETS, groups).predictions(features)
    np.testing.assert_allclose(held_out[:12], kernel[:12, 12:] @ weights, atol=1e-9)


def test_useless_features_score_chance_and_do_not_spoil_useful_ones():
    probe = Probe(TARGETS, None)
    useless, useful = probe.predictions(NOISE), probe.predictions(TARGETS + NOISE[:, 0] / 10)
    assert abs(probe.score([useless]).accuracy - 1 / 3) < 0.1
    assert probe.score([useless, useful]).accuracy > 0.99
    assert probe.score([useful]).beats(probe.score([useless]))
    assert not probe.score([useless, useful]).beats(probe.score([useful]))


def test_a_cue_that_only_names_the_subject_does_not_count():
    subjects = np.arange(60) // 5
    targets, signatures = subjects % 2, np.eye(12)[subjects]
    by_clip, by_subject = Probe(targets, None), Probe(targets, subjects)
    assert by_clip.score([by_clip.predictions(signatures)]).accuracy > 0.99
    assert by_subject.score([by_subject.predictions(signatures)]).accuracy < 0.6
