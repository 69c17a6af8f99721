import json

import numpy as np
import pytest
from scipy import stats

from spiking import Results, SpikingError, compare, sweep
from spiking.evaluate import scores
from tests.tiny import Tiny


class Unlucky(Tiny):
    """Once trained, it answers wrongly for the first `seed` clips that it is given."""

    def evidence(self, clips):
        evidence = super().evidence(clips)
        wrong = self.seed * hasattr(self, "history_")
        evidence[:wrong] = evidence[:wrong, ::-1]
        return evidence


def test_seeds_are_one_row_with_their_mean_and_deviation(class_folders, tmp_path):
    models = {"unlucky": Unlucky(), "knn": "knn"}
    results = compare(class_folders, models, folds=2, seeds=3, out=tmp_path, costs=False)
    stored = json.loads((tmp_path / "results.json").read_text())["models"]
    assert stored["unlucky"]["seed_accuracies"] == [1, 0.9, 0.8]
    assert stored["unlucky"]["accuracy"] == pytest.approx(0.9)
    assert stored["unlucky"]["accuracy_sd"] == pytest.approx(0.1)
    assert r"90.0\% $\pm$ 10.0" in (tmp_path / "results.tex").read_text()
    assert (tmp_path / "models" / "unlucky-fold2-seed1.safetensors").is_file()
    assert results.confusion("unlucky").sum() == 60
    assert str(Results.load(tmp_path)) == str(results)
    # A model with no seed is trained once for each fold.
    assert (len(stored["knn"]["runs"]), stored["knn"]["accuracy_sd"]) == (2, pytest.approx(0))
    runs = results.to_frame("run").query("model == 'unlucky'")
    assert runs.groupby("seed").accuracy.mean().tolist() == pytest.approx([1, 0.9, 0.8])
    assert results.to_frame("clip").query("model == 'unlucky'").correct.mean() == 0.9
    assert results.to_frame().accuracy_sd[0] == pytest.approx(0.1)


def test_more_seeds_reuse_the_runs_that_are_there(class_folders, tmp_path, capsys):
    for seeds in (1, 3):
        compare(class_folders, {"tiny": Tiny()}, seeds=seeds, out=tmp_path, costs=False)
    assert "Reusing 1 finished run of 3" in capsys.readouterr().err


@pytest.mark.parametrize("seeds", [0, 2.5, 10**6])
def test_a_wrong_number_of_seeds_is_refused(class_folders, seeds):
    with pytest.raises(SpikingError, match="seeds is a number from 1"):
        compare(class_folders, {"tiny": Tiny()}, seeds=seeds)


@pytest.mark.parametrize(
    ("grid", "advice"), [({"seed": [0, 3]}, "--seeds"), ({"epochs": [1, 2]}, "--tune")]
)
def test_a_sweep_names_no_winner(class_folders, grid, advice):
    results = compare(class_folders, sweep(Unlucky(), **grid), costs=False)
    assert advice in results.verdict() and "leads" not in str(results)


def simulated(random, clips, seed_spread, shift=0.0):
    """Two models on the same clips, each with three seeds whose skill varies."""
    difficulty = random.normal(0, 1.5, clips)
    skills = random.normal(1.5, seed_spread, (2, 3, 1)) + np.array([shift, 0])[:, None, None]
    return random.logistic(size=(2, 3, clips)) < skills - difficulty


@pytest.mark.parametrize("seed_spread", [0, 0.5])
def test_equal_models_differ_in_at_most_a_twentieth_of_the_experiments(seed_spread):
    random, groups = np.random.default_rng(0), np.arange(400)
    pairs = [simulated(random, 400, seed_spread) for _ in range(300)]
    assert np.mean([scores.paired_p_value(*pair, groups) < 0.05 for pair in pairs]) <= 0.06
    ignoring_seeds = np.mean([scores.paired_p_value(*pair[:, 0], groups) < 0.05 for pair in pairs])
    assert (ignoring_seeds > 0.25) == bool(seed_spread)


def test_a_real_lead_is_still_found():
    random, groups = np.random.default_rng(0), np.arange(400)
    pairs = [simulated(random, 400, 0.1, shift=0.8) for _ in range(50)]
    assert np.mean([scores.paired_p_value(*pair, groups) < 0.05 for pair in pairs]) > 0.8


def test_on_a_huge_test_set_it_is_welchs_test_over_the_seeds():
    random = np.random.default_rng(0)
    accuracies = np.array([[0.9, 0.8, 0.85], [0.7, 0.75, 0.62]])
    first, second = random.random((2, 3, 20_000)) < accuracies[..., None]
    welch = stats.ttest_ind(first.mean(1), second.mean(1), equal_var=False).pvalue
    groups = np.arange(20_000) // 50
    assert scores.paired_p_value(first, second, groups) == pytest.approx(welch, rel=0.05)
    low, high = scores.accuracy_interval(first, groups)
    assert high - low == pytest.approx(2 * 4.303 * 0.05 / 3**0.5, rel=0.15)


def test_the_pareto_front_leaves_out_what_is_dearer_and_no_better():
    costs, accuracies = np.array([3, 1, 2, 2, 4.0]), np.array([0.9, 0.5, 0.4, 0.8, 0.9])
    assert scores.pareto_front(costs, accuracies) == [1, 3, 0]
