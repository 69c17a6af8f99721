"""Synthetic events, and writers for the formats that the library only reads.

The writers follow the formats' specifications and share no code with the readers, which the tests
check against them.
"""

import struct

import numpy as np

from spiking import Events


def moving_ring(count: int, width: int, height: int, seconds: float, seed: int = 0) -> Events:
    """A ring that circles the view, and a tenth as much noise."""
    random = np.random.default_rng(seed)
    t = np.sort(random.integers(0, int(seconds * 1e6), count))
    angle, radius = random.uniform(0, 2 * np.pi, count), random.normal(0.2, 0.02, count)
    x = 0.5 + 0.2 * np.cos(t / 2e5) + radius * np.cos(angle)
    y = 0.5 + 0.2 * np.sin(t / 2e5) + radius * np.sin(angle)
    noise = random.random(count) < 0.1
    x[noise], y[noise] = random.random((2, noise.sum()))
    x, y = (x * width).clip(0, width - 1), (y * height).clip(0, height - 1)
    return Events(t, x.astype(int), y.astype(int), random.random(count) < 0.5, width, height)


def _columns(events: Events) -> list[np.ndarray]:
    return [column.astype(np.int64) for column in (events.t, events.x, events.y, events.p)]


def _pairs(first: np.ndarray, second: np.ndarray, dtype: str) -> bytes:
    return np.stack([first, second], axis=1).astype(dtype).tobytes()


def atis(events: Events) -> bytes:
    t, x, y, p = _columns(events)
    return np.stack([x, y, p << 7 | t >> 16 & 127, t >> 8, t], axis=1).astype("u1").tobytes()


def aedat2(events: Events) -> bytes:
    t, x, y, p = _columns(events)
    x, y = events.width - 1 - x, events.height - 1 - y
    chip, address = "DVS128", y << 8 | x << 1 | 1 - p
    if events.width != 128:
        chip, address = f"Davis{events.width}", y << 22 | x << 12 | p << 11
    return f"#!AER-DAT2.0\r\n# AEChip: {chip}\r\n".encode() + _pairs(address, t, ">u4")


def aedat3_packet(kind: int, size: int, body: bytes, overflow: int = 0) -> bytes:
    count = len(body) // size
    return struct.pack("<HH6I", kind, 1, size, 4, overflow, count, count, count) + body


def aedat3(events: Events, per_packet: int = 1000) -> bytes:
    t, x, y, p = _columns(events)
    chip = "DVS128" if events.width == 128 else f"DAVIS{events.width}"
    parts = [f"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: {chip}\r\n#!END-HEADER\r\n".encode()]
    cuts = np.union1d(np.arange(per_packet, len(t), per_packet), np.diff(t >> 31).nonzero()[0] + 1)
    for rows in np.split(np.arange(len(t)), cuts):
        body = _pairs(x[rows] << 17 | y[rows] << 2 | p[rows] << 1 | 1, t[rows] % 2**31, "<u4")
        parts.append(aedat3_packet(1, 8, body, t[rows[0]] >> 31))
    return b"".join(parts)


def dat(events: Events) -> bytes:
    t, x, y, p = _columns(events)
    header = "% Data file containing CD events.\n% Version 2\n"
    header += f"% Width {events.width}\n% Height {events.height}\n"
    return header.encode() + b"\x0c\x08" + _pairs(t, p << 28 | y << 14 | x, "<u4")


def _changed(values: np.ndarray) -> np.ndarray:
    return np.diff(values, prepend=-1) != 0


def _raw(version: int, events: Events, words: list[np.ndarray], needed: list[np.ndarray]) -> bytes:
    size = f"height={events.height};width={events.width}"
    header = f"% evt {version}.0\n% format EVT{version};{size}\n% geometry {events.sensor}\n% end\n"
    stream = np.stack(words, axis=1)[np.stack(needed, axis=1)]
    return header.encode() + stream.astype("<u4" if version == 2 else "<u2").tobytes()


def evt2(events: Events) -> bytes:
    t, x, y, p = _columns(events)
    words = [8 << 28 | t >> 6 & 0xFFFFFFF, p << 28 | (t & 63) << 22 | x << 11 | y]
    return _raw(2, events, words, [_changed(t >> 6), t >= 0])


def evt3(events: Events) -> bytes:
    t, x, y, p = _columns(events)
    words = [0x8000 | t >> 12 & 0xFFF, 0x6000 | t & 0xFFF, y, 0x2000 | p << 11 | x]
    return _raw(3, events, words, [_changed(t >> 12), _changed(t), _changed(y), t >= 0])


def evt21(events: Events) -> bytes:
    """One event in each word. A camera also merges those of one time, row and polarity."""
    t, x, y, p = _columns(events)
    time_high = 8 << 28 | t >> 6 & 0xFFFFFFF
    event = p << 28 | (t & 63) << 22 | (x & ~31) << 11 | y
    words = np.stack([0 * t, time_high, 1 << (x & 31), event], axis=1).reshape(-1, 2, 2)
    header = f"% format EVT21;height={events.height};width={events.width}\n% end\n"
    stream = words[np.stack([_changed(t >> 6), t >= 0], axis=1)]
    return header.encode() + stream.astype("<u4").tobytes()
