"""Writing ROS 2 bags: of any messages, and of a KITTI drive."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import apsw
from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer

from udet_ros.io.kitti_raw import GREY_CAMERAS
from udet_ros.messages.common import camera_info_message, header_message, transforms_message
from udet_ros.messages.images import image_message
from udet_ros.messages.ranges import cloud_message
from udet_ros.messages.stored import BagMessageFactory, typestore
from udet_ros.structures.camera import Frame, Scan
from udet_ros.structures.poses import pose_link
from udet_ros.structures.transforms import Transform, TransformTree
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import atomic_write, refuse_existing

type Storage = Literal["mcap", "sqlite3"]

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
        """Add a message of rosbags' classes. A `latched` topic replays as transient local."""
        data = typestore().serialize_cdr(message, message.__msgtype__)
        self.write_serialised(topic, message.__msgtype__, time, data, latched=latched)

    def write_serialised(
        self, topic: str, kind: str, time: int, data: bytes | memoryview, *, latched: bool = False
    ) -> None:
        """Add a message of the type `package/msg/Name` as it is on the wire."""
        if topic not in self._connections:
            profiles = [_LATCHED] if latched else []
            self._connections[topic] = self._writer.add_connection(
                topic, kind, typestore=typestore(), offered_qos_profiles=profiles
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
    except (apsw.Error, sqlite3.Error) as error:
        raise UdetError(f"cannot write {path}: {error}") from error


def write_drive(bag: BagWriter, frames: Iterable[Frame], transforms: Sequence[Transform]) -> int:
    """Write a KITTI drive under kitti2bag's topic names. Return the number of images."""
    factory, count, static = BagMessageFactory(), 0, TransformTree(transforms)
    last_name = None
    for count, frame in enumerate(frames, start=1):
        if count == 1 and transforms:
            tree = transforms_message(factory, frame.stamp, transforms)
            bag.write("/tf_static", frame.stamp, tree, latched=True)
        if frame.name != last_name:  # Each camera's frame of that name has the same pose and scan.
            last_name = frame.name
            if frame.pose:
                link = pose_link(frame.pose, frame.frame_id, static)
                bag.write("/tf", frame.stamp, transforms_message(factory, frame.stamp, [link]))
            if isinstance(frame.ranges, Scan):
                cloud = cloud_message(factory, frame.stamp, frame.ranges)
                bag.write("/kitti/velo/pointcloud", frame.stamp, cloud)
        header = header_message(factory, frame.stamp, frame.frame_id)
        if frame.camera:
            info = camera_info_message(factory, header, frame.camera)
            bag.write(f"/kitti/{frame.frame_id}/camera_info", frame.stamp, info)
        pixels = frame.image[..., 0] if frame.frame_id in GREY_CAMERAS else frame.image
        image = image_message(factory, header, pixels)
        bag.write(f"/kitti/{frame.frame_id}/image_raw", frame.stamp, image)
    return count
