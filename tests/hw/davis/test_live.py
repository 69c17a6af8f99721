import json
import socket
from http.client import HTTPConnection
from itertools import groupby
from urllib.parse import urlsplit

import numpy as np
import pytest

import spiking
from hw.davis.chip import chip_stream
from hw.davis.session import Session
from hw.davis.sources import open_source
from hw.davis.view import View
from hw.loihi.conversion import convert
from spiking.events import Events
from tests.bars import CLASSES, CLIP_US, bar, bars, trained, training_set
from tests.scripted import NOTHING, Scripted

START_US = 1_700_000_000_000_000


@pytest.fixture
def stream_file(tmp_path):
    spiking.write(tmp_path / "stream.aedat4", bars(["across"] * 2 + ["down"] * 2, START_US))
    return tmp_path / "stream.aedat4"


@pytest.mark.parametrize("raw", [[], ["--raw"]])
def test_json_lines_are_the_stream_s_predictions_on_the_source_s_clock(
    run, model_file, stream_file, raw
):
    status, out, err = run("live", model_file, "--source", stream_file, "--json", "--fast", *raw)
    stream = trained("snn").stream(detect=not raw)
    expected = stream.push(spiking.read(stream_file)) + stream.finish()
    rows = [{"t": one.t, "label": one.label, "confidence": one.confidence} for one in expected]
    assert (status, [json.loads(line) for line in out.splitlines()]) == (0, rows)
    assert (rows[15]["label"], [row["label"] for row in rows if row["label"]][-1]) == CLASSES
    assert rows[0]["t"] > START_US
    assert err == "6,000 events received, 0 events dropped.\n"


def test_a_source_with_no_events_is_said_to_be_so(run, model_file, tmp_path):
    spiking.write(path := tmp_path / "empty.aedat4", Events([], [], [], [], 32, 24))
    status, _, err = run("live", model_file, "--source", path)
    assert (status, err) == (0, "0 events received, 0 events dropped.\n")


def test_models_run_side_by_side_and_text_shows_each_change(run, model_file, stream_file, tmp_path):
    trained("hats").save(other := tmp_path / "hats.safetensors")
    status, out, _ = run("live", model_file, other, "--loihi", "--source", stream_file, "--fast")
    assert status == 0
    for name in ("snn", "snn on Loihi", "hats"):
        labels = [
            line.split(": ")[1].split()[0] for line in out.splitlines() if f" {name}: " in line
        ]
        assert [label for label in labels if label in CLASSES] == list(CLASSES)
        assert len(labels) == len(list(groupby(labels)))
    assert "needs a spiking model" in run("live", other, "--loihi")[2]


def test_a_quantised_stream_answers_as_the_chip_does_with_the_filters_applied_once():
    model, clip = trained("snn", crop=(4, 0, 24, 24)), bar("down", 90)
    chip, stream = convert(model), chip_stream(model, spikes=True)
    votes = chip.simulator.run(chip.inputs(clip))[-1].spikes.sum((0, 1)).reshape(2, -1).sum(1)
    last = stream.push(clip.between(0, CLIP_US + 1))[-1]
    assert (last.label, last.probabilities) == ("down", tuple(votes / votes.sum()))
    assert list(last.spikes) == [layer.name for layer in chip.network.layers]


def test_another_sensor_is_refused_unless_a_fit_is_given(run, model_file, tmp_path):
    clip, path = bar("down"), tmp_path / "large.aedat4"
    spiking.write(path, Events(clip.t, clip.x * 2, clip.y * 2, clip.p, 64, 48))
    status, out, err = run("live", model_file, "--source", path, "--fast")
    assert (status, out, "--fit" in err) == (1, "", True)
    assert "down" in run("live", model_file, "--source", path, "--fast", "--fit", "scale")[1]


def test_the_label_is_withdrawn_when_a_camera_falls_silent():
    packets = [(bars(["down"] * 2), 0), (NOTHING, 0.2), (NOTHING, 0.7), (NOTHING, 0.9)]
    labels = [
        one.prediction.label for one in Session({"": trained("snn").stream()}, Scripted(packets))
    ]
    assert labels[14:] == ["down", "down", None]


def test_a_sliding_window_that_lags_skips_steps_and_a_spiking_model_does_not():
    events = bars(["down"] * 2)
    packets = [(events.between(at, at + 40_000), -9) for at in range(0, 2 * CLIP_US, 40_000)]
    streams = {name: trained(name).stream() for name in ("snn", "cnn")}
    results = list(Session(streams, Scripted(packets)))
    assert (streams["snn"].skipped, streams["cnn"].skipped > 0) == (0, True)
    assert [one.prediction.label for one in results if one.model == "cnn"][-1] == "down"


def test_only_this_machine_s_own_page_is_answered_and_a_stalled_viewer_holds_nothing_up(
    stream_file,
):
    session = Session({"snn": trained("snn").stream()}, open_source(stream_file, fast=True))
    with View(session).serving() as address:
        host, port = urlsplit(address).hostname, urlsplit(address).port

        def status(path, **headers):
            connection = HTTPConnection(host, port)
            connection.request("GET", path, headers=headers)
            return connection.getresponse().status

        with socket.create_connection((host, port)) as stalled:
            stalled.sendall(b"GET /state HTTP/1.1\r\n")
            assert (host, len(list(session))) == ("127.0.0.1", 32)
            assert [status(path) for path in ("/state", "/state?0=x", "/other")] == [200, 400, 404]
        assert status("/", Host="elsewhere") == 403
        assert status("/picture", **{"Sec-Fetch-Site": "cross-site"}) == 403


def test_the_page_in_a_browser(browser):
    clips, labels = training_set()
    marked = spiking.model("hats").fit(clips, [f"<i>{label}" for label in labels])
    source = Scripted([(bars(["down"] * 2), 0)])
    session = Session({"snn": trained("snn").stream(spikes=True), "<b>": marked.stream()}, source)
    confidence = [one.prediction for one in session if one.model == "snn"][-1].confidence
    source.dropped, session.events_per_s = 1234, 18_750

    def texts(selector):
        return browser.value(
            f"[...document.querySelectorAll('{selector}')].map(e => e.textContent)"
        )

    with View(session).serving() as address:
        browser.call("Page.navigate", url=address)
        browser.wait_for("document.getElementById('picture').naturalWidth == 32")
        assert texts("h2") == ["script, 32x24", "snn", "<b>"]
        assert texts(".label") == ["down", "<i>down"]
        assert texts("#rate, #dropped, #resets") == ["18,750", "1,234", "0"]
        assert all(text.endswith(" ms") for text in texts(".latency"))
        meters = browser.value("[...document.querySelectorAll('meter')].map(meter => meter.value)")
        np.testing.assert_allclose(meters[:2], [1 - confidence, confidence], atol=1e-5)
        inked = browser.value(
            "[...document.querySelectorAll('canvas')].map(canvas => canvas.getContext('2d')"
            ".getImageData(0, 0, canvas.width, canvas.height).data.some(value => value))"
        )
        assert inked == [True] * len(trained("snn").spikes(clips[0]))
    browser.wait_for("document.getElementById('ended').textContent == 'has ended'")
