"""Folders, patterns, manifests, public layouts and clips."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import event_files
from spiking import Dataset, Events, Recording, SpikingError, dataset
from spiking.data import check, is_dataset, opening
from spiking.data.splits import make_folds
from spiking.io import as_array
from spiking.io.aedat2 import Aedat2
from tests.data_folders import put


def test_class_folders_with_a_split_wrappers_and_stray_files(tmp_path):
    put(tmp_path / "set", "TRAIN/cat/1.bin", "TRAIN/dog/1.BIN", "test/cat/2.bin", "Val/dog/3.bin")
    for stray in ".DS_Store", "README.txt", "set/TRAIN/cat/._1.bin", "set/test/cat/notes.txt":
        (tmp_path / stray).write_text("Recorded in May.\n")
    np.save(tmp_path / "labels.npy", np.arange(4))
    data = dataset(tmp_path)
    assert data.labels.tolist() == ["cat", "dog", "dog", "cat"]
    assert data.splits.tolist() == ["train", "train", "validation", "test"]


def test_a_class_named_train_and_a_table_among_binaries(tmp_path):
    put(tmp_path, "train/1.bin", "bus/1.bin")
    (tmp_path / "bus/2.csv").write_text("t,x,y,p\n5,1,1,0\n")
    data = dataset(tmp_path)
    assert (data.labels.tolist(), data.splits) == (["bus", "bus", "train"], None)


@pytest.mark.parametrize("checked_on_opening", [0, 2000])
def test_one_size_serves_the_whole_set(tmp_path, monkeypatch, checked_on_opening):
    monkeypatch.setattr(opening, "_FILES_CHECKED_ON_OPENING", checked_on_opening)
    for name, (x, y) in {"a/wide.bin": (33, 0), "b/tall.bin": (0, 20)}.items():
        put(tmp_path, name, encode=lambda _, x=x, y=y: bytes([x, y, 0, 0, 1]))
    assert b"tall" not in pickle.dumps(dataset(tmp_path).recordings[0])
    for recording in pickle.loads(pickle.dumps(dataset(tmp_path).recordings)):
        assert recording.events().sensor[:2] == next(recording.chunks()).sensor[:2] == (34, 21)
    assert dataset(tmp_path, size=(40, 30)).recordings[0].events().sensor == (40, 30, True)


def test_real_nmnist(real_data):
    data = dataset(real_data / "nmnist")
    assert (len(data), data.classes) == (900, list("0123456789"))
    assert {recording.events().sensor[:2] for recording in data.recordings} == {(34, 34)}
    assert len(pickle.dumps(data.recordings[0])) < 1500


def test_bad_folders(tmp_path):
    put(tmp_path / "sizes", "a/1.dat", encode=event_files.dat)
    put(tmp_path / "sizes", "b/1.dat", encode=event_files.dat, side=40)
    put(tmp_path / "flat", "1.bin", "2.bin")
    put(tmp_path / "nested", "ann/wave/1.bin", "bob/wave/1.bin")
    (tmp_path / "bare").mkdir()
    for name, message in {
        "sizes": r"a/1\.dat is 34x34 but .*b/1\.dat is 40x40",
        "flat": "no class folder",
        "nested": "{subject}/{label}",
        "bare": "no recordings",
        "absent": "There is no",
        "flat/1.bin": "not a manifest",
        "nested/{subject}/*/*.bin": "where the class is",
        "nested/{label}/*.raw": "No file matches",
    }.items():
        with pytest.raises(SpikingError, match=message):
            dataset(tmp_path / name)


def test_a_pattern_gives_subjects_and_tags(tmp_path):
    put(tmp_path, "low/ann/wave_1.bin", "day/bob/more/clap_2.bin", "day/stray.bin")
    data = dataset(f"{tmp_path}/{{light}}/{{subject}}/**/{{label}}_*.bin")
    assert (data.labels.tolist(), data.subjects.tolist()) == (["clap", "wave"], ["bob", "ann"])
    assert data.subset([1]).tags["light"].tolist() == ["low"]


def test_a_pattern_in_other_words_and_from_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(put(tmp_path, "ann/wave/1.bin", "bob/clap/1.bin")))
    data = dataset("~/{Participant}/{class}/*.bin")
    assert (data.labels.tolist(), data.subjects.tolist()) == (["wave", "clap"], ["ann", "bob"])
    assert not data.tags


def test_a_folder_s_manifest_is_found_and_unseen_differences_make_no_new_name(tmp_path):
    rows = "path,label,subject\nx/a.bin,a b,Zo\u00eb\ny/b.bin,a\u00a0b,Zoe\u0308\n"
    (put(tmp_path, "x/a.bin", "y/b.bin") / "Manifest.CSV").write_text(rows, "utf-8")
    data = dataset(tmp_path)
    assert (data.classes, set(data.subjects)) == (["a b"], {"Zoë"})


def test_far_too_many_clips_are_refused_before_any_is_made(tmp_path):
    put(tmp_path, *(f"a/{number}.bin" for number in range(30)))
    with pytest.raises(SpikingError, match="the limit is 2,000,000"):
        dataset(tmp_path, clip_us=1)


def test_clips_are_not_looked_for_twice(tmp_path):
    data = dataset(put(tmp_path, "a/1.bin", "b/1.bin"), clip_us=20_000)
    assert dataset(data) is data


@pytest.mark.parametrize(
    "text",
    [
        "path,label,subject,start_us,end_us,light\nx/a.bin,01,ann,0,50000,low\nb.bin,NA,bob,,,day\n",
        "\ufeffOur study\r\n\r\nLight;Class;File name;Participant;Start (s);End (s)\r\n"
        "low;01;x\\a.bin;ann;0;0,05\r\n;;;;;\r\n# later\r\nday; NA ;./b.bin;bob\r\n",
        'PATH\tLABEL\tsubject\tstart_ms\tend_ms\tlight\t\n"x/a.bin"\t01\tann\t0\t50\tlow\nb.bin\tNA\tbob\t\t\tday',
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, text):
    (path := put(tmp_path, "x/a.bin", "b.bin") / "list.csv").write_bytes(text.encode())
    data = dataset(path)
    assert is_dataset(path)
    assert (data.labels.tolist(), data.subjects.tolist()) == (["01", "NA"], ["ann", "bob"])
    assert {tag: values.tolist() for tag, values in data.tags.items()} == {"light": ["low", "day"]}
    assert data.recordings[0].events() == Recording(
        tmp_path / "x/a.bin", (34, 34)
    ).events().between(0, 50_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\n", "no recordings"),
        ("path,label\nnone.bin,a\n", "Line 2: There is no file"),
        ("path,label,subject\na.bin,a,ann\na.bin,b,\n", "Line 3: The subject is blank"),
        ("path,label\n#REF!,a\n", "Line 2 holds #REF!"),
        ("path,label\na.bin,a,b\n", "more cells"),
        ("path,label,start\na.bin,a,5\n", "no unit"),
        ("path,label,start_us\na.bin,a,200.000\n", "not a time"),
        ("path,label,start_us,end_us\na.bin,a,5,5\n", "before its start"),
        ("path,label,split\na.bin,a,tset\n", "Did you mean 'test'"),
        ("path;label;start_s\na.bin;a;1,500\n", "not a time"),
        ("path,label,subject\na.bin,a,01\na.bin,b,1\n", "'01' and '1' differ only"),
        ("path,label,subject\na.bin,a,Ann\na.bin,b,ann\n", "only in case"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, text, message):
    (put(tmp_path, "a.bin") / "list.csv").write_text(text)
    with pytest.raises(SpikingError, match=message):
        dataset(tmp_path / "list.csv")


@given(st.integers(1, 400), st.integers(1, 100))
def test_clips_hold_every_event_once_and_none_is_a_sliver(duration_us, clip_us):
    t = np.arange(duration_us)
    data = dataset(Dataset([Events(t, 0 * t, 0 * t, 0 * t)], ["a"]), clip_us=clip_us)
    clips = [recording.events() for recording in data.recordings]
    assert np.concatenate([clip.t for clip in clips]).tolist() == t.tolist()
    assert all(clip.duration_us == clip_us for clip in clips[:-1])
    assert min(clip_us / 2, duration_us) <= clips[-1].duration_us < 1.5 * clip_us
    assert len(set(data.groups)) == 1


def test_a_clip_decodes_only_its_part_of_the_file(tmp_path, monkeypatch):
    events = event_files.moving_ring(200_000, 128, 128, 2)
    (path := tmp_path / "long.aedat").write_bytes(event_files.aedat2(events))
    clips, decoded, decode = Recording(path).clips(100_000, 70_000), [], Aedat2.decode
    monkeypatch.setattr(
        Aedat2, "decode", lambda *given: decoded.append(len(given[1])) or decode(*given)
    )
    for clip in clips[2:]:
        assert clip.events() == events.between(*clip.span)
    assert sum(decoded) < 3 * path.stat().st_size
    later = events.between(events.t[5000], events.end_us)
    path.write_bytes(event_files.aedat2(later))
    assert clips[5].events() == later.between(*clips[5].span)


def test_splitting_and_pickling_need_no_file(tmp_path):
    data = dataset(put(tmp_path, *(f"{c}/{n}.bin" for c in "ab" for n in range(3))), clip_us=50_000)
    for path in tmp_path.glob("*/*"):
        path.unlink()
    assert len(make_folds(pickle.loads(pickle.dumps(data)), folds=3).folds) == 3


def test_public_layouts(tmp_path):
    dvs128 = {"encode": event_files.aedat2, "side": 128}
    put(tmp_path / "cifar", "cat/cifar10_cat_0.aedat", "dog/dog/cifar10_dog_0.aedat", **dvs128)
    cars = "n-cars_train/cars/obj_1_td.dat", "n-cars_test/background/obj_2_td.dat"
    put(tmp_path / "cars/Prophesee_Dataset_n_cars", *cars, encode=event_files.dat)
    caltech = "Caltech101/ant/image_0001.bin", "Caltech101/yin_yang/image_0001.bin"
    put(tmp_path / "caltech", *caltech, "Caltech101_annotations/ant/annotation_0001.bin")
    scales = (
        f"grabbed_data{d}/scale{s}/mnist_{d}_scale{s:02}_0001.aedat" for d in "07" for s in (4, 16)
    )
    put(tmp_path / "mnist", *scales, **dvs128)
    assert dataset(tmp_path / "cifar").classes == ["cat", "dog"]
    assert dataset(tmp_path / "caltech").labels.tolist() == ["ant", "yin_yang"]
    assert dataset(tmp_path / "cars").splits.tolist() == ["test", "train"]
    mnist = dataset(tmp_path / "mnist")
    assert (mnist.classes, len(set(mnist.groups))) == (["0", "7"], 2)


def test_dvs_gesture_with_its_real_label_file(tmp_path, real_data):
    labels = (real_data / "formats/dvsgesture_user01_natural_labels.csv").read_text()
    t = np.array([53_036_985, 53_036_986, 59_508_468, 59_508_469, 180_000_000])
    content = event_files.aedat3(Events(t, t % 128, t % 128, t % 2, 128, 128))
    (folder := tmp_path / "DvsGesture").mkdir()
    for split, trial in {"train": "user01_natural", "test": "user24_fluorescent_led"}.items():
        (folder / f"{trial}.aedat").write_bytes(content)
        (folder / f"{trial}_labels.csv").write_text(labels)
        (folder / f"trials_to_{split}.txt").write_text(f"{trial}.aedat\n\n")
    (folder / "gesture_mapping.csv").write_text("action,label\nhand_clapping,1\n")
    data = dataset(tmp_path)
    assert (len(data), len(data.classes), data.labels.tolist().count("arm_roll")) == (24, 11, 4)
    assert data.recordings[0].events().t.tolist() == [53_036_986, 59_508_468]
    assert data.tags["light"][-1] == "fluorescent_led"
    assert set(data.subjects[make_folds(data).folds[0].test]) == {"user24"}


def test_a_data_loader_takes_our_sets(tmp_path):
    from torch.utils.data import DataLoader

    data = dataset(put(tmp_path, "a/1.bin", "b/1.bin"), size=(34, 34))
    frames, targets = next(iter(DataLoader(data.encoded("count", bins=4), 2, num_workers=1)))
    assert (frames.shape, frames.sum(), targets.tolist()) == ((2, 4, 2, 34, 34), 400, [0, 1])


def test_arrays_in_memory_share_one_size():
    arrays = [as_array(Events([0], [x], [y], [1])) for x, y in ((5, 0), (0, 2))]
    assert [r.events().sensor[:2] for r in Dataset(arrays, [0, 1]).recordings] == [(6, 3)] * 2


def test_check_lists_every_fault_at_once(tmp_path):
    put(tmp_path, *(f"{name}.dat" for name in "abcde"), encode=event_files.dat)
    put(tmp_path, "wide.dat", encode=event_files.dat, side=40)
    put(tmp_path, "empty.dat", encode=lambda events: event_files.dat(events.between(0, 0)))
    (tmp_path / "copy.bin").write_bytes(event_files.atis(Recording(tmp_path / "a.dat").events()))
    for name in "bc":
        (tmp_path / f"{name}.dat").write_bytes((tmp_path / f"{name}.dat").read_bytes()[:-3])
    rows = [f"{name}.dat,x,train" for name in ("a", "b", "c", "d", "wide", "empty", "gone")]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,split", *rows, "copy.bin,y,test"]))
    found = check(tmp_path / "list.csv")
    assert [
        n in line for n, line in zip(("b.dat", "c.dat", "gone.dat"), found.damaged, strict=True)
    ] == [True] * 3
    assert "a.dat and" in found.leaks[0] and "copy.bin are duplicates" in found.leaks[0]
    assert "wide.dat is 40x40" in found.sensor_sizes[0]
    assert found.empty == [str(tmp_path / "empty.dat")]
    assert "x has 7 clips and y has 1" in found.imbalance[0]
    assert (found.faults, found.readable) == (5, False)
    assert check(put(tmp_path / "sound", "a/1.bin", "b/1.bin")).faults == 0


def test_what_is_no_data_set_in_python_is_named():
    clips = [Events([0], [x], [0], [1]) for x in range(3)]
    data = dataset([(clip, "a") for clip in clips])
    assert len(data.subset(slice(1, None))) == 2
    for mistake, message in [
        (lambda: Dataset(clips, ["a", np.nan, "b"]), "label of clip 1 is nan"),
        (lambda: Dataset(clips, list("aab"), ["ann", "bo", None]), "subject of clip 2"),
        (lambda: dataset(clips), "Dataset.recordings, labels"),
        (lambda: dataset((clips, list("aab"))), "not tuple"),
        (lambda: dataset({"path": ["a.bin"], "label": ["a"]}), "not dict"),
        (lambda: dataset(data, size=(9, 9)), "open already"),
    ]:
        with pytest.raises(SpikingError, match=message):
            mistake()


def test_a_recording_is_never_skipped_for_its_name(tmp_path):
    binaries = "plate/license_plate_0.bin", "plate/README.bin", "copy/annotation_0001.bin"
    put(tmp_path, *binaries)
    put(tmp_path, "copy/take", "copy/take.evt", "copy/take.bak", encode=event_files.dat)
    for name in "copy/copying.csv", "copy/notes_1.txt", "plate/x_labels.csv":
        (tmp_path / name).write_text("t,x,y,p\n5,1,1,0\n")
    others = "LICENSE.txt", "copy/README.txt", "copy/.DS_Store", "copy/a.png", "copy/all.zip"
    for name in others:
        (tmp_path / name).write_text("Recorded in May.\n")
    skipped = {str(tmp_path / name) for name in (*others, "copy/take.bak")}
    for data in dataset(tmp_path), dataset(f"{tmp_path}/{{label}}/*"):
        assert (len(data), set(data.skipped)) == (8, skipped)
    assert "Skipped (6):" in check(tmp_path).lines()
    assert "5 skipped files" in make_folds(dataset(tmp_path)).description


def test_what_a_manifest_leaves_out_is_listed(tmp_path):
    put(tmp_path, "#1.bin", "2.bin", "3.bin")
    (tmp_path / "manifest.csv").write_text("path,label\n#1.bin,a\n2.bin,b\n#3.bin,b\n")
    assert dataset(tmp_path).labels.tolist() == ["a", "b"]
    assert check(tmp_path).skipped == [
        f"{tmp_path}/manifest.csv, line 4: a comment or title",
        f"{tmp_path}/3.bin: not in the manifest",
    ]


def test_a_freed_array_does_not_pass_on_its_source():
    def clips(first):
        return (as_array(Events([0], [x], [0], [1])) for x in range(first, first + 20))

    train, test = (Dataset(clips(first), [0, 1] * 10) for first in (0, 20))
    assert len(set(make_folds(train, test=test).data.sources)) == 40
    for held in list(clips(0)), [Events([0], [x], [0], [1]) for x in range(20)]:
        with pytest.raises(SpikingError, match="leak"):
            make_folds(Dataset(held, [0, 1] * 10), test=Dataset(held[:1], [0]))
