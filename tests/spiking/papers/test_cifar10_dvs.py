import json
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score

import spiking
from spiking import SpikingError
from spiking.cli import main
from spiking.data import cache
from spiking.data.simulated import simulated
from spiking.data.splits import make_folds
from spiking.evaluate.experiment import make_experiment
from spiking.evaluate.job import Job
from spiking.evaluate.request import Request
from spiking.models.features import Extractor
from spiking.papers.cifar10_dvs import reproduce
from spiking.simulate import Rig, film_folder

RIG = Rig((16, 16), loops=2)
OPTIONS = {"models": ["knn", "sfnn", "boe-svm"], "folds": 2, "settings": {"sfnn.epochs": 2}}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    images, labels = load_digits(n_class=3, return_X_y=True)
    path = tmp_path_factory.mktemp("images") / "digits.npz"
    np.savez(path, images=images[:30].reshape(-1, 8, 8) / 16, labels=labels[:30])
    return path


@pytest.fixture(scope="module")
def data(archive):
    return simulated(archive, rig=RIG)


@pytest.fixture(scope="module")
def out(data, tmp_path_factory):
    return reproduce(data, tmp_path_factory.mktemp("out"), **OPTIONS).parent


def results(folder):
    return json.loads((folder / "cifar10-dvs.json").read_text())


@pytest.mark.parametrize(
    ("row", "name", "settings"),
    [("sfnn", "sfnn", {"epochs": 2}), ("knn MNoXA", "knn", {"statistic": "MNoXA"})],
)
def test_the_folds_score_as_plain_cross_validation(data, out, row, name, settings):
    folds = [(fold.train, fold.test) for fold in make_folds(data, folds=2).folds]
    model = spiking.model(name, **settings)
    expected = cross_val_score(model, data.recordings, data.labels, cv=folds).tolist()
    assert [fold["accuracy"] for fold in results(out)["table4"][row]["folds"]] == expected


def test_the_page_sets_the_paper_beside_ours_and_says_what_differs(out):
    page = (out / "report.html").read_text(encoding="utf-8")
    for text in (
        "22.10 ± 0.87",
        "86,551",
        "16.71",
        "Ours (simulated)",
        "not comparable",
        "Figure 4",
    ):
        assert text in page
    found = results(out)
    assert list(found["table5"]) == ["1", "2"]  # the recordings hold no more loops
    assert found["table5"]["2"]["accuracy"] == found["table4"]["boe-svm"]["accuracy"]


def test_only_changed_models_run_again(data, out, monkeypatch):
    before, trained, run = results(out), [], Job.run
    monkeypatch.setattr(Job, "run", lambda job: trained.append(job.name) or run(job))
    reproduce(data, out, **OPTIONS | {"settings": {"sfnn.epochs": 1}})
    reproduce(data, out, **OPTIONS)
    assert (trained, results(out)) == (["sfnn", "sfnn"], before)


def test_the_accuracy_per_slice_is_the_model_s_own(data, out):
    train, test, _ = make_folds(data, folds=2).folds[0]
    train, test = data.subset(train), data.subset(test)
    model = spiking.model("sfnn", epochs=2).fit(train.recordings, train.labels)
    rows = results(out)["table4"]
    expected = model.score_parts(test.recordings, test.labels)
    assert rows["sfnn"]["folds"][0]["part_accuracy"] == expected
    assert rows["knn"]["folds"][0]["part_accuracy"] is None
    assert not list(out.rglob("*.safetensors"))


def test_simulated_clips_can_be_cached_between_folds(data):
    first, second = make_experiment(Request(data, {"knn": spiking.model("knn")}, folds=2)).jobs
    identities = [clip.identity for clip in first.test.clips]
    assert identities == [clip.identity for clip in second.training.clips]
    assert len(set(identities) - {None}) == 15


@pytest.mark.parametrize(
    ("seconds_per_clip", "for_training"),
    # Each of five folds trains on 24 of the 30 clips. At 0.03 s, the second fold passes a second.
    [(0.05, 24 + 6), (0.03, 24 + 24 + 6)],
)
def test_the_folds_share_their_features(
    data, tmp_path, monkeypatch, seconds_per_clip, for_training
):
    calls, extract = [], Extractor.__call__
    clock = SimpleNamespace(monotonic=lambda: seconds_per_clip * len(calls))
    monkeypatch.setenv("SPIKING_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "time", clock)
    monkeypatch.setattr(cache, "_seconds_spent", {})
    monkeypatch.setattr(cache, "parallel_map", map)  # threads would run ahead of the clock
    monkeypatch.setattr(Extractor, "__call__", lambda *given: calls.append(1) or extract(*given))
    reproduce(data, tmp_path / "out", models=["hats"], folds=5)
    for_testing, for_size_estimates = 30, 5 * 8
    assert len(calls) == for_training + for_testing + for_size_estimates


def test_the_stored_folds_of_the_first_release_are_left_alone(data, tmp_path):
    stored = tmp_path / "runs" / "0123456789abcdef01234567.json"
    stored.parent.mkdir()
    stored.write_text(text := '{"format_version": 1, "folds": [[0.5, null, 0.1]]}')
    for name in ("report.html", "cifar10-dvs.json"):
        (tmp_path / name).write_text("{}")
    reproduce(data, tmp_path, models=["boe-forest"], folds=2, settings={"trees": 2})
    assert stored.read_text() == text
    assert list(results(tmp_path)["table4"]) == ["boe-forest"]


def test_mistakes_are_refused_before_any_work(data, tmp_path):
    with pytest.raises(SpikingError, match="Did you mean 'trees'"):
        reproduce(data, tmp_path, settings={"tree": 5})
    (tmp_path / "report.html").write_text("someone's own")
    with pytest.raises(SpikingError, match="another folder"):
        reproduce(data, tmp_path)


def test_the_command_takes_a_stored_set(archive, tmp_path):
    film_folder(archive, tmp_path / "set", rig=RIG)
    options = [
        "--quick",
        "--models",
        "boe-forest",
        "--set",
        "trees=3",
        "--out",
        str(tmp_path / "out"),
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["reproduce", "cifar10-dvs", str(tmp_path / "set"), *options])
    found = results(tmp_path / "out")
    assert found["simulated"]
    assert found["table4"]["boe-forest"]["settings"]["trees"] == 3
    assert len(found["table4"]["boe-forest"]["folds"]) == 3
