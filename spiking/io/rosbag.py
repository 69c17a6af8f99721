"""ROS 1 and ROS 2 bags, through the `rosbags` package."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from spiking.errors import SpikingError, import_optional
from spiking.io.decoder import (
    Block,
    Columns,
    DamagedFile,
    Decoder,
    NotEvents,
    Position,
    ReadOptions,
    checked_sensor,
    choose_stream,
    join_columns,
)
from spiking.io.prophesee import Evt3
from spiking.io.records import MAX_UNDEFINED_FRACTION, UNDEFINED_WORDS

_MAX_BLOCK_EVENTS = 2**18


class RosBag(Decoder):
    """One topic of events in a `.bag`, `.db3` or `.mcap` file, or in a ROS 2 bag's folder."""

    name = "a ROS bag"

    def __init__(self, path: str, head: bytes, options: ReadOptions) -> None:
        super().__init__(path, head, options)
        self.is_ros1, sizes = head.startswith(b"#ROSBAG"), {}
        with self._opened() as bag:
            from spiking.io.ros_messages import is_event_type

            for connection in bag.connections:
                if is_event_type(connection.msgtype) and self._parser(connection).has_events:
                    with closing(bag.messages([connection])) as messages:
                        if first := next(messages, None):
                            message = self._parser(connection).message(first[2])
                            if getattr(message, "encoding", "") != "trigger":
                                sizes[connection.topic] = message.width, message.height
            topics = ", ".join(bag.topics)[:200]
        if not sizes:
            raise NotEvents(f"None of its topics ({topics}) holds event-camera messages.")
        self.topic = choose_stream(sizes, options.stream)
        if all(sizes[self.topic]):
            self.sensor = checked_sensor(*sizes[self.topic])

    def blocks(self, position: Position | None, events: int) -> Iterator[Block]:
        # A position is a log time, the messages already read at that time, and EVT 3.0's state.
        start_ns, to_skip, *carried = position or (0, 0, *Evt3.first_state)
        state, log_ns, repeats = np.array(carried, np.int64), -1, 0
        parts: list[Columns] = []
        pending = undefined = 0
        try:
            with self._opened() as bag:
                connections = [one for one in bag.connections if one.topic == self.topic]
                parser = self._parser(connections[0])
                for _, time_ns, data in bag.messages(connections, start_ns or None):
                    log_ns, repeats = time_ns, repeats + 1 if time_ns == log_ns else 1
                    if time_ns == start_ns and repeats <= to_skip:
                        continue
                    columns, count = parser.events(data, state)
                    if count > MAX_UNDEFINED_FRACTION * max(len(data) // 2, 256):
                        raise DamagedFile(f"The message logged at {time_ns} ns is corrupt.")
                    parts.append(columns)
                    pending, undefined = pending + len(columns[0]), undefined + count
                    if pending >= min(events, _MAX_BLOCK_EVENTS):
                        resume = log_ns, repeats, *state.tolist()
                        yield Block(*join_columns(parts), resume, {UNDEFINED_WORDS: undefined})
                        parts, pending, undefined = [], 0, 0
        except DamagedFile:
            yield Block(*join_columns(parts), (), {UNDEFINED_WORDS: undefined})
            raise
        yield Block(*join_columns(parts), None, {UNDEFINED_WORDS: undefined})

    def _parser(self, connection: Any) -> Any:
        from spiking.io.ros_messages import message_parser

        definition = connection.msgdef.data if connection.msgdef.format.name == "MSG" else ""
        return message_parser(connection.msgtype, definition, self.is_ros1)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import_optional("rosbags", "ros")
        module = import_optional("rosbags.rosbag1" if self.is_ros1 else "rosbags.rosbag2", "ros")
        is_open = False
        try:
            with module.Reader(Path(self.path)) as bag:
                is_open = True
                yield bag
        except SpikingError:
            raise
        except Exception as error:  # rosbags passes on the errors of SQLite, LZ4, struct and more.
            if is_open and hasattr(self, "topic"):
                raise DamagedFile(f"It is cut off or damaged ({error}).") from error
            repair = "`rosbag reindex`" if self.is_ros1 else "`ros2 bag reindex` or `mcap recover`"
            raise SpikingError(
                f"It cannot be opened as a ROS bag ({error}). If it is cut off, run {repair}."
            ) from error
