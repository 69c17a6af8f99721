import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spiking
from benchmarks.splicing import intruder, splice, write_spliced
from hw.davis.chip import chip_stream
from spiking.encoders import sliding
from spiking.errors import SpikingError
from spiking.evaluate.continuous import DetectionScores, Labelled, Timeline, matched
from spiking.events import Events
from spiking.streaming.calibration import Calibration, best_sharpness
from spiking.streaming.detection import Segment
from tests.bars import CLASSES, CLIP_US, bar, noise, trained, training_set
from tests.commands import run

LABELS = CLASSES * 6
CLIPS = [bar(label, 200 + seed) for seed, label in enumerate(LABELS)]
# A simulated bar would be one of these classes.
KINDS = "noise", "spot", "texture"
STREAM, TRUTH = splice(CLIPS, LABELS, kinds=KINDS)


def f1(model, events=STREAM, truth=TRUTH):
    labelled = [Labelled(*one) for one in truth]
    detected = matched(labelled, model.detect(events))
    return DetectionScores.of([Timeline("", 0, events.end_us, labelled, detected)]).f1


@pytest.mark.parametrize("name", ["snn", "cnn"])
def test_gestures_are_found_among_noise_and_unknown_movement(name):
    model = trained(name)
    assert f1(model) > 0.9
    # With no detection, the same model labels the intruders too.
    times = [one.t for one in model.stream().push(STREAM) if one.label]
    assert sum(not any(a <= t <= b + CLIP_US for a, b, _ in TRUTH) for t in times) > 10


@pytest.mark.parametrize("name", ["snn", "cnn", "sfnn"])
def test_a_long_gesture_is_one_detection_which_is_decided_before_its_end(name):
    (found,) = trained(name).detect(bar("down", 7, 5_000_000, 4 * CLIP_US))
    assert found.label == "down"
    assert 5_000_000 <= found.start_us < found.decided_us < 5_000_000 + 2 * CLIP_US
    assert found.end_us > 5_000_000 + 3 * CLIP_US


def test_the_chips_arithmetic_detects_with_about_the_same_confidence():
    clip, stream = CLIPS[1], chip_stream(trained("snn"), detect=True)
    (found,) = [segment for one in stream.push(clip) + stream.finish() for segment in one.ended]
    (in_floats,) = trained("snn").detect(clip)
    assert found.label == "down"
    assert found.confidence == pytest.approx(in_floats.confidence, abs=0.05)


def test_noise_alone_and_no_events_give_nothing():
    for events in (noise(20_000, 0, 10 * CLIP_US), noise(0, 0, CLIP_US)):
        assert trained("snn").detect(events) == []


@given(st.integers(3000, 300_000))
def test_a_stream_detects_the_same_however_it_is_cut(packet_us):
    model, events = trained("snn"), STREAM.between(0, TRUTH[2][0])
    stream = model.stream(detect=True)
    predictions = [one for packet in sliding(events, packet_us) for one in stream.push(packet)]
    ended = [segment for one in predictions + stream.finish() for segment in one.ended]
    assert ended == model.detect(events) != []


def test_a_background_class_is_learned_and_never_detected():
    clips, labels = training_set()
    random = np.random.default_rng(0)
    others = [intruder(KINDS[at % 3], clips[0], random) for at in range(16)]
    model = spiking.model("snn", epochs=10, batch_size=8, rotation=0, background="other")
    model.fit(clips + others, [*labels, *["other"] * 16])
    assert model.predict(others[:1]) == ["other"]
    assert f1(model) > 0.9
    with pytest.raises(SpikingError, match="background class"):
        model.set_params(background="otter").detect(STREAM)


def test_a_manifests_gaps_are_learned_as_none_of_the_classes(tmp_path):
    """The gaps hold a third gesture, which is too like the others to be unfamiliar."""
    clips, labels = training_set()
    mirrored = [Events(c.t, c.width - 1 - c.x, c.y, c.p, c.width, c.height) for c in clips[::2]]
    manifest = write_spliced(tmp_path, clips + mirrored, [*labels, *["gap"] * 16], kinds=["idle"])
    rows = manifest.read_text().splitlines()
    manifest.write_text("\n".join(row for row in rows if not row.endswith("gap")))
    data = spiking.dataset(manifest)
    model = spiking.model("snn", epochs=10, batch_size=8, rotation=0)
    model.fit(data.recordings, data.labels)
    assert [one.label for one in model.detect(CLIPS[0])] == ["across"]
    assert model.detect(mirrored[3]) == []


def test_sharpness_recovers_a_known_temperature():
    random = np.random.default_rng(0)
    truth = random.dirichlet([0.5] * 4, 4000)
    targets = np.array([random.choice(4, p=row) for row in truth])
    assert best_sharpness(truth**3, targets) == pytest.approx(1 / 3, rel=0.12)
    assert Calibration(2).probabilities(np.array([[1.0, 3], [0, 0]])).tolist() == [
        pytest.approx([0.1, 0.9]),
        [0, 0],
    ]


def test_confidence_is_calibrated_on_withheld_clips_and_is_stored(tmp_path):
    model = trained("snn")
    assert 0 < model.calibration_.held_out <= 4
    model.save(tmp_path / "snn.safetensors")
    assert spiking.load(tmp_path / "snn.safetensors").calibration_ == model.calibration_


def test_scores_by_event_against_a_hand_count():
    labelled = [Labelled(0, 100, "a"), Labelled(200, 300, "b"), Labelled(400, 500, "a")]
    found = [
        Segment(10, 60, "a", 0.9, 40),
        Segment(70, 120, "a", 0.9, 90),  # the same gesture again
        Segment(210, 290, "a", 0.9, 250),  # the wrong class
        Segment(390, 450, "a", 0.9, 420),
        Segment(500, 600, "a", 0.9, 550),  # only touches
    ]
    timeline = Timeline("", 0, 1_800_000_000, labelled, matched(labelled, found))
    assert timeline.missed == [labelled[1]]
    assert DetectionScores.of([timeline]) == DetectionScores(2 / 5, 2 / 3, 0.5, 6, 30)


def test_detect_and_evaluate_as_commands(tmp_path):
    manifest = write_spliced(tmp_path, CLIPS, LABELS, kinds=KINDS)
    trained("snn").save(model := tmp_path / "snn.safetensors")
    rows = json.loads(run("detect", model, tmp_path / "spliced.aedat4", "--json").stdout)
    assert [row["label"] for row in rows] == [one.label for one in trained("snn").detect(STREAM)]
    assert rows[0].keys() == {"start_us", "end_us", "label", "confidence"}
    done = run("evaluate", model, "--data", manifest, "--out", tmp_path / "out")
    assert "False alarms an hour" in done.stdout
    result = spiking.Results.load(tmp_path / "out").models["snn"]
    assert result.detection.f1 == pytest.approx(f1(trained("snn")), abs=0.05)
    times, accuracies = np.transpose(result.accuracy_by_decision_us)
    assert times[0] < times[-1] <= CLIP_US and accuracies[-1] == 1
    for name in ("timeline-1", "accuracy-against-decision-time"):
        assert (tmp_path / "out" / "figures" / f"{name}.pdf").exists()
