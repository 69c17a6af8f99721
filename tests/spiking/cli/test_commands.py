import json
import subprocess
import sys

import imageio.v3 as imageio
import numpy as np
import pytest

from spiking.cli import main
from tests.tiny import column, write_bin

pytestmark = pytest.mark.usefixtures("tiny_installed")


@pytest.fixture
def spiking(capsys, tmp_path, monkeypatch, class_folders):
    """Runs a command beside the folder `sides`, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return run


def test_compare_writes_everything_and_its_models_predict(spiking, tmp_path):
    assert "100.0%" in spiking("compare sides --models tiny").out
    written = {path.name for path in (tmp_path / "results" / "sides").glob("*.*")}
    assert written == {
        "report.html",
        "results.json",
        "results.csv",
        "results.tex",
        "experiment.toml",
    }
    printed = spiking("predict results/sides/models/tiny.safetensors sides/left/3.bin")
    assert printed.out.split() == ["sides/left/3.bin", "left", "100.0%"]
    rows = json.loads(spiking("predict results/sides/models/tiny.safetensors sides --json").out)
    assert len(rows) == 20
    assert all(row["path"].startswith(f"sides/{row['label']}/") for row in rows)
    assert "tiny      100.0%" in spiking("info results/sides").out


def test_info_lists_a_model_s_settings_before_it_is_trained(spiking):
    assert json.loads(spiking("info knn --json").out)["settings"]["k"] == 10


def test_converting_a_span_off_the_clock_says_where_the_clock_is(spiking):
    times = column(1).t
    printed = spiking("convert sides/left/0.bin part.csv --end-us 100").out
    assert f"from {times[0]} to {times[-1] + 1}" in printed


@pytest.mark.parametrize(("trouble", "status"), [("crash", 1), ("interrupt", 130)])
def test_trouble_in_one_model_still_gives_the_others_report(spiking, tmp_path, trouble, status):
    spiking(f"compare sides --models tiny,twin --set twin.trouble={trouble} --out out", status)
    assert list(json.loads((tmp_path / "out/results.json").read_text())["models"]) == ["tiny"]
    assert "twin has no result" in (tmp_path / "out/report.html").read_text()


def test_train_predict_and_info(spiking, tmp_path):
    spiking("train sides --model tiny --set epochs=3 --size 12x5 --seed 8 --out new/m.safetensors")
    write_bin(tmp_path / "elsewhere.bin", column(5))
    printed = spiking("predict new/m.safetensors ./sides/right/0.bin elsewhere.bin --json")
    assert json.loads(printed.out) == [
        {"path": "./sides/right/0.bin", "label": "right", "confidence": 1},
        {"path": "elsewhere.bin", "label": None, "confidence": 0},
    ]
    facts = json.loads(spiking("info new/m.safetensors --json").out)
    assert (facts["classes"], facts["width"], facts["settings"]["seed"]) == (
        ["left", "right"],
        12,
        8,
    )
    assert "trained for 3 epochs" in spiking("info new/m.safetensors").out
    pieces = json.loads(spiking("predict new/m.safetensors sides/left/0.bin --clip 2ms --json").out)
    assert [piece["label"] for piece in pieces[:2]] == ["left", "left"]
    assert pieces[1]["start_us"] == pieces[0]["end_us"] == pieces[0]["start_us"] + 2000


def test_train_leaves_the_test_part_alone(spiking, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "sides").rename(tmp_path / "own" / "train")
    write_bin(tmp_path / "own" / "test" / "left" / "a.bin", column(9, seed=50))
    printed = spiking("train own --model tiny --out m.safetensors").out
    assert "on 20 clips" in printed
    assert "test part: 0.0%" in printed
    write_bin(tmp_path / "own" / "test" / "right" / "copy.bin", column(9, seed=4, start_us=70))
    assert "same events as" in spiking("train own --model tiny --out m.safetensors", status=1).err


def test_info_on_a_recording_and_a_data_set(spiking, tmp_path):
    events = column(9, seed=4)
    facts = json.loads(spiking("info sides/right/4.bin --json").out)
    assert (facts["events"], facts["on_events"], facts["x_mean"]) == (20, events.p.sum(), 9)
    assert facts["start_us"] == events.t[0]
    assert "the file stores no size" in spiking("info sides/right/4.bin").out
    facts = json.loads(spiking("info sides --json --out page.html").out)
    assert (facts["classes"], facts["mean"]["x_mean"]) == ({"left": 10, "right": 10}, 5)
    assert "20 clips in 2 classes" in (tmp_path / "page.html").read_text()


def test_show_draws_sheets_mosaics_and_films(spiking, tmp_path):
    spiking("show sides/right/0.bin")
    spiking("show sides")
    for name in ("0.events.png", "sides.events.png"):
        red, _, blue = imageio.imread(tmp_path / name)[..., :3].T.astype(int)
        assert (red - blue).max() > 100 < (blue - red).max()
    spiking("show sides/right/0.bin --size 12x5 --window 1ms --out film.gif")
    film = imageio.imread(tmp_path / "film.gif", index=None)
    assert film.shape[:3] == (5, 5 * 32, 12 * 32)
    assert set(np.nonzero(film[..., :3].max(axis=-1) > 60)[2] // 32) == {9}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compair", "Did you mean 'compare'"),
        ("compare nowhere --models tiny", "nowhere"),
        ("compare sides --models tinny", "Did you mean 'tiny'"),
        ("compare sides --models tiny --clip 200", "200ms"),
        ("compare sides --models tiny --folds 1", "fold"),
        ("compare sides --models tiny --out report.html", "takes a folder"),
        ("simulate sides --out new --set serial=1.5", "whole number"),
        ("train sides --model tiny --out sides/left/0.bin", "is no model"),
        ("train sides --model tiny --out sides/left/0.bin/m", "Cannot write"),
        ("train sides --model tiny,twin --out m", "one model"),
        ("predict sides/left/0.bin sides/left/1.bin", "not a whole model file"),
        ("info absent.aedat", "absent.aedat"),
        ("info sides --out sides/left/0.bin", ".html"),
        ("show sides --out film.gif", ".png"),
        ("show sides/left/0.bin --window 1us --out film.gif", "limit"),
    ],
)
def test_bad_input_gets_one_message(spiking, line, message):
    printed = spiking(line, status=1)
    assert message in printed.err
    assert len(printed.err.splitlines()) == 1
    assert not printed.out


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", {"numpy"}),
        ("info sides/left/0.bin", {"torch", "sklearn", "matplotlib", "pandas"}),
    ],
)
def test_quick_commands_import_nothing_heavy(class_folders, line, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "spiking.cli", *line.split()]
    done = subprocess.run(command, cwd=class_folders.parent, capture_output=True, text=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "typer" in imported
    assert not imported & unwanted


def test_info_agrees_with_what_is_known_of_real_files(spiking, real_data):
    facts = json.loads(spiking(f"info {real_data}/mnist_dvs/mnist_0_scale04_0001.aedat --json").out)
    assert (facts["width"], facts["height"], round(facts["refresh_hz"])) == (128, 128, 75)
    empty = f"{real_data}/formats/davis346_header_only.aedat"
    assert json.loads(spiking(f"info {empty} --json --out empty.html").out)["events"] == 0


def test_info_lists_every_damaged_file(spiking, class_folders):
    for name in ("left/2.bin", "right/7.bin"):
        (class_folders / name).write_bytes(b"\1\2\3\4\5\6\7")
    printed = spiking("info sides", status=1).out
    assert "left/2.bin" in printed
    assert "right/7.bin" in printed
