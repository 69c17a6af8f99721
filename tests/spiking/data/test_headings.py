"""Manifest headings are understood, refused as ambiguous, or plainly tags."""

import pytest

from spiking import SpikingError, dataset
from tests.data_folders import put


@pytest.fixture
def opened(tmp_path):
    put(tmp_path, "a.bin", "b.bin")

    def open_with(headings, first, second=None):
        text = f"path,label,{headings}\na.bin,x,{first}\nb.bin,y,{second or first}\n"
        (tmp_path / "list.csv").write_text(text, "utf-8")
        return dataset(tmp_path / "list.csv")

    return open_with


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("start_us,duration_us", "1000,50000"),
        ("Length (ms),End [s]", "50,0.051"),
        ("onset_ms,offset_ms", "1,51"),
        ("onset_sec,dur_msec", "0.001,50"),
        ("t_start_us,t_stop_us", "1000,51000"),
        ("tStartMs,tEndMs", "1,51"),
        ("STARTUS,ENDUS", "1000,51000"),
        ("startTime_usec,endTime_usec", "1000,51000"),
        ("Begin time in seconds,Finish (µs)", "0.001,51000"),
        ("from_ms,to_ms", "1,51"),
        ("t0_ns,t1_ns", "1000000,51000000"),
        ("clip_start_offset_ms,clip_end_offset_ms", "1,51"),
        ("start_frame,end_frame,start_ms,end_ms,duration", "3,4,1,51,9"),
    ],
)
def test_times(opened, headings, cells):
    assert opened(headings, cells).recordings[0].span == (1000, 51_000)


@pytest.mark.parametrize(
    "heading",
    ["Subject Name", "driver", "Speaker ID", "participant_no", "subjID", "ID of the person", "PID"],
)
def test_subjects(opened, heading):
    assert opened(heading, "ann", "bob").subjects.tolist() == ["ann", "bob"]


def test_a_number_and_a_name_for_each_subject(opened):
    assert opened("Subject No,Subject Name", "1,ann", "2,bob").subjects.tolist() == ["1", "2"]
    assert opened("subject,driver", ",ann", ",bob").subjects.tolist() == ["ann", "bob"]


@pytest.mark.parametrize(
    ("headings", "first", "second"),
    [
        *((name, "Training", "test") for name in ("set", "partition", "fold", "Usage", "anything")),
        ("is_train", "1", "0"),
        ("Test?", "no", "yes"),
        ("train,val,test", "x,0,", ",0,x"),
    ],
)
def test_splits(opened, headings, first, second):
    data = opened(headings, first, second)
    assert (data.splits.tolist(), data.tags) == (["train", "test"], {})


@pytest.mark.parametrize(
    ("headings", "first", "second", "message"),
    [
        ("t_start,t_end", "1,2", None, "start has no unit"),
        ("start_times,end_times", "1,2", None, "start has no unit"),
        ("from,to", "1,2", None, "start has no unit"),
        ("start_frame,end_frame", "1,2", None, "no unit of time"),
        ("start_ms,duration", "1,2", None, "duration has no unit"),
        ("start_ms,duration_ms", ",2", None, "no start"),
        ("offset_s,duration_s", "1,2", None, "'offset_s' may or may not"),
        ("start_s,offset_s", "1,2", None, "'offset_s' may or may not"),
        ("fall_start,fall_end", "1,2", None, "'fall_start' may or may not"),
        ("cue_onset_ms", "1", None, "may or may not"),
        ("start_ms,onset_ms", "1,2", None, "Two columns give the start"),
        ("driver,speaker", "ann,cy", "bob,cy", "Two columns give the subject"),
        ("partition", "0", "1", "'partition' may be the split"),
        ("fold", "1", "2", "tag_"),
        ("set", "train", "tset", "Did you mean 'test'"),
        ("split_a,split_b", "train,test", "test,train", "Two columns give the split"),
        ("is_train,is_test", "1,1", "0,1", "no single split"),
    ],
)
def test_ambiguous_columns_are_refused(opened, headings, first, second, message):
    with pytest.raises(SpikingError, match=message):
        opened(headings, first, second)


def test_other_columns_stay_tags(opened):
    names = "duration_s subject_age start_date gender friend sole_subject tag_fold tag_start_s to"
    data = opened(",".join(names.split()), ",".join("1" * 9), ",".join("2" * 9))
    assert list(data.tags) == names.split()
    assert (data.subjects, data.splits, data.recordings[0].end_us) == (None, None, None)


def test_a_pattern_takes_the_same_words(tmp_path):
    put(tmp_path, "train/ann/wave_0.bin", "test/bob/clap_5.bin")
    data = dataset(f"{tmp_path}/{{partition}}/{{driver}}/{{gesture}}_{{start}}.bin")
    columns = data.splits, data.subjects, data.labels, data.tags["start"]
    assert [column[0] for column in columns] == ["test", "bob", "clap", "5"]
