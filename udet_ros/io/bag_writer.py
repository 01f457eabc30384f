"""Writing ROS 2 bags."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import apsw
from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from udet_ros.messages.stored import typestore
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import atomic_write, refuse_existing

Storage = Literal["mcap", "sqlite3"]

_FOREVER = interfaces.QosTime(9223372036, 854775807)
_LATCHED = interfaces.Qos(
    history=interfaces.QosHistory.KEEP_LAST,
    depth=1,
    reliability=interfaces.QosReliability.RELIABLE,
    durability=interfaces.QosDurability.TRANSIENT_LOCAL,
    deadline=_FOREVER,
    lifespan=_FOREVER,
    liveliness=interfaces.QosLiveliness.AUTOMATIC,
    liveliness_lease_duration=_FOREVER,
    avoid_ros_namespace_conventions=False,
)


class BagWriter:
    """An open bag. Times are in nanoseconds."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, interfaces.Connection] = {}

    def write(self, topic: str, time: int, message: Any, *, latched: bool = False) -> None:
        """Add a message that `StoredTypes` built. A `latched` topic replays as transient local."""
        data = typestore().serialize_cdr(message, message.__msgtype__)
        self.write_serialised(topic, message.__msgtype__, time, data, latched=latched)

    def write_serialised(
        self, topic: str, kind: str, time: int, data: bytes | memoryview, *, latched: bool = False
    ) -> None:
        """Add a message of the type `package/msg/Name` as it is on the wire."""
        if topic not in self._connections:
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=typestore(), offered_qos_profiles=[_LATCHED] * latched
            )
        self._writer.write(self._connections[topic], time, data)


@contextmanager
def create_bag(path: Path, storage: Storage = "mcap") -> Iterator[BagWriter]:
    """Write a bag folder, which appears only when it is whole."""
    refuse_existing(path)
    # sqlite3 is Humble's storage, and Humble cannot parse the QoS of version 9.
    version: Literal[8, 9] = 9 if storage == "mcap" else 8
    plugin = StoragePlugin[storage.upper()]
    try:
        with (
            atomic_write(path) as scratch,
            Writer(scratch, version=version, storage_plugin=plugin) as bag,
        ):
            yield BagWriter(bag)
    except apsw.Error as error:
        raise UdetError(f"cannot write {path}: {error}") from error
