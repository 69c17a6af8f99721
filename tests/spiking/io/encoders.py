"""Writers of ECF chunks and ROS bags for the tests. They share no code with the readers."""

import struct
from functools import cache
from itertools import groupby

import h5py
import numpy as np

from benchmarks import event_files

ROS_ENCODINGS = ("dvs_msgs", "evt3", "mono", "libcaer", "libcaer_cmp")
METAVISION_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("p", "<i2"), ("t", "<i8")], align=True)
_SENSOR = "std_msgs/Header header\nuint32 height\nuint32 width\n"
_PACKET = "uint64 seq\nuint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events"
USUAL_EVENT = "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity"


def _runs(values):
    return [(value, len(list(same))) for value, same in groupby(values)]


def _run(value, count, count_bits, size):
    largest = 2**count_bits - 1
    word = (value << count_bits | min(count, largest)).to_bytes(size, "little")
    return word + (struct.pack("<H", count) if count >= largest else b"")


def _packed(values, bits):
    third, data, values = bits // 3, b"", [*values, 0, 0, 0]
    for a, b, c, d in zip(*(values[i::4] for i in range(4)), strict=False):
        words = (
            a << third | b % 2**third,
            b >> third << 2 * third | c % 4**third,
            c >> 2 * third << bits | d,
        )
        data += b"".join(word.to_bytes(bits // 6, "little") for word in words)
    return data


def ecf_chunk(events, flags):
    t, x, y, p = (column.tolist() for column in (events.t, events.x, events.y, events.p))
    data, previous = struct.pack("<IQ", len(t) << 2 | flags, t[0]), t[0]
    for time, count in _runs(t):
        step, previous = time - previous, time
        if step >= 15:
            data, step = data + bytes(0xF0 | int(digit, 16) for digit in f"{step:x}"[::-1]), 0
        data += _run(step, count, 4, 1)
    if flags == 2:
        return data + _packed([b << 12 | a << 1 | c for a, b, c in zip(x, y, p, strict=True)], 24)
    data += b"".join(_run(*run, 5, 2) for run in _runs(y))
    if flags == 1:
        return data + _packed([a << 1 | c for a, c in zip(x, p, strict=True)], 12)
    while x:
        word = (first := x.pop(0)) << 5
        for offset in range(1, 6):
            if x[:1] == [first + offset]:
                word |= 32 >> x.pop(0) - first
        data += struct.pack("<H", word)
    return data + b"".join(_run(*run, 7, 1) for run in _runs(p))


def save_ecf(path, chunks, events, chunk_events):
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = "346x260"
        file["EXT_TRIGGER/events"] = np.zeros(3, [("p", "<i2"), ("t", "<i8"), ("id", "<i2")])
        dataset = file.create_dataset(
            "CD/events",
            (events,),
            METAVISION_EVENT,
            maxshape=(None,),
            chunks=(chunk_events,),
            compression=0x8ECF,
            allow_unknown_filter=True,
        )
        for number, chunk in enumerate(chunks):
            dataset.id.write_direct_chunk((number * chunk_events,), chunk or b"\0")
    return path


@cache
def ros_type(encoding, is_ros1, event=USUAL_EVENT):
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if encoding == "dvs_msgs":
        name, fields = "dvs_msgs/msg/EventArray", "dvs_msgs/Event[] events"
        store.register(get_types_from_msg(event, "dvs_msgs/msg/Event"))
    else:
        name, fields = "event_camera_msgs/msg/EventPacket", _PACKET
    store.register(get_types_from_msg(_SENSOR + fields, name))
    return store, name


def _payload(rows, encoding):
    """The time base in nanoseconds, and the bytes."""
    base, data = rows[0][0], b""
    for t, x, y, p in rows:
        if encoding == "mono":
            data += struct.pack("<Q", p << 63 | y << 48 | x << 32 | (t - base) * 1000)
        elif encoding == "libcaer":
            data += struct.pack("<Ii", x << 17 | y << 2 | p << 1 | 1, t - base)
        else:
            data += struct.pack("<3H", t - base >> 12, 0x1000 | t - base & 0xFFF, 0x2000 | x)
            vector = 0x4000 | p << 11 | y // 16 * 16, *[0x5000] * (y % 16 // 8), 0x5000 | 1 << y % 8
            data += np.array(vector if x % 2 else [0x3000 | p << 11 | y], "<u2").tobytes()
    return base * 1000, data


def ros_messages(events, encoding, is_ros1, per_message, event=USUAL_EVENT):
    """A topic for `save_bag`: the type store, the type's name and the serialised messages."""
    store, name = ros_type(encoding, is_ros1, event)
    time, make = store.types["builtin_interfaces/msg/Time"], store.types[name]
    header = store.types["std_msgs/msg/Header"](*[0] * is_ros1, time(0, 0), "camera")
    rows = np.stack([events.t, events.x, events.y, events.p], axis=1).tolist()
    parts = [rows[first : first + per_message] for first in range(0, len(rows), per_message)]
    words = np.frombuffer(event_files.evt3(events).partition(b"% end\n")[2], "<u2")
    messages = []
    for part, own_words in zip(parts, np.array_split(words, len(parts)), strict=True):
        if encoding == "dvs_msgs":
            one = store.types["dvs_msgs/msg/Event"]
            stamped = ((time(t // 10**6, t % 10**6 * 1000), x, y, p) for t, x, y, p in part)
            fields = [[one(x=x, y=y, ts=ts, polarity=bool(p)) for ts, x, y, p in stamped]]
        else:
            base, data = (
                (0, own_words.tobytes()) if encoding == "evt3" else _payload(part, encoding)
            )
            fields = [0, base, encoding, False, np.frombuffer(data, np.uint8)]
        message = make(header, events.height, events.width, *fields)
        messages.append((store.serialize_ros1 if is_ros1 else store.serialize_cdr)(message, name))
    return store, name, list(map(bytes, messages))


def save_bag(path, topics, storage="SQLITE3"):
    """Two messages share each log time, so that resuming cannot rely on it alone."""
    from rosbags import rosbag1, rosbag2

    if path.suffix == ".bag":
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    with writer:
        for topic, (store, name, messages) in topics.items():
            connection = writer.add_connection(topic, name, typestore=store)
            for number, message in enumerate(messages):
                writer.write(connection, 1 + number // 2, message)
    return path
