import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import NotFittedError

import spiking
from spiking import nn
from spiking.errors import SpikingError
from spiking.events import Events
from spiking.interop import as_model
from spiking.models.torch_classifier import TorchClassifier
from spiking.nn.steppers import KernelStepper, ModuleStepper, stepper_for
from spiking.streaming.stream import MAX_SILENT_STEPS
from tests.bars import CLASSES, CLIP_US, HEIGHT, WIDTH, bar, bars, noise, trained, training_set

MODELS = {
    "snn": lambda: trained("snn"),
    "filtered snn": lambda: trained("snn", background_us=4000, binning=2, lif_encoder="per-event"),
    "cnn": lambda: trained("cnn"),
    "sfnn": lambda: trained("sfnn"),
    "spa": lambda: trained("spa"),
    "hats": lambda: trained("hats"),
}
every_model = pytest.mark.parametrize("name", MODELS)


def streamed(model, packets, **options):
    stream = model.stream(**options)
    return [one for packet in packets for one in stream.push(packet)] + stream.finish()


def by_rows(events, cuts):
    """Packets as a camera cuts them: with no spans of their own, even within one microsecond."""
    edges = pairwise([0, *sorted(cuts), len(events)])
    return [Events(*(getattr(events, c)[a:b] for c in "txyp"), WIDTH, HEIGHT) for a, b in edges]


