import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spiking import Events, encode, load, model, nn
from spiking.encoders import sliding
from spiking.errors import SpikingError
from spiking.nn.encoder import LIFEncoder, SteppedLIFEncoder


def noise(seed=0, count=3000):
    """About 40 events a second on each pixel of 15x10."""
    random = np.random.default_rng(seed)
    t, x, y, p = (random.integers(0, limit, count) for limit in (500_000, 15, 10, 2))
    return Events(np.sort(t), x, y, p, 15, 10, start_us=0, end_us=500_000)


def stepped_input(events, step_us):
    return torch.from_numpy(encode(events, "count", window_us=step_us))[None]


@pytest.mark.parametrize(("gap_ms", "spikes"), [(39, 1), (41, 0)])
def test_both_modes_fire_on_two_events_within_40_ms(gap_ms, spikes):
    events = Events([0, 1000 * gap_ms], [2, 2], [0, 0], [0, 1], 3, 2)
    exact, _ = LIFEncoder(1000)(events)
    stepped, _ = SteppedLIFEncoder(1000)(stepped_input(events, 1000))
    assert exact.sum() == exact[0, gap_ms, 0, 0, 2] == spikes
    assert torch.equal(stepped, exact)


def test_spike_counts_give_the_lif_frames():
    counts, _ = LIFEncoder()(noise())
    assert counts.max() > 1
    frames = np.rint(255 * np.tanh(counts[0].numpy() / 2))
    np.testing.assert_array_equal(frames, encode(noise(), "lif"))


@given(st.integers(0, 99), st.integers(1, 30))
def test_chunks_give_what_the_whole_does(seed, steps):
    events, encoder, state, parts = noise(seed), LIFEncoder(20_000, downsample=2), None, []
    for chunk in sliding(events, steps * 20_000):
        encoder(chunk, state)  # a state can be used again
        counts, state = encoder(chunk, state)
        parts.append(counts)
    assert torch.equal(torch.cat(parts, 1), encoder(events)[0])


def test_a_chunk_that_splits_a_step_is_refused():
    first, second = sliding(noise(), 260_000)
    encoder = LIFEncoder()
    with pytest.raises(SpikingError, match="whole steps"):
        encoder(second, encoder(first)[1])


@pytest.mark.parametrize("is_stepped", [False, True])
def test_the_threshold_and_the_leak_are_learned(is_stepped):
    def make(threshold, **options):
        return (SteppedLIFEncoder if is_stepped else LIFEncoder)(20_000, threshold, **options)

    given = stepped_input(noise(), 20_000) if is_stepped else noise()
    wanted, encoder = make(2.5)(given)[0].mean(), make(1.2, learn=True)
    before = encoder.constants
    optimizer = torch.optim.Adam(encoder.parameters(), 0.03)
    for _ in range(60):
        optimizer.zero_grad()
        (encoder(given)[0].mean() - wanted).square().backward()
        optimizer.step()
    assert encoder(given)[0].mean().item() == pytest.approx(wanted.item(), rel=0.25)
    assert before[0] == pytest.approx(1.2)
    assert encoder.constants[0] > 1.4
    leak_ratio = encoder.constants[1] / before[1]
    assert leak_ratio < 0.9 if is_stepped else leak_ratio > 1.1


def test_the_stepped_mode_is_a_plain_network():
    encoder, counts = SteppedLIFEncoder(20_000, 3.0), stepped_input(noise(), 20_000)
    plain = nn.Network.from_module(encoder, (2, 10, 15), 20_000, 25).to_module()
    spikes, voltage = [], 0
    for step in counts[0].sum(1):
        voltage = np.exp(-20 / 24.853) * voltage + step
        spikes.append(voltage > 3)
        voltage = voltage * ~spikes[-1]
    assert torch.equal(encoder(counts)[0][0, :, 0].bool(), torch.stack(spikes))
    assert torch.equal(plain(counts)[0], encoder(counts)[0])


@pytest.mark.parametrize("kind", [LIFEncoder, SteppedLIFEncoder])
def test_a_threshold_of_zero_is_refused(kind):
    with pytest.raises(SpikingError, match="threshold must be above 0"):
        kind(1000, 0)


@pytest.mark.parametrize("mode", ["stepped", "per-event"])
def test_as_the_first_layer_of_snn(mode, tmp_path):
    clips, labels = [noise(seed) for seed in range(4)], [0, 1, 0, 1]
    trained = model("snn", lif_encoder=mode, epochs=5, memory=0).fit(clips, labels)
    trained.save(tmp_path / "snn.safetensors")
    loaded = load(tmp_path / "snn.safetensors")
    np.testing.assert_array_equal(loaded.predict_proba(clips), trained.predict_proba(clips))
    if mode == "stepped":
        encoder = loaded.network_.encoder
        assert encoder.neurons.log_factor != 0
        assert encoder.merge.weight.flatten().tolist() == [1, 1]
    else:
        spikes, _ = LIFEncoder(loaded.encoder_.step_us)(clips[0])
        expected = spikes[:, :, 0].clamp(max=loaded.encoder_.ceiling)
        np.testing.assert_array_equal(loaded.inputs(clips[0])[:, :, 1], expected)
