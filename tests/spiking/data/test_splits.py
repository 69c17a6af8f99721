import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spiking import Dataset, Recording, SpikingError
from spiking.data.splits import make_folds


def listed(sources, labels, **columns):
    """Splitting reads no file, so these need not exist."""
    return Dataset([Recording(f"{source}.bin") for source in sources], list(labels), **columns)


def test_thirty_subjects_split_four_to_one_or_else_six_to_two_to_two():
    data = listed(range(90), "abc" * 30, subjects=np.arange(90) // 3)
    fold, usual = make_folds(data, validation=True).folds[0], make_folds(data)
    subjects = [set(data.subjects[rows]) for rows in (fold.train, fold.validation, fold.test)]
    assert list(map(len, subjects)) == [18, 6, 6]
    assert len(set.union(*subjects)) == 30
    assert "24 subjects to train and 6 to test" in usual.description
    assert usual.folds[0].test.tolist() == fold.test.tolist()


def test_recordings_are_stratified_and_the_seed_fixes_them():
    data = listed(np.arange(120) // 2, "a" * 100 + "b" * 20)
    tests = [make_folds(data, seed=seed).folds[0].test.tolist() for seed in (0, 0, 1)]
    assert "".join(data.labels[tests[0]]) == "a" * 20 + "b" * 4
    assert tests[0] == tests[1] != tests[2]


@given(st.lists(st.integers(1, 4), min_size=8, max_size=30), st.integers(2, 4), st.booleans())
def test_folds_test_each_clip_once_and_keep_groups_whole(clips_each, count, by_subject):
    sources = np.repeat(np.arange(len(clips_each)), clips_each)
    data = listed(sources, sources % 2, subjects=sources // 2 if by_subject else None)
    folds = make_folds(data, folds=count).folds
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(len(data)))
    for fold in folds:
        assert len(fold.train) + len(fold.test) == len(data) > len(fold.train)
        assert not set(data.groups[fold.train]) & set(data.groups[fold.test])


def test_subjects_who_share_a_recording_stay_together():
    data = listed([0, 0, 1, 1], "abab", subjects=["ann", "bob", "cy", "di"])
    assert sorted(f.test.tolist() for f in make_folds(data, folds=2).folds) == [[0, 1], [2, 3]]


def test_an_own_split_is_kept_and_folds_leave_its_test_part_alone():
    data = listed(range(6), "ababab", splits=["Train"] * 4 + ["Test"] * 2)
    assert make_folds(data).folds[0].test.tolist() == [4, 5]
    split = make_folds(data, folds=2)
    assert all(sorted([*fold.train, *fold.test]) == [0, 1, 2, 3] for fold in split.folds)
    assert "untouched" in split.description


def test_a_separate_test_set():
    split = make_folds(listed("pq", "ab"), test=listed("r", "b"))
    assert [str(split.data.recordings[row]) for row in split.folds[0].test] == ["r.bin"]


SIDES = ["train", "train", "test", "test"]


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (listed("pqrs", "abab", subjects=list("uvwu"), splits=SIDES), {}, "subject u .* leak"),
        (listed("pqrp", "abab", splits=SIDES), {}, r"p\.bin .* leak"),
        (listed("pqrp", "abab", splits=SIDES), {"folds": 2}, "leak"),
        (listed("pq", "ab"), {"test": listed(["x/../p"], "a")}, "leak"),
        (listed("pqrs", "abab", subjects=["Ann", "bo", "ann", "cy"]), {}, "only in case"),
        (listed("pq", "aa"), {}, "only one class"),
        (listed("ppqq", "aabb"), {}, "one recording for each class"),
        (listed("pqrs", "abab", subjects=list("uuuu")), {}, "one subject"),
        (listed("pqrs", "abab", subjects=list("uuvv")), {"folds": 3}, "fewer folds"),
        (listed("pqrs", "abac", splits=SIDES), {}, "'c' would be tested but never trained"),
        (listed("pqrs", "abab"), {"folds": 1}, "2 folds or more"),
    ],
)
def test_leaks_and_impossible_splits_are_refused(data, settings, message):
    with pytest.raises(SpikingError, match=message):
        make_folds(data, **settings)
