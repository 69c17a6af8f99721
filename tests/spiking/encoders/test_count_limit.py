import pytest

from spiking.encoders import windows
from spiking.encoders.counts import CountEncoder
from spiking.errors import SpikingError
from spiking.events import Events, Sensor
from spiking.transforms.preprocessing import Preprocessing


def test_only_the_steps_of_windows_with_events_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOWS", 12)
    encoder = CountEncoder(Preprocessing(Sensor(1, 1)), step_us=1, steps=4)
    events = Events([0, 1000, 2000, 3000], [0] * 4, [0] * 4, [1] * 4, 1, 1)
    assert len(encoder(events.between(0, 3000))) == 3
    with pytest.raises(SpikingError, match="the limit is 12"):
        encoder(events)
