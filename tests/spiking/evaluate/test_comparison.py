import csv
import importlib
import json
import pickle

import numpy as np
import pytest

from spiking.data import Dataset, Recording, dataset
from spiking.errors import SpikingError
from spiking.evaluate import Results, compare, sweep
from spiking.evaluate.experiment import make_experiment
from spiking.evaluate.fingerprint import model_digest
from spiking.evaluate.folder import locked
from spiking.evaluate.request import Request
from spiking.evaluate.runner import Interrupted
from spiking.events import Events
from tests.tiny import Tiny, column, write_bin

pytestmark = pytest.mark.usefixtures("tiny_installed")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def fits(monkeypatch):
    """What each fit was given."""
    seen, fit = [], Tiny.learn
    monkeypatch.setattr(Tiny, "learn", lambda self, *given: seen.append(given) or fit(self, *given))
    return seen


def test_figures_worked_by_hand(class_folders):
    for number in range(2):  # these two of `right` look like `left`
        write_bin(class_folders / "right" / f"odd{number}.bin", column(1, seed=20 + number))
    results = compare(class_folders, {"tiny": Tiny(), "mute": Tiny(trouble="shy")}, folds=2)
    tiny, mute = results.models.values()
    assert tiny.accuracy == pytest.approx(20 / 22)
    assert tiny.balanced_accuracy == pytest.approx((1 + 10 / 12) / 2)
    assert results.protocol.majority_rate == pytest.approx(12 / 22)
    assert results.confusion("tiny").tolist() == [[10, 0, 0], [2, 10, 0]]
    assert (mute.accuracy, mute.unanswered) == (0, 22)
    assert results.confusion("mute").tolist() == [[0, 0, 10], [0, 0, 12]]
    assert tiny.energy_by_hardware["operations"] * 1e12 == pytest.approx(2000 * 0.9 + 100 * 4.6)
    assert tiny.estimated_energy_joules * 1e12 == pytest.approx(2260 + 2100 * 5)
    assert 0 < tiny.latency_seconds < 1
    assert results.pairs()[0].p == pytest.approx(2 / 2**20)
    assert "tiny leads mute by 90.9 points" in str(results)


def test_accuracy_against_time_starts_when_the_events_do():
    clips = [column(x, start_us=7000 * seed, seed=seed) for seed in range(6) for x in (1, 9)]
    results = compare(Dataset(clips, ["left", "right"] * 6), ["tiny"], folds=2)
    curve = dict(
        zip(results.protocol.times_us, results.models["tiny"].accuracy_by_time, strict=True)
    )
    assert curve == {500: 0, 1000: 0, 2000: 0, 3500: 0, 5000: 0, 7500: 1, 10_000: 1}


def test_jobs_share_splits_keep_subjects_apart_and_can_be_pickled(class_folders):
    files = dataset(class_folders)
    data = Dataset(files.recordings, files.labels, subjects=list("abcde") * 4)
    jobs = make_experiment(Request(data, {"one": Tiny(), "two": Tiny(epochs=3)}, folds=5)).jobs
    for first, second in zip(jobs[:5], jobs[5:], strict=True):
        assert first.test.clips == second.test.clips
        assert not set(first.training.groups) & set(first.test.groups)
    run, _ = pickle.loads(pickle.dumps(jobs[0])).run()
    assert [jobs[0].classes[place] for place in run.predicted] == jobs[0].test.labels.tolist()


def test_a_test_set_is_tested_on_and_never_trained_on(class_folders, tmp_path, fits):
    write_bin(tmp_path / "other" / "left" / "a.bin", column(9, seed=50))
    write_bin(tmp_path / "other" / "right" / "b.bin", column(1, seed=51))
    results = compare(class_folders, ["tiny"], test=tmp_path / "other")
    assert (len(results.protocol.truth), results.models["tiny"].accuracy) == (2, 0)
    assert len(fits[0][0].clips) == 20


