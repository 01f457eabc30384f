"""A KITTI raw drive as a ROS 2 bag, with kitti2bag's topic names."""

import heapq
from collections.abc import Iterable, Iterator

from udet_ros.io.bag_writer import BagWriter
from udet_ros.io.kitti_raw import CAMERA_NAMES, Drive
from udet_ros.io.source import Source
from udet_ros.messages.common import (
    camera_message,
    header_message,
    image_message,
    transforms_message,
)
from udet_ros.messages.stored import StoredTypes
from udet_ros.structures.camera import Frame

_GREY_CAMERAS = CAMERA_NAMES[:2]


def interleaved(sources: Iterable[Source]) -> Iterator[Frame]:
    """Merge several cameras' frames by stamp."""
    return heapq.merge(*(source.frames() for source in sources), key=lambda frame: frame.stamp)


def write_drive(bag: BagWriter, drive: Drive, frames: Iterable[Frame]) -> int:
    """Write a drive's frames, their CameraInfo and `/tf_static`. Return the number of images."""
    types, count = StoredTypes(), 0
    for count, frame in enumerate(frames, start=1):
        if count == 1 and drive.transforms:
            tree = transforms_message(types, frame.stamp, drive.transforms)
            bag.write("/tf_static", frame.stamp, tree, latched=True)
        header = header_message(types, frame.stamp, frame.frame_id)
        if frame.camera:
            info = camera_message(types, header, frame.camera)
            bag.write(f"/kitti/{frame.frame_id}/camera_info", frame.stamp, info)
        pixels = frame.image[..., 0] if frame.frame_id in _GREY_CAMERAS else frame.image
        image = image_message(types, header, pixels)
        bag.write(f"/kitti/{frame.frame_id}/image_raw", frame.stamp, image)
    return count
