"""Checking decoded events: the odd bad one is dropped and counted, and many are refused."""

import re
from collections import Counter, deque
from collections.abc import Iterator

import numpy as np

from spiking.errors import SpikingError
from spiking.events import MAX_SENSOR_SIDE, Sensor
from spiking.io import clock
from spiking.io.decoder import Block, DamagedFile, Decoder

NO_SENSOR = Sensor(1, 1, declared=False)
MAX_DROPPED_FRACTION = 0.01
# Part of a file is judged as if it had this many events, so that one bad event cannot fail it.
_MIN_PARTIAL_EVENTS = 10_000


class Validator:
    """One pass over a decoder's blocks. `sensor` and `clock` follow the blocks yielded so far."""

    def __init__(self, decoder: Decoder, declared: Sensor | None, state: tuple[int, ...]) -> None:
        self.decoder, self.sensor, self.clock = decoder, declared or NO_SENSOR, np.array(state)
        self._limit = declared or Sensor(MAX_SENSOR_SIDE, MAX_SENSOR_SIDE)
        self._seen = self._off_sensor = 0
        self._first_off_sensor = ""
        self._since = "" if state[clock.LAST] == clock.NO_TIME else f" after {state[clock.LAST]} us"
        self._skipped: Counter[str] = Counter()

    def validated(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Yield blocks whose events are in time order and on the sensor."""
        source, is_strict = _Lookahead(blocks), self.decoder.strict_order
        for block in source:
            t, x, y, p, resume, skipped = block
            may_continue = resume is not None
            in_order, right, bottom = clock.inspect_block(t, x, y, self.clock, may_continue)
            valid = len(t)
            if valid and not in_order:
                times = np.concatenate([t, *source.next_times()]) if may_continue else t
                rules = self.decoder.period_us, is_strict, self.decoder.may_reset
                valid = clock.repair_times(times, len(t), self.clock, *rules)
                resume = resume if valid == len(t) else ()
                block = Block(times[:valid], x[:valid], y[:valid], p[:valid], resume)
            is_outside = right >= self._limit.width or bottom >= self._limit.height
            if is_outside or valid < len(t) or (not in_order and self.clock[clock.OUTLIERS]):
                block = self._without_bad_events(block)
                right, bottom = int(block.x.max(initial=0)), int(block.y.max(initial=0))
            if right >= self.sensor.width or bottom >= self.sensor.height:
                sides = max(self.sensor.width, right + 1), max(self.sensor.height, bottom + 1)
                self.sensor = Sensor(*sides, declared=False)
            self._seen += valid
            if skipped:
                self._skipped.update(skipped)
            yield block
            if valid < len(t):
                raise DamagedFile(self._time_error(int(t[valid])))

    def check_drop_rate(self, is_partial: bool) -> None:
        seen = max(self._seen, _MIN_PARTIAL_EVENTS * is_partial)
        if self._off_sensor > MAX_DROPPED_FRACTION * seen:
            advice = " Check the size that you gave (--size)." * bool(self.decoder.options.size)
            raise DamagedFile(
                f"{self._first_off_sensor}, outside {self._limit}.{advice} In all, "
                f"{self._off_sensor:,} of {self._seen:,} events are off the sensor."
            )
        if (outliers := self.clock[clock.OUTLIERS]) > MAX_DROPPED_FRACTION * seen:
            raise DamagedFile(
                f"{outliers:,} of {self._seen:,} events have a time far from their neighbours'. "
                + self.decoder.order_advice
            )

    def repairs(self) -> str:
        """Describe what was dropped or repaired, or return "" if nothing was."""
        dropped = {
            "events off the sensor": self._off_sensor,
            "events with an outlying timestamp": self.clock[clock.OUTLIERS],
            **self._skipped,
        }
        listed = ", ".join(
            f"{count:,} {what}" if count > 1 else "1 " + re.sub("(event|word)s", r"\1", what)
            for what, count in dropped.items()
            if count
        )
        sentences = [f"Dropped {listed}."] if listed else []
        if self.clock[clock.RESETS] or self.clock[clock.LATE_EVENTS]:
            sentences.append(
                f"Timestamps were repaired: {self.clock[clock.RESETS]:,} clock resets, and "
                f"{self.clock[clock.LATE_EVENTS]:,} late events given the time before them."
            )
        return " ".join(sentences)

    def _without_bad_events(self, block: Block) -> Block:
        t, x, y, p = block[:4]
        outside = (x < 0) | (x >= self._limit.width) | (y < 0) | (y >= self._limit.height)
        if not self._off_sensor and outside.any():
            at = int(outside.argmax())
            self._first_off_sensor = (
                f"Event {self._seen + at + 1:,} lies at x = {x[at]}, y = {y[at]}"
            )
        self._off_sensor += int(outside.sum())
        keep = ~outside & (t != clock.NO_TIME)
        return Block(t[keep], x[keep], y[keep], p[keep], block.resume)

    def _time_error(self, stored: int) -> str:
        event = f"Event {self._seen + 1:,}{self._since}"
        if self.decoder.may_reset or abs(stored) >= clock.MAX_TIME_US:
            return f"{event} has a time that fits neither of its neighbours."
        times = f"from {self.clock[clock.LAST]} to {stored + self.clock[clock.SHIFT]} us"
        return f"{event} goes back in time, {times}. {self.decoder.order_advice}"


class _Lookahead:
    """Iterates over blocks, and decodes ahead on request. An error ahead waits for its turn."""

    def __init__(self, blocks: Iterator[Block]) -> None:
        self._blocks = blocks
        self._ahead: deque[Block] = deque()
        self._error: SpikingError | None = None

    def __iter__(self) -> Iterator[Block]:
        while self._ahead or self._decode_next():
            yield self._ahead.popleft()
        if self._error:
            raise self._error

    def next_times(self) -> list[np.ndarray]:
        count = sum(len(block.t) for block in self._ahead)
        while count < clock.LOOKAHEAD_EVENTS and self._decode_next():
            count += len(self._ahead[-1].t)
        return [block.t[: clock.LOOKAHEAD_EVENTS] for block in self._ahead]

    def _decode_next(self) -> bool:
        try:
            self._ahead.append(next(self._blocks))
        except StopIteration:
            return False
        except SpikingError as error:
            self._error = error
            return False
        return True