def test_the_folder_holds_everything_and_loads_again(class_folders, out):
    results = compare(class_folders, {"a/b": Tiny(widths=(2,)), "A b": Tiny()}, out=out)
    assert Results.load(out) == results
    assert results.trained("a/b").widths == [2]
    assert results.trained("A b").widths == [4]
    assert results.trained("A b", seed=3).seed == 3
    assert results.models["a/b"].notes == ["Narrower than the paper's."]
    stored = json.loads((out / "results.json").read_text())["models"]["a/b"]
    row = next(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert float(row["fit_seconds"]) == stored["fit_seconds"] > 0
    assert r"a/b & 100.0\%" in (out / "results.tex").read_text()


def test_a_diverged_loss_leaves_standard_json(class_folders, out):
    compare(class_folders, {"lost": Tiny(trouble="diverge")}, out=out)
    assert "NaN" not in (out / "results.json").read_text()


def test_a_failing_model_or_figure_costs_no_other(class_folders):
    models = {"broken": Tiny(trouble="crash"), "vague": Tiny(trouble="uncounted")}
    results = compare(class_folders, models)
    assert "out of memory" in results.failures["broken"]
    assert (results.models["vague"].accuracy, results.models["vague"].parameters) == (1, None)
    assert "no counter" in results.models["vague"].notes[0]
    with pytest.raises(SpikingError, match="No model finished"):
        compare(class_folders, {"broken": models["broken"]})


def test_ctrl_c_keeps_finished_models_and_a_rerun_takes_them_up(class_folders, out, fits):
    with pytest.raises(Interrupted) as caught:
        compare(class_folders, {"one": Tiny(), "two": Tiny(trouble="interrupt")}, folds=2, out=out)
    assert list(caught.value.results.models) == list(Results.load(out).models) == ["one"]
    results = compare(class_folders, {"one": Tiny(), "two": Tiny(epochs=5)}, folds=2, out=out)
    assert len(fits) == 4 + 1  # the interrupted fit counts too
    assert results.trained("one", fold=1).predict([column(9, width=10)]).tolist() == ["right"]


def test_the_same_comparison_again_trains_and_moves_nothing(class_folders, out, fits):
    first = compare(class_folders, ["tiny"], out=out)
    assert compare(class_folders, ["tiny"], out=out) == first
    assert len(fits) == 1
    assert not (out / "earlier").exists()


@pytest.mark.parametrize("change", ["setting", "seed", "folds", "event", "label", "size"])
def test_any_change_trains_again_and_keeps_the_earlier_results(class_folders, out, fits, change):
    first = compare(class_folders, {"m": Tiny()}, out=out)
    if change == "event":
        write_bin(class_folders / "left" / "0.bin", column(2))
    if change == "label":
        (class_folders / "right").rename(class_folders / "starboard")
    options = {"seed": {"seed": 1}, "folds": {"folds": 2}}.get(change, {})
    data = dataset(class_folders, size=(20, 20) if change == "size" else None)
    compare(data, {"m": Tiny(epochs=3 if change == "setting" else 2)}, out=out, **options)
    assert len(fits) == 1 + options.get("folds", 1)
    assert Results.load(out / "earlier" / "1") == first
    assert Results.load(out / "earlier" / "1").trained("m").epochs == 2


def test_a_damaged_run_is_repeated(class_folders, out, fits):
    compare(class_folders, ["tiny"], out=out)
    (out / "runs" / "tiny.run.json").write_text("{")
    compare(class_folders, ["tiny"], out=out)
    (out / "models" / "tiny.safetensors").unlink()
    compare(class_folders, ["tiny"], out=out)
    (out / "results.json").write_text("{")  # which the runs restore, with no training
    assert compare(class_folders, ["tiny"], out=out).trained("tiny").epochs == 2
    assert len(fits) == 3


def test_editing_a_models_code_changes_its_digest(tmp_path, monkeypatch):
    source = tmp_path / "own_model.py"
    source.write_text("from tests.tiny import Tiny\nclass Own(Tiny): pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    own = importlib.import_module("own_model").Own
    before = model_digest(own())
    assert model_digest(own()) == before
    source.write_text(source.read_text() + "GAIN = 2\n")
    assert model_digest(own()) != before
    assert model_digest(own(trouble=object)) != model_digest(own(trouble=object))


def test_changing_a_file_that_a_setting_names_changes_the_digest(tmp_path):
    weights = tmp_path / "weights"
    weights.write_text("old")
    before = model_digest(Tiny(trouble=str(weights)))
    weights.write_text("newer")
    assert model_digest(Tiny(trouble=str(weights))) != before


def test_the_users_own_files_survive(class_folders, out):
    (out / "models").mkdir(parents=True)
    (out / "models" / "mine.py").write_text("code")
    (out / "results.csv").write_text("my table")
    compare(class_folders, ["tiny"], out=out)
    assert (out / "models" / "mine.py").read_text() == "code"
    assert (out / "earlier" / "1" / "results.csv").read_text() == "my table"


def test_bad_input_is_refused_before_any_training(class_folders, out, fits):
    with locked(out), pytest.raises(SpikingError, match="Another comparison"):
        compare(class_folders, ["tiny"], out=out)
    with pytest.raises(SpikingError, match="Cannot write"):
        compare(class_folders, ["tiny"], out=class_folders / "left" / "0.bin")
    with pytest.raises(SpikingError, match="seed"):
        compare(class_folders, {"a": Tiny()}, seed=-1)
    for models in (
        [],
        ["tiny", "tiny"],
        ["tiny", "nope"],
        [Tiny()],
        {"a": 3},
        {"a": Tiny(epochs=0)},
    ):
        with pytest.raises(SpikingError):
            compare(class_folders, models)
    (class_folders / "right" / "9.bin").write_bytes(b"\1\2\3\4\5\6\7")
    with pytest.raises(SpikingError, match=r"9\.bin"):
        compare(class_folders, ["tiny"])
    assert not fits


def test_a_sweep_gives_every_combination(class_folders):
    models = sweep("tiny", epochs=np.arange(1, 5), widths=[(1, 2), (8,)])
    results = compare(class_folders, models)
    assert list(results.models)[:2] == ["tiny epochs=1 widths=[1,2]", "tiny epochs=1 widths=[8]"]
    assert [model.accumulates for model in results.models.values()][::2] == [1e3, 2e3, 3e3, 4e3]
    assert len(results.pairs()) == 7
    assert "names no winner" in str(results)


@pytest.mark.parametrize(
    "grid", [{"epochs": 3}, {"epochs": []}, {"epochs": [0]}, {"eras": [1]}, {"seed": range(2000)}]
)
def test_a_bad_sweep_is_refused(grid):
    with pytest.raises(SpikingError):
        sweep("tiny", **grid)


def test_costs_can_be_skipped(class_folders):
    tiny = compare(class_folders, ["tiny"], costs=False).models["tiny"]
    assert (tiny.accuracy, tiny.latency_seconds, tiny.accuracy_by_time) == (1, None, [])
    assert not tiny.notes


def test_a_changed_picture_trains_again(class_folders, out, fits, tmp_path):
    video = tmp_path / "paired.mp4"
    paths = sorted(class_folders.glob("*/*.bin"))
    recordings = [Recording(path, (12, 5), frames={"rgb": video}) for path in paths]
    for content in (b"first", None, b"second"):
        if content:
            video.write_bytes(content)
        compare(Dataset(recordings, [path.parent.name for path in paths]), ["tiny"], out=out)
    assert len(fits) == 2


@pytest.mark.parametrize("start_us", [0, 70_000])
def test_a_copy_of_a_training_file_is_not_tested_on(class_folders, tmp_path, start_us):
    write_bin(tmp_path / "other" / "left" / "copy.bin", column(1, seed=3, start_us=start_us))
    with pytest.raises(SpikingError, match=r"copy\.bin .* same events as .*3\.bin"):
        compare(class_folders, ["tiny"], test=tmp_path / "other")


def test_a_hot_pixel_s_lone_events_are_no_copies_and_few_long_clips_get_a_hint():
    clips = [Events([t], [t % 2], [0], [1], 2, 1, end_us=t + 30_000_000) for t in range(8)]
    results = compare(Dataset(clips, ["even", "odd"] * 4), ["tiny"], folds=2)
    assert results.models["tiny"].accuracy == 1
    assert "only 8 clips, of 30 s on average" in str(results)


def test_results_inside_the_data_do_not_become_data(class_folders):
    first = compare(class_folders, ["tiny"], out=class_folders / "results" / "sides")
    assert compare(class_folders, ["tiny"], out=class_folders).fingerprint == first.fingerprint
    assert len(dataset(class_folders)) == 20
