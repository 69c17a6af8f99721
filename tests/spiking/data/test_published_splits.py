"""Split lists, SL-Animals and the Heidelberg sets, on generated files with the published names."""

import pickle

import h5py
import numpy as np
import pytest

from benchmarks import event_files
from spiking import Events, SpikingError, dataset
from spiking.data import check, is_dataset
from spiking.data.splits import make_folds
from spiking.io import RecordingWarning
from tests.data_folders import put, write_heidelberg


def write_lists(folder, **lists):
    folder.mkdir(exist_ok=True)
    for name, text in lists.items():
        (folder / f"{name}.txt").write_text(text, "utf-8")


def described(data):
    names = (recording.name.rpartition("/")[2] for recording in data.recordings)
    return sorted(zip(names, data.labels.tolist(), data.splits.tolist(), strict=True))


@pytest.mark.parametrize(
    "line",
    [
        "{} {}\n",
        "{},{}\r\n",
        '"{}";{};\n',
        "./{}\t{}\n\n",
        "../DVS-action-data-npy/{} {}\n",  # THU-EACT-50-CHL
        "D:\\data\\{}  {}\n",
        "{1} {0}\n",
    ],
)
def test_lists_as_people_write_them(tmp_path, line):
    put(tmp_path, "a.bin", "b.bin", "c.bin")
    train = "\ufeffOur list\n" + line.format("a.bin", 7) + line.format("b.bin", 3)
    write_lists(tmp_path, train=train, test=line.format("c.bin", 7))
    expected = [("a.bin", "7", "train"), ("b.bin", "3", "train"), ("c.bin", "7", "test")]
    assert described(dataset(tmp_path)) == expected
    assert is_dataset(tmp_path / "test.txt")
    assert described(dataset(tmp_path / "test.txt")) == expected[2:]


@pytest.mark.parametrize(
    ("train", "test"),
    [("cat/a 1.bin\ndog/b.bin", "cat/c.bin"), ("cat/a 1.bin 0\ndog/b.bin 1", "c 0")],
)
def test_class_folders_name_the_labels_and_unlisted_recordings_are_reported(tmp_path, train, test):
    put(tmp_path, "cat/a 1.bin", "dog/b.bin", "cat/c.bin", "dog/d.bin")
    write_lists(tmp_path, trainlist=train, test_files=test)
    with pytest.warns(RecordingWarning, match=r"left out: 1, such as .*d\.bin"):
        data = dataset(tmp_path)
    assert described(data) == [
        ("a 1.bin", "cat", "train"),
        ("b.bin", "dog", "train"),
        ("c.bin", "cat", "test"),
    ]


def test_a_manifest_for_each_split(tmp_path):
    put(tmp_path, "a.bin", "b.bin")
    for split, row in {"train": "a.bin,x,ann", "val": "b.bin,y,bob"}.items():
        (tmp_path / f"{split}.csv").write_text(f"file,class,driver\n{row}\n")
    data = dataset(tmp_path)
    assert (data.splits.tolist(), data.subjects.tolist()) == (
        ["train", "validation"],
        ["ann", "bob"],
    )


def test_hardvs_lists_have_no_suffix_and_a_frame_count(tmp_path):
    put(
        tmp_path / "files",
        "action_001/dvSave-1.bin",
        "action_002/dvSave-2.bin",
        "action_002/dvSave-3/dvSave-3.bin",
    )
    train = "action_001/dvSave-1 4 0\naction_002/dvSave-2 12 1\n"
    write_lists(tmp_path, train_label=train, test_label="action_002/dvSave-3 4 1\n")
    assert [row[1:] for row in described(dataset(tmp_path))] == [
        ("action_001", "train"),
        ("action_002", "train"),
        ("action_002", "test"),
    ]


def test_daily_dvs_may_share_only_its_known_subject(tmp_path):
    def lines(*subjects):
        names = [
            f"action_{c + 1}/C{c}P{s}M0S1_20231111_09_38_{len(subjects)}.bin"
            for s in subjects
            for c in (0, 1)
        ]
        put(tmp_path, *names)
        return "".join(f"{name} {row % 2}\n" for row, name in enumerate(names))

    write_lists(tmp_path / "train_val_test", train=lines(0), val=lines(3, 4), test=lines(4, 7, 10))
    split = make_folds(dataset(tmp_path))
    assert set(split.data.subjects[split.folds[0].test]) == {"4", "7", "10"}
    assert "2 of the 6 test clips are from 1 subject also in the validation" in split.description
    assert check(tmp_path).faults == 0
    write_lists(tmp_path / "train_val_test", train=lines(0, 1, 2, 7))
    with pytest.raises(SpikingError, match=r"subject 7 .* leak"), pytest.warns(RecordingWarning):
        make_folds(dataset(tmp_path))


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({"train": "cat/1.bin 0\nowl/2.bin 1"}, "Line 2: There is no recording owl/2.bin"),
        ({"train": "1.bin 0"}, "could be cat/1.bin or dog/1.bin"),
        ({"train": "cat/1.bin 0 5"}, "label is unclear"),
        ({"train": "cat/1.bin 0\ndog/1.bin"}, "Line 2 has 0 values"),
        ({"train1": "cat/1.bin 0", "train2": "dog/1.bin 1"}, "Both .* list the train data"),
        ({}, "no train list"),
    ],
)
def test_unclear_lists_are_refused(tmp_path, lists, message):
    write_lists(put(tmp_path, "cat/1.bin", "dog/1.bin", "dog/2.bin"), test="dog/2.bin 1", **lists)
    with pytest.raises(SpikingError, match=message):
        dataset(tmp_path)


