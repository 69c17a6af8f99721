"""A source whose packets a test writes."""

from hw.davis.sources import Packet, Source
from spiking.events import Events, Sensor
from tests.bars import HEIGHT, WIDTH

NOTHING = Events([], [], [], [], WIDTH, HEIGHT)


class Scripted(Source):
    """Gives each of `packets`, which is events and when they arrived."""

    name, sensor, max_lag_s = "script", Sensor(WIDTH, HEIGHT), float("inf")

    def __init__(self, packets):
        self.packets = packets

    def _packets(self):
        return (Packet(*packet) for packet in self.packets)
