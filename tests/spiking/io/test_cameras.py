"""The binary camera formats, on real files, hand-made words and independent writers."""

import json
import struct
import subprocess
import sys

import aedat
import evt3
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import event_files
from spiking import Events, Recording, SpikingError, read
from spiking.data import is_dataset
from spiking.io import DamagedFile, EventFile, ReadOptions, RecordingWarning, write

WRITERS = {
    "a2.aedat": event_files.aedat2,
    "a3.aedat": lambda events: event_files.aedat3(events, per_packet=7),
    "a.dat": event_files.dat,
    "e2.raw": event_files.evt2,
    "e21.raw": event_files.evt21,
    "e3.raw": event_files.evt3,
}
RING = event_files.moving_ring(300, 346, 260, 0.01)


def saved(path, events):
    if path.name in WRITERS:
        path.write_bytes(WRITERS[path.name](events))
    else:
        write(path, events)
    return path


def at_times(times):
    """Events at these stored times, in this order, whether or not they ascend."""
    count, sensor = len(times), RING.sensor
    return Events.trusted(
        np.array(times), RING.x[:count], RING.y[:count], RING.p[:count], sensor, 0, 0
    )


def in_chunks(path, size, *span):
    chunks = list(EventFile(str(path), ReadOptions()).chunks(*span, size=size))
    for chunk in chunks:
        assert chunk.between(chunk.start_us, chunk.end_us) == chunk
    assert [chunk.start_us for chunk in chunks[1:]] == [chunk.end_us for chunk in chunks[:-1]]
    return Events.join(chunks)