@pytest.mark.parametrize("names", ["class,name\n1,cat\n2,dog\n", "SL\nname;id\ncat;1\n\ndog;2\n"])
def test_sl_animals_labels_count_events_not_time(tmp_path, names):
    t = np.array([100, 250, 300, 900, 1000])
    (tags := tmp_path / "tags_updated_19_08_2020").mkdir()
    for trial in "user00_indoor", "user29_imse":
        content = event_files.aedat2(Events(t, t % 128, t % 128, t % 2, 128, 128))
        put(tmp_path, f"allusers_aedat/{trial}.aedat", encode=lambda _, content=content: content)
        (tags / f"{trial}.csv").write_text("class,startTime_ev,endTime_ev\n1,1,3\n2,3,5\n")
    assert dataset(tmp_path).classes == ["1", "2"]
    (tmp_path / "SL-Animals-DVS_gestures_definitions.csv").write_text(names)
    data = dataset(tmp_path)
    assert [(clip.events().t.tolist(), label) for clip, label in data.subset([0, 1])] == [
        ([250, 300], "cat"),
        ([900, 1000], "dog"),
    ]
    assert (data.subjects[2], data.tags["light"][2], data.skipped) == ("user29", "imse", {})


@pytest.fixture
def shd(tmp_path):
    write_heidelberg(tmp_path / "shd_train.h5", [0, 1] * 3, [1, 1, 2, 2, 3, 3])
    write_heidelberg(tmp_path / "shd_test.h5", [1, 0, 1], [4, 4, 2])
    return tmp_path


def test_shd_clips_are_read_lazily_with_their_names(shd):
    (shd / "shd_test.h5.gz").write_bytes(b"\x1f\x8b")
    data = pickle.loads(pickle.dumps(dataset(shd)))
    assert data.splits.tolist() == ["test"] * 3 + ["train"] * 6
    assert (data.labels[:2].tolist(), data.subjects[2], len(data.skipped)) == (
        ["eins", "null"],
        "2",
        1,
    )
    expected = Events([125_000, 1_250_000], [699, 161], [0, 0], [1, 1], 700, 1, start_us=0)
    assert data.recordings[1].events() == expected
    assert len({clip.identity for clip in dataset(data, clip_us=600_000).recordings}) == 18
    (shd / "shd_test.h5").write_bytes(b"cut off")
    with pytest.raises(SpikingError, match=r"shd_test\.h5#1"):
        data.recordings[1].events()


def test_shds_official_split_is_usable_and_says_that_it_shares_speakers(shd):
    assert is_dataset(shd / "shd_test.h5")
    parts = dataset(shd / "shd_train.h5"), dataset(shd / "shd_test.h5")
    for split in make_folds(dataset(shd)), make_folds(parts[0], test=parts[1]):
        assert "1 of the 3 test clips are from 1 subject also in the train" in split.description
    found = check(shd)
    assert (found.faults, len(found.shared_subjects)) == (0, 1)
    split = make_folds(dataset(shd), folds=3)
    assert [len(set(split.data.subjects[fold.test])) for fold in split.folds] == [1, 1, 1]
    assert "subject-independent" not in split.description


def test_bad_heidelberg_files_are_refused(shd):
    with h5py.File(shd / "shd_test.h5", "r+") as file:
        file["labels"][0] = 2
    with pytest.raises(SpikingError, match="label 2 has no name"):
        dataset(shd)
    write_heidelberg(shd / "ssc_train.h5", [0], [0])
    with pytest.raises(SpikingError, match="not one file for each split"):
        dataset(shd)


def test_an_empty_list_of_gesture_trials_is_refused(tmp_path):
    put(tmp_path, "user01_led.aedat", encode=event_files.aedat3, side=128)
    (tmp_path / "user01_led_labels.csv").write_text("class,startTime_usec,endTime_usec\n1,0,9\n")
    (tmp_path / "trials_to_train.txt").touch()
    with pytest.raises(SpikingError, match=r"trials_to_train\.txt is empty"):
        dataset(tmp_path)