@every_model
@settings(max_examples=3)
@given(cuts=st.lists(st.integers(0, 6000), min_size=1, max_size=40))
def test_the_result_does_not_depend_on_how_packets_are_cut(name, cuts):
    model = MODELS[name]()
    given = Events.join([bars(CLASSES), bars(CLASSES, start_us=5 * CLIP_US)])
    # Many events share the last microsecond of a step.
    whole = Events((given.t // 500 * 500 - 1).clip(0), given.x, given.y, given.p, WIDTH, HEIGHT)
    expected = streamed(model, [whole])
    assert {one.label for one in expected} == {*CLASSES, None}
    assert streamed(model, by_rows(whole, cuts)) == expected
    times = [0, *sorted(90 * cut for cut in cuts), whole.end_us]
    assert streamed(model, map(whole.between, times, times[1:])) == expected


@every_model
@pytest.mark.parametrize("duration_us", [31_000, CLIP_US, 113_000])
def test_a_clip_streamed_from_rest_ends_as_predict_does(name, duration_us):
    model = MODELS[name]()
    for label in CLASSES:
        clip = bar(label, 70, start_us=10**15, duration_us=duration_us)
        last = streamed(model, [clip])[-1]
        assert (last.t, last.label) == (clip.end_us, model.predict([clip])[0])


@pytest.mark.parametrize("name", ["snn", "cnn", "hats"])
def test_at_the_end_of_each_window_the_probabilities_are_those_of_predict(name):
    model, events = MODELS[name](), bars(CLASSES * 2)
    predictions = streamed(model, [events])
    windows = [events.between(at * CLIP_US, (at + 1) * CLIP_US) for at in range(4)]
    assert [one.t for one in predictions] == list(range(10_000, 320_001, 10_000))
    found = [one.probabilities for one in predictions[7::8]]
    np.testing.assert_allclose(found, model.predict_proba(windows), atol=1e-5)


@every_model
def test_it_follows_a_change_within_a_clip_and_has_no_label_while_only_noise_comes(name):
    change_us, still_us = 4 * CLIP_US + 33_000, 7 * CLIP_US + 33_000
    parts = [
        bar("across", 80, 0, change_us),
        bar("down", 81, change_us, still_us - change_us),
        noise(300, still_us, 3 * CLIP_US),
        noise(4500, still_us + 3 * CLIP_US, 3 * CLIP_US),  # as many events as a bar gives
    ]
    predictions = streamed(MODELS[name](), parts)

    def labels(start_us, end_us):
        return {one.label for one in predictions if start_us <= one.t <= end_us}

    assert labels(CLIP_US, change_us) == {"across"}
    assert labels(change_us + CLIP_US, still_us) == {"down"}
    assert labels(still_us + CLIP_US, np.inf) == {None}


def test_a_spiking_stream_never_runs_its_whole_network_again(monkeypatch):
    for name in ("snn", "sfnn", "spa"):
        monkeypatch.setattr(trained(name), "evidence", None)
        assert trained(name).stream().push(bars(["down"] * 3))[-1].label == "down"


def test_the_spikes_of_a_stream_are_those_of_the_clip():
    model, clip = trained("snn"), bar("down", 60)
    predictions = model.stream(spikes=True).push(clip.between(0, CLIP_US + 1))
    assert predictions[0].spikes.keys() == model.spikes(clip).keys()
    for layer, (times_us, _) in model.spikes(clip).items():
        by_step = np.bincount(times_us // 10_000, minlength=8).tolist()
        assert [one.spikes[layer].sum() for one in predictions] == by_step
        assert sum(by_step) > 0


@pytest.mark.parametrize(
    ("pooling", "kind"), [(nn.AvgPool2d, KernelStepper), (nn.MaxPool2d, ModuleStepper)]
)
def test_a_network_with_biases_currents_and_logits_streams_as_it_predicts(pooling, kind):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.Conv2d(2, 5, 3, padding=1),
        nn.CubaLIF(0.9, 0.5, reset="subtract"),
        pooling(2),
        nn.Flatten(),
        nn.Linear(5 * 12 * 16, 2),
    )
    network = nn.Network.from_module(layers, (2, HEIGHT, WIDTH), 10_000, 8)
    model, events = as_model(network, CLASSES), bars(CLASSES)
    assert type(stepper_for(model.network_, network.input_shape)) is kind
    found = [one.probabilities for one in streamed(model, [events])[7::8]]
    windows = [events.between(0, CLIP_US), events.between(CLIP_US, 2 * CLIP_US)]
    np.testing.assert_allclose(found, model.predict_proba(windows), atol=1e-4)


class Looped(TorchClassifier):
    is_spiking = True

    def build_network(self):
        return nn.Sequential(
            nn.Conv2d(2, 4, 5, 4, 2),
            nn.LIF(0.5, 0.2),
            nn.Residual(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.LIF())),
            nn.Flatten(),
            nn.Linear(4 * 6 * 8, 16),
            nn.Recurrent(nn.LIF(0.5, 0.05), nn.Linear(16, 16)),
        )


def test_a_recurrent_and_residual_network_streams_as_it_predicts():
    model, events = Looped(epochs=1, batch_size=8).fit(*training_set()), bars(CLASSES)
    predictions = streamed(model, [events], spikes=True)
    windows = [events.between(0, CLIP_US), events.between(CLIP_US, 2 * CLIP_US)]
    found = [one.probabilities for one in predictions[7::8]]
    np.testing.assert_allclose(found, model.predict_proba(windows), atol=1e-5)
    assert (
        sum(one.spikes["5"].sum() for one in predictions[:8])
        == len(model.spikes(windows[0])["5"][0])
        > 0
    )


def test_two_states_of_one_model_step_independently():
    model = trained("snn")
    states = {label: model.stream_state() for label in CLASSES}
    for end_us in range(10_000, CLIP_US + 1, 10_000):
        for label, state in states.items():
            state.add(bar(label, 70).between(end_us - 10_000, end_us))
            state.close_step(end_us)
    for label, state in states.items():
        expected = model.predict_proba([bar(label, 70)])[0]
        np.testing.assert_allclose(state.evidence() / state.evidence().sum(), expected)


def test_a_reset_of_the_clock_is_counted_and_starts_from_rest():
    stream = trained("snn").stream()
    stream.push(bar("across", start_us=9_000_000))
    assert stream.push(bars(["down"] * 2)) == trained("snn").stream().push(bars(["down"] * 2))
    assert stream.resets == 1


def test_a_late_packet_is_no_reset_and_its_events_count():
    stream, clip = trained("snn").stream(), bar("down", start_us=5000)
    predictions = stream.push(Events([], [], [], [], WIDTH, HEIGHT, start_us=0, end_us=14_000))
    on_time = Events(clip.t.clip(14_000), clip.x, clip.y, clip.p, WIDTH, HEIGHT, start_us=0)
    assert predictions + stream.push(clip) == trained("snn").stream().push(on_time)
    assert stream.resets == 0


def test_a_leap_of_the_clock_does_not_stall_and_keeps_the_steps_in_place():
    later_us = 10**15
    predictions = streamed(trained("snn"), [bar("across"), bar("down", start_us=later_us)])
    assert len(predictions) == 8 + 8 + MAX_SILENT_STEPS + 8
    assert (predictions[-1].t, predictions[-1].label) == (later_us + CLIP_US, "down")


def test_a_hurried_sliding_window_skips_predictions_and_loses_no_events():
    stream, events = trained("cnn").stream(), bars(CLASSES)
    assert stream.push(events.between(0, 115_000), hurry=True) == []
    rest = stream.push(events.between(115_000, 2 * CLIP_US))
    assert (stream.skipped, rest) == (11, trained("cnn").stream().push(events)[11:])


def test_another_sensor_is_refused_or_mapped_as_told():
    model, clip = trained("snn"), bar("down")
    large = Events(clip.t, clip.x * 3, clip.y * 3 + 1, clip.p, 96, 72, start_us=0, end_us=CLIP_US)
    with pytest.raises(SpikingError, match=r"trained on a 32x24 sensor.*96x72.*--fit"):
        model.stream().push(large)
    assert streamed(model, [large], fit="scale") == streamed(model, [clip])
    with pytest.raises(SpikingError, match="Choose from: crop, scale, stretch"):
        model.stream(fit="zoom")


def test_warming_up_and_finishing_leave_a_stream_at_rest():
    stream = trained("spa").stream()
    stream.warm_up()
    assert stream.finish() == []
    assert stream.push(bar("down")) + stream.finish() == streamed(trained("spa"), [bar("down")])
    assert stream.push(bar("across")) == trained("spa").stream().push(bar("across"))
    assert stream.resets == 0


def test_an_untrained_model_or_one_for_pictures_has_no_stream():
    with pytest.raises(NotFittedError):
        spiking.model("snn").stream()
    model = spiking.model("knn").fit(*training_set())
    model.takes_events = False
    with pytest.raises(SpikingError, match="needs images"):
        model.stream()


@pytest.mark.parametrize("name", ["snn", "sfnn", "spa"])
def test_memory_is_flat(name):
    stream, sizes = trained(name).stream(), []
    tracemalloc.start()
    for at in range(24):
        stream.push(bar("down", at, at * CLIP_US))
        if at in (5, 23):
            arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
            sizes.append(
                sum(one.size for one in tracemalloc.take_snapshot().filter_traces([arrays]).traces)
            )
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 10_000  # one clip's events take 25,500 bytes