def test_real_files_give_their_known_values(real_data):
    for name, facts in json.loads((real_data / "formats/expected.json").read_text()).items():
        path = real_data / "formats" / name
        events = read(path)
        found = (
            len(events),
            events.t[0],
            events.t[-1],
            events.x.sum(),
            events.y.sum(),
            events.p.sum(),
        )
        keys = "events", "t_first", "t_last", "sum_x", "sum_y", "on_events"
        assert found == tuple(facts[key] for key in keys), name
        stored = events.sensor[:2] if events.sensor.declared else (None, None)
        assert stored == (facts["width"], facts["height"]), name
        assert in_chunks(path, 999) == events
        span = events.t[len(events) // 3], events.t[len(events) // 2]
        part = read(path, events.sensor[:2], start_us=span[0], end_us=span[1])
        assert part == events.between(*span), name
        assert not is_dataset(path)
    assert repr(read(real_data / "formats/davis346_header_only.aedat")).startswith(
        "Events(0 on 346x260"
    )


def test_more_real_files_give_their_known_values(real_data):
    pytest.importorskip("rosbags"), pytest.importorskip("event_stream")
    for name, known in json.loads((real_data / "more_formats/expected.json").read_text()).items():
        events = read(path := real_data / "more_formats" / name)
        found = {"events": len(events), "width": events.width, "height": events.height}
        found |= {"on_events": events.p.sum(), "sum_x": events.x.sum(), "sum_y": events.y.sum()}
        found["span_us"] = events.t[-1] - events.t[0]
        assert {key: found[key] for key in known} == known, name
        assert in_chunks(path, 9999) == events, name
        assert Events.join(clip.events() for clip in Recording(path).clips(700_000)) == events, name
    assert read(real_data / "more_formats/orchard_TD.mat").sensor[:2] == (304, 240)


def test_evt3_agrees_with_another_decoder_event_by_event(real_data):
    path = real_data / "formats/gen41_evt3.raw"
    ours, theirs = read(path), evt3.decode_file(str(path))
    for own, other in ("t", "timestamp"), ("x", "x"), ("y", "y"), ("p", "polarity"):
        np.testing.assert_array_equal(getattr(ours, own), getattr(theirs, other))


def test_aedat4_pictures_agree_with_another_decoder(real_data):
    path = real_data / "formats/davis346_frames_imu.aedat4"
    theirs = [packet["frame"] for packet in aedat.Decoder(path) if "frame" in packet]
    np.testing.assert_array_equal(
        Recording(path).frames("grey")[:, 0], [f["pixels"] for f in theirs]
    )
    later = Recording(path, start_us=theirs[2]["t"]).frames("grey", 2)
    np.testing.assert_array_equal(later[:, 0], [theirs[2]["pixels"]] * 2)


@pytest.mark.parametrize("name", [*WRITERS, "a.aedat4", "a.h5"])
@given(st.lists(st.integers(0, 12), min_size=1, max_size=60), st.integers(1, 30), st.data())
def test_any_chunk_size_and_time_range_give_the_same_events(
    tmp_path_factory, name, steps, size, data
):
    stored = at_times(sorted(np.array(steps) * 1000))
    events = stored.between(stored.t[0], stored.t[-1] + 1)
    path = saved(tmp_path_factory.getbasetemp() / name, events)
    assert read(path) == in_chunks(path, size) == events
    span = sorted(data.draw(st.integers(-1, 14)) * 1000 for _ in range(2))
    assert in_chunks(path, size, *span) == events.between(*span)


@pytest.mark.parametrize(
    ("name", "edge"),
    [
        *[("a2.aedat", 2**31), ("a2.aedat", 2**32), ("a3.aedat", 2**31), ("a.dat", 2**32)],
        *[("e2.raw", 2**34), ("e21.raw", 2**34), ("e3.raw", 2**24)],
    ],
)
@pytest.mark.parametrize("size", [1, 2, 100])
def test_time_is_continuous_across_a_wrap(tmp_path, name, edge, size):
    times = [edge - 9000, edge - 1, edge, edge + 5, edge + 9000]
    assert in_chunks(saved(tmp_path / name, at_times(times)), size).t.tolist() == times


@pytest.mark.parametrize("size", [1, 100])
def test_a_reset_and_a_late_event_are_counted_and_nothing_is_lost(tmp_path, size):
    path = saved(tmp_path / "a2.aedat", at_times([9_000_000, 5, 10, 8, 20]))
    with pytest.warns(RecordingWarning, match="1 clock resets, and 1 late"):
        events = in_chunks(path, size)
    assert (events.t - 9_000_000).tolist() == [0, 1, 6, 6, 16]


def test_hand_made_words(tmp_path):
    dvs128 = b"#!AER-DAT2.0\r\n" + struct.pack(">6I", 0x0102, 7, 0x8000, 8, 0x7FFF, 9)
    evt3_words = 0x2001, 0x8001, 0x6002, 0x0003, 0x3804, 0x4801, 0x5002, 0xA001, 0x2009
    evt2_words, mask = (0x80000001, 1 << 28 | 3 << 22 | 64 << 11 | 5), 0x80000005
    evt21_events = [(67, 64, 5, 1), (67, 66, 5, 1), (67, 95, 5, 1)]
    dat1 = struct.pack("<4I", 7, 1 << 17 | 239 << 9 | 303, 9, 2 << 9 | 1)
    dat1_events = [(7, 303, 239, 1), (9, 1, 2, 0)]
    files = {
        "dvs128.aedat": (dvs128, [(7, 126, 126, 1), (9, 0, 0, 0)]),
        "atis.bin": (
            bytes([2, 1, 0x80, 1, 0, 0, 240, 0, 0, 0, 3, 4, 0, 0, 9]),
            [(256, 2, 1, 1), (8201, 3, 4, 0)],
        ),
        "slayer.bs2": (bytes([2, 240, 0x80, 1, 0]), [(256, 2, 240, 1)]),
        "slayer.bs1": (bytes([2, 188, 0, 0, 9]), [(9, 700, 0, 0)]),
        "version1.dat": (b"% Data file containing TD\n% Version 1\n\0\x08" + dat1, dat1_events),
        "unversioned.dat": (b"% Date 2014-01-01\n\0\x08" + dat1, dat1_events),
        "headerless.dat": (dat1, dat1_events),
        "gen3.raw": (b"% system_ID 21\n" + struct.pack("<2I", *evt2_words), [(67, 64, 5, 1)]),
        "gen41.raw": (
            b"% system_ID 48\n" + struct.pack("<3H", 0x8001, 3, 0x2809),
            [(4096, 9, 3, 1)],
        ),
        "little.raw": (
            b"% evt 2.1\n" + struct.pack("<4I", 0, evt2_words[0], mask, evt2_words[1]),
            evt21_events,
        ),
        "legacy.raw": (
            b"% evt 2.1\n" + struct.pack("<4I", evt2_words[0], 0, evt2_words[1], mask),
            evt21_events,
        ),
        "v2e.aedat": (
            b"#!AER-DAT2.0\r\n# Created by v2e\r\n" + struct.pack(">2I", 400 << 11 | 9 << 1 | 1, 7),
            [(7, 630, 79, 1)],
        ),
        "vectors.raw": (
            b"% evt 3.0\n" + struct.pack("<9H", *evt3_words),
            [(4098, 4, 3, 1), (4098, 15, 3, 1), (4098, 17, 3, 1), (4098, 9, 3, 0)],
        ),
    }
    for name, (content, expected) in files.items():
        (tmp_path / name).write_bytes(content)
        events = read(tmp_path / name)
        assert list(zip(events.t, events.x, events.y, events.p, strict=True)) == expected, name
    assert read(tmp_path / "gen41.raw").sensor == (1280, 720, True)


def test_addresses_that_do_not_fit_the_assumed_chip_are_refused(tmp_path):
    content = event_files.aedat2(event_files.moving_ring(300, 128, 128, 0.01))
    (path := tmp_path / "a.aedat").write_bytes(content.replace(b"# AEChip: DVS128\r\n", b""))
    with pytest.raises(SpikingError, match="not those of a 346x260 DAVIS"):
        read(path, (346, 260))


def test_one_of_two_cameras_in_aedat4_must_be_chosen(tmp_path):
    dv, path = pytest.importorskip("dv_processing"), tmp_path / "stereo.aedat4"
    configs = [dv.io.MonoCameraWriter.EventOnlyConfig(name, (346, 260)) for name in ("L", "R")]
    writer = dv.io.StereoCameraWriter(str(path), *configs)
    for x, camera in enumerate([writer.left, writer.right]):
        (store := dv.EventStore()).push_back(5, x, 0, True)
        camera.writeEvents(store)
    del writer, camera
    with pytest.raises(SpikingError, match=r"several recordings .*L.*R.*--stream"):
        read(path)
    assert [read(path, stream=name).x.tolist() for name in "LR"] == [[0], [1]]


def test_a_first_event_that_looks_like_a_header_line_is_kept(tmp_path):
    events = Events([1, 2], [345 - 160, 0], [259 - 140, 0], [0, 1], 346, 260)
    assert event_files.aedat2(events)[-16:].startswith(b"#\n")
    assert read(saved(tmp_path / "a2.aedat", events)) == events


def test_a_davis_picture_among_aedat2_events(tmp_path):
    y, x = np.indices((260, 346)).reshape(2, -1)
    grey, place = (x + 2 * y) % 200, 1 << 31 | (259 - y) << 22 | x << 12
    others = np.concatenate(
        [[1 << 31 | 3 << 10, 1 << 10], place | 900, place | 1 << 10 | 900 - 4 * grey]
    )
    whole, words = event_files.aedat2(RING), np.stack([others, others * 0 + 50], axis=1)
    (path := tmp_path / "a.aedat").write_bytes(
        whole[:-80] + words.astype(">u4").tobytes() + whole[-80:]
    )
    assert read(path) == RING
    assert Recording(path).modalities == ("grey",)
    np.testing.assert_array_equal(Recording(path).frames("grey"), grey.reshape(1, 1, 260, 346))


def test_other_packets_and_invalid_events_in_aedat3(tmp_path):
    picture = struct.pack("<9I6H", 3, 0, 0, 40, 0, 3, 2, 0, 0, *range(0, 1536, 256))
    others = event_files.aedat3_packet(2, len(picture), picture) + event_files.aedat3_packet(
        0, 8, bytes(8)
    )
    last = event_files.aedat3_packet(
        1, 8, struct.pack("<4I", 0, 20_000, 5 << 17 | 6 << 2 | 3, 20_001)
    )
    (path := tmp_path / "a.aedat").write_bytes(event_files.aedat3(RING) + others + last)
    assert read(path) == Events.join([RING, Events([20_001], [5], [6], [1], 346, 260)])
    assert Recording(path).frames("grey").tolist() == [[[[0, 1, 2], [3, 4, 5]]]]


def test_content_wins_over_the_name(tmp_path):
    assert read(saved(tmp_path / "a2.aedat", RING).rename(tmp_path / "a.aedat4")) == RING


def test_an_event_off_the_sensor_names_the_file(tmp_path):
    content = event_files.dat(Events([0, 1], [0, 346], [0, 0], [1, 1], 347, 260))
    (path := tmp_path / "wide.dat").write_bytes(content.replace(b"347", b"346"))
    with pytest.raises(SpikingError, match=r"wide\.dat: Event 2 lies at x = 346"):
        read(path)


@pytest.mark.parametrize("name", [*WRITERS, "a.aedat4"])
def test_a_cut_off_file_is_refused_or_salvaged(tmp_path, name):
    events = event_files.moving_ring(25_000, 346, 260, 0.1)
    path = saved(tmp_path / name, events)
    path.write_bytes(path.read_bytes()[: -(path.stat().st_size // 16 * 8) - 1])
    with pytest.raises(DamagedFile, match=rf"{name}: It is cut off .* byte .*--salvage"):
        read(path)
    with pytest.warns(RecordingWarning, match=name):
        kept = read(path, salvage=True)
    assert 9000 < len(kept) < 13_000
    np.testing.assert_array_equal(kept.x, events.x[: len(kept)])


def test_one_flipped_bit_in_our_aedat4_is_seen(tmp_path):
    content = bytearray(saved(tmp_path / "a.aedat4", RING).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "a.aedat4").write_bytes(content)
    with pytest.raises(DamagedFile, match="packet at byte"):
        read(tmp_path / "a.aedat4")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.bin", None, "Cannot read"),
        ("a.bin", b"", "empty"),
        ("a.aedat", b"\x89PNG\r\n", "not an event recording"),
        ("a.bin", b"This is some text, and no recording.....", "may not be ATIS"),
        ("a.aedat", b"#!AER-DAT2.0\r\n# This is a raw AE", "inside its header"),
        ("a.aedat", b"#!AER-DAT2.0\r\n# AEChip: Cochlea\r\n", "Cochlea"),
        ("a.aedat", b"#!AER-DAT2.0\r\n" + struct.pack(">2I", 5 << 22, 0), "--size"),
        ("a.aedat4", b"#!AER-DAT4.0\r\n\xff\xff\xff\xff", "header"),
        ("a.raw", b"% evt 3.0\n% geometry 99999x99999\n", "1 to 8192"),
        ("a.raw", b"% format EVT4;height=720;width=1280\n", "EVT4 .* metavision_file_to_hdf5"),
        ("a.raw", b"% system_ID 8\n\0\0\0\0", "system_ID 8"),
        ("a.aedat", b"#!AER-DAT1.0\r\n", "AEDAT 1.0.* jAER"),
        ("a.es", b"Event Stream\1\0\0\0", "version other than 2"),
        ("a.parquet", b"PAR1\0", "Parquet.* numpy.savez"),
        ("a.aedat.gz", b"\x1f\x8b\x08", "Unpack"),
        ("a.pkl", b"\x80\x04\x95", "pickle"),
        ("a.dat", b"Some other program's data", "not an event recording"),
        ("a.raw", b"% evt 3.0\n\x00\x80\x00\x90", "1 of its 2 records"),
    ],
)
def test_bad_files_get_one_clear_message(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SpikingError, match=message) as raised:
        read(tmp_path / name)
    assert name in str(raised.value)


def test_a_given_size_that_is_too_small_is_named(tmp_path):
    (path := tmp_path / "a.bin").write_bytes(event_files.atis(Events([0], [10], [30], [1])))
    with pytest.raises(SpikingError, match=r"outside 20x20\. Check the size that you gave"):
        read(path, size=(20, 20))


def test_a_given_size_must_match_a_stored_one(tmp_path):
    with pytest.raises(SpikingError, match="346x260 sensor"):
        read(saved(tmp_path / "a.dat", RING), size=(640, 480))


def test_reading_imports_no_heavy_library(tmp_path):
    code = "import spiking, sys; spiking.encode(spiking.Recording(sys.argv[1]), 'count');"
    code += "print({'torch', 'sklearn', 'pandas', 'h5py'} & set(sys.modules))"
    command = [sys.executable, "-c", code, saved(tmp_path / "a.dat", RING)]
    assert subprocess.check_output(command, text=True).strip() == "set()"
