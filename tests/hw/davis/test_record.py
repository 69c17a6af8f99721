import errno
import io
import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import numpy as np
import pytest
from PIL import Image

import spiking
from hw.davis import rig
from hw.davis.folder import Folder
from hw.davis.takes import BadTake, ClipCutter, retry_take
from spiking.errors import SpikingError
from spiking.events import Events
from spiking.io import writing
from spiking.simulate import Rig
from tests.bars import CLASSES, CLIP_US, bar, bars
from tests.scripted import NOTHING, Scripted


@pytest.fixture
def record(run, tmp_path):
    """Records from a replay in which the two classes take turns."""
    spiking.write(tmp_path / "replay.aedat4", bars(CLASSES * 9), simulated=True)
    options = "--source", tmp_path / "replay.aedat4", "--fast", "--clip", "80ms", "--countdown", 0
    return lambda *more: run("record", "--out", tmp_path / "set", *options, *more)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.aedat4")}


def test_record_then_compare_then_label_a_new_stream_from_a_server(record, run, server, tmp_path):
    assert record("--subject", "s1", "--classes", "across,down", "--takes", 8)[0] == 0
    data, replayed = spiking.dataset(tmp_path / "set"), spiking.read(tmp_path / "replay.aedat4")
    assert (data.labels.tolist(), data.simulated) == (list(CLASSES * 8), True)
    recorded = Events.join(recording.events() for recording in data.recordings)
    assert recorded == replayed.between(replayed.start_us, replayed.start_us + 16 * CLIP_US)
    # With no countdown the takes are cuts of one recording, so they cannot be split.
    unseen = spiking.Dataset([bar(label, start_us=10**9) for label in CLASSES], CLASSES)
    assert spiking.compare(data, ["hats"], test=unseen).models["hats"].accuracy == 1

    settings = "--set", "epochs=30", "--set", "batch_size=4", "--set", "background_us=5ms"
    model = tmp_path / "model.safetensors"
    assert run("train", tmp_path / "set", "--out", model, *settings)[0] == 0
    fresh = bars(["down", "down", "across", "across"], start_us=10**9, seed=500)
    with ThreadPoolExecutor() as pool:
        pool.submit(_send_and_end, server, fresh)
        status, out, _ = run("live", model, "--source", server.address, "--json")
    rows = [json.loads(line) for line in out.splitlines()]
    assert status == 0
    assert [row["label"] for row in rows[7:15] + rows[24:31]] == ["down"] * 8 + ["across"] * 7


def _send_and_end(server, events):
    server.send(np.transpose([events.t, events.x, events.y, events.p]).tolist())
    server.stdin.close()


def test_it_asks_for_subject_and_class_and_counts_down(run, tmp_path, monkeypatch):
    spiking.write(replay := tmp_path / "long.aedat4", bar("down", duration_us=2_200_000))
    monkeypatch.setattr("sys.stdin", io.StringIO("\n=sum\nZoë\n../up\nwave\n\n"))
    options = "--source", replay, "--fast", "--takes", 1, "--clip", "100ms"
    status, out, _ = run("record", "--out", tmp_path / "set", *options)
    assert (status, out.count("cannot name a"), "2... 1... Go!" in out) == (0, 3, True)
    (recording,) = spiking.dataset(tmp_path / "set").recordings
    assert recording.name.endswith("wave/Zoë_001.aedat4")
    assert recording.start_us == spiking.read(replay).start_us + 2_000_000


def test_a_later_run_adds_overwrites_nothing_and_keeps_the_user_s_columns(record, tmp_path):
    folder, options = tmp_path / "set", ("--classes", "across,down", "--takes", 1)
    record("--subject", "anna", *options)
    header, *lines = (folder / "manifest.csv").read_text().splitlines()
    edited = ["\ufeffMy clips", f"{header.upper()},light", *(f"{row},low" for row in lines), ",,"]
    (folder / "manifest.csv").write_text("\r\n".join(edited).replace(",", ";"), "utf-8")
    (folder / "down" / "anna_002.aedat4").write_bytes(b"not listed")
    before = contents(folder)
    assert "all of one subject" in record("--subject", "Anna", *options)[1]
    record("--subject", "ben", *options)
    data = spiking.dataset(folder)
    assert (folder / "manifest.csv").read_text().startswith("My clips\nPATH;LABEL;subject;")
    assert before.items() < contents(folder).items()
    assert data.subjects.tolist() == ["anna"] * 4 + ["ben"] * 2
    assert data.tags["light"].tolist() == ["low"] * 2 + [""] * 4


def test_the_last_words_say_what_to_do_next(record, tmp_path):
    folder, options = tmp_path / "my set", ("--subject", "s1", "--classes", "a,b", "--takes", 1)
    said = record(*options, "--out", folder)[1]
    assert shlex.split(said.splitlines()[-1])[3] == str(folder)
    assert "split" not in said
    header, *lines = (folder / "manifest.csv").read_text().splitlines()
    edited = [f"{header},split", *(f"{line},train" for line in lines)]
    (folder / "manifest.csv").write_text("\n".join(edited))
    assert "Fill in the new clips' split" in record(*options, "--out", folder)[1]


