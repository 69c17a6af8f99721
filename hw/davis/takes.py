"""Cutting clips of a given length out of a source."""

from collections.abc import Callable
from contextlib import suppress

from hw.davis.sources import Packet, Source
from spiking.errors import SpikingError
from spiking.events import Events

MAX_CLIP_EVENTS = 2**28
# A silent source's clock stops, so a take then ends by the computer's clock, plus this margin.
_GRACE_S = 0.25
_ATTEMPTS = 3


class BadTake(Exception):
    """A take that must be discarded. The message says why."""


class ClipCutter:
    """Cuts consecutive takes from `source`.

    A take is buffered in memory, so that a slow disk cannot cause dropped events.
    """

    def __init__(self, source: Source) -> None:
        self.source, self._packets = source, iter(source)
        self._leftover: Packet | None = None

    def skip_until(self, moment: float) -> None:
        """Discard the packets of a live source that arrived before `moment`."""
        if self.source.is_live:
            while (packet := self._next()).arrived < moment:
                pass
            self._leftover = packet

    def wait(self, duration_us: int) -> None:
        with suppress(BadTake):
            self.take(duration_us)

    def take(self, duration_us: int) -> Events:
        """The next `duration_us` of events, with that span."""
        source, packet, parts, count = self.source, self._next(), [], 0
        began = packet.arrived
        while not packet.events.duration_us:
            if packet.arrived > began + duration_us / 1e6:
                raise BadTake("no event came")
            packet = self._next()
        dropped, resets = source.dropped, source.resets
        span = packet.events.start_us, packet.events.start_us + duration_us
        deadline = packet.arrived + duration_us / 1e6 + _GRACE_S
        while packet.events.duration_us or packet.arrived < deadline:
            if source.dropped > dropped:
                raise BadTake(f"{source.dropped - dropped:,} events were dropped")
            if source.resets > resets:
                self._leftover = packet
                raise BadTake("the camera's clock was reset")
            parts.append(packet.events.between(*span))
            if (count := count + len(parts[-1])) > MAX_CLIP_EVENTS:
                raise SpikingError(f"A clip holds at most {MAX_CLIP_EVENTS:,} events. Shorten it.")
            if (end_us := packet.events.end_us) > span[1]:
                rest = packet.events.between(max(span[1], packet.events.start_us), end_us)
                self._leftover = packet._replace(events=rest)
                break
            packet = self._next()
        if not count:
            raise BadTake("no event came")
        return Events.join(parts)

    def _next(self) -> Packet:
        packet, self._leftover = self._leftover or next(self._packets, None), None
        if packet is None:
            raise SpikingError(f"{self.source.name} ended before the last take.")
        return packet


def retry_take(attempt: Callable[[], Events], log: Callable[[str], None]) -> Events:
    """Return the first attempt that does not raise `BadTake`."""
    for _ in range(_ATTEMPTS):
        try:
            return attempt()
        except BadTake as reason:
            log(f"Not kept: {reason}.")
    raise SpikingError(f"{_ATTEMPTS} takes in a row failed. Fix the cause, and run it again.")