@pytest.mark.parametrize(
    ("trouble", "status"), [(KeyboardInterrupt, 130), (OSError(errno.ENOSPC, "No space left"), 1)]
)
def test_an_interruption_leaves_the_finished_clips(record, tmp_path, monkeypatch, trouble, status):
    write, written = writing.WRITERS[".aedat4"], []

    def failing(path, *arguments):
        written.append(write(path, *arguments))
        if len(written) == 3:
            raise trouble

    monkeypatch.setitem(writing.WRITERS, ".aedat4", failing)
    assert record("--subject", "s1", "--classes", "across,down")[0] == status
    recordings = spiking.dataset(tmp_path / "set").recordings
    assert [len(recording.events()) for recording in recordings] == written[:2]
    assert len(contents(tmp_path / "set")) == 2


def test_a_source_that_ends_early_keeps_no_half_clip(record, tmp_path):
    status, _, err = record("--subject", "s1", "--classes", "a,b", "--clip", "500ms")
    assert (status, "ended before the last take" in err) == (1, True)
    assert len(spiking.dataset(tmp_path / "set")) == 2


def test_a_folder_that_cannot_be_added_to_is_refused_untouched(record, tmp_path):
    folder, options = tmp_path / "set", ("--subject", "s1", "--classes", "a", "--takes", 1)
    with Folder.locked(folder, "subject") as held:
        assert "Another recorder" in record(*options)[2]
        held.add(Events([1], [1], [1], [1], 346, 260), "a", "s1")
    assert "holds clips of a 346x260 sensor" in record(*options)[2]
    (folder / "manifest.csv").write_text("path;label\nx;a\n")
    assert "needs the columns" in record(*options)[2]
    (folder / "manifest.csv").unlink()
    assert "but no manifest.csv" in record(*options)[2]
    assert len(contents(folder)) == 1


def test_a_take_with_dropped_events_or_a_reset_is_made_again():
    def script():
        yield bar("down", 0, 0, 50_000), 0
        cutter.source.dropped += 7
        yield bar("down", 0, 50_000, 10_000), 0
        yield bar("down", 0, 60_000, 10_000), 0
        yield bars(CLASSES), 0

    cutter, said = ClipCutter(Scripted(script())), []
    assert retry_take(lambda: cutter.take(CLIP_US), said.append) == bar("across", 100)
    assert said == ["Not kept: 7 events were dropped.", "Not kept: the camera's clock was reset."]


def test_a_take_ends_by_the_computer_s_clock_when_the_camera_is_silent():
    packets = [(bar("down", 0, 0, 9000), 0), *((NOTHING, at / 10) for at in range(1, 9))]
    cutter = ClipCutter(Scripted(packets))
    assert cutter.take(CLIP_US) == packets[0][0].between(0, CLIP_US)
    with pytest.raises(BadTake, match="no event came"):
        cutter.take(CLIP_US)


def test_the_rig_moves_each_picture_round_the_loop_in_a_browser(browser, tmp_path, monkeypatch):
    for label, colour in (("cat", "red"), ("dog", "blue")):
        (tmp_path / "images" / label).mkdir(parents=True)
        Image.new("RGB", (32, 32), colour).save(tmp_path / "images" / label / "0.png")

    def endless():
        for at in range(1000):
            yield bar("down", at, at * CLIP_US), perf_counter()

    monkeypatch.setattr(rig, "LONGEST_FRAME_US", 10**8)  # a busy machine must not spoil the takes
    screen = rig.ScreenRig(rig.labelled_pictures(tmp_path / "images"), loops=2, pause_us=0)
    with Folder.locked(tmp_path / "set", "image") as folder, screen.serving() as address:
        cutter, pool = ClipCutter(Scripted(endless())), ThreadPoolExecutor()
        browser.call("Page.navigate", url=address)
        recording = pool.submit(screen.record, cutter, folder, print)
        try:
            browser.wait_for("!document.getElementById('start').hidden")
            browser.value(
                "places = new Set();"
                "new MutationObserver(() => places.add(picture.style.transform))"
                ".observe(picture, {attributes: true}); start.click()"
            )
            recording.result(60)
        finally:
            screen._reports.put(None)  # ends the recorder if the page never did
        assert browser.value("!!document.fullscreenElement && picture.width") == 512
        screen.record(cutter, folder, pytest.fail)  # nothing is filmed twice
    loop = {f"translate({x}px, {y}px)" for x, y in Rig().offsets(range(0, 200_000, 10_000))}
    places = set(browser.value("[...places]"))
    assert {"translate(0px, 0px)"} < places <= loop
    data = spiking.dataset(tmp_path / "set")
    assert (data.labels.tolist(), data.tags["image"].tolist()) == (
        ["cat", "dog"],
        ["cat/0", "dog/0"],
    )
    assert [one.events().duration_us for one in data.recordings] == [400_000] * 2


def test_the_rig_needs_classes(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "alone.png")
    with pytest.raises(SpikingError, match="not a picture in a class's folder"):
        rig.labelled_pictures(tmp_path)
