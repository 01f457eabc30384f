"""One camera of a bag as frames: its images, calibration, mounting, poses and ranges."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors, Source
from udet_ros.io.kitti_raw import BASE_ON_GROUND, CAMERA_NAMES
from udet_ros.messages.common import (
    info_topic,
    read_camera_info,
    read_samples,
    read_stamp,
    read_transforms,
)
from udet_ros.messages.images import IMAGE_TYPES, decode_message, is_depth
from udet_ros.messages.ranges import CLOUD_TYPE, locate_frame
from udet_ros.structures.camera import CameraInfo, Frame
from udet_ros.structures.poses import Pose, PoseBuffer, is_fixed_frame
from udet_ros.structures.transforms import FOOTPRINT_FRAME, Transform, TransformTree
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_LOOK_AHEAD_NS = 200_000_000
_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_TF_TYPE = "tf2_msgs/msg/TFMessage"


def open_bag(path: Path, topic: str | None, fixed_frame: str) -> Source:
    """Open an image topic. Without `topic`, the bag must have exactly one camera."""
    errors = ReadErrors()
    bag = Bag(path, errors)
    image_counts = {name: n for (name, kind), n in bag.counts.items() if n and kind in IMAGE_TYPES}
    image_topic = _choose_image_topic(bag, path, sorted(image_counts), topic)
    frame_id = _first_frame_id(bag, image_topic)
    info_topics, tree = _info_topics(bag, image_topic, frame_id), _fixed_transforms(bag, frame_id)

    range_topics = _range_topics(bag, tree, frame_id)

    def frames() -> Iterator[Frame]:
        poses, ranges = _Poses(bag, tree, fixed_frame), _Nearest(bag, range_topics)
        # A CameraInfo is often recorded just after its image, so the first is read in advance.
        latest = next((read_camera_info(message) for _, message in bag.messages(info_topics)), None)
        by_frame: dict[str, CameraInfo] = {}
        number = -1
        for record, message in bag.messages([image_topic, *info_topics]):
            header = message.header
            if record.topic != image_topic:
                latest = by_frame[header.frame_id] = read_camera_info(message)
                continue
            number += 1
            try:
                image = decode_message(message)
            except UdetError as error:
                errors.add(f"{path}: message {number} on {image_topic}: {error}")
                continue
            camera = by_frame.get(header.frame_id, latest)
            frame = Frame(
                image,
                stamp=read_stamp(header) or record.time,
                frame_id=header.frame_id,
                name=f"{number:06d}",
                camera=camera.on_topic(image_topic) if camera else None,
                extrinsics=tree.extrinsics(header.frame_id),
                arrival=record.time,
            )
            find_pose = partial(poses.at, header.frame_id, frame.stamp, record.time)
            yield locate_frame(frame, find_pose, ranges.to(frame.stamp), tree)

    return Source(frames, image_counts[image_topic], errors, list(tree))


class _Poses:
    """Reads /tf a little ahead of the images, so that each one's pose can be interpolated."""

    def __init__(self, bag: Bag, static: TransformTree, fixed_frame: str) -> None:
        self._static, self._fixed_frame, self._buffer = static, fixed_frame, PoseBuffer()
        self._messages, self._read_until = bag.messages(_tf_topics(bag, static=False)), -1

    def at(self, frame_id: str, stamp: int, recorded: int) -> Pose | None:
        while self._read_until < recorded + _LOOK_AHEAD_NS and (item := next(self._messages, None)):
            record, message = item
            self._read_until = record.time
            for child, sample in read_samples(message):
                self._buffer.add(child, sample)
        return self._buffer.pose(frame_id, stamp, self._static, self._fixed_frame)


class _Nearest:
    """Reads a topic in step with the images."""

    def __init__(self, bag: Bag, topics: list[str]) -> None:
        self._messages = (message for _, message in bag.messages(topics))
        self._current, self._next = next(self._messages, None), next(self._messages, None)

    def to(self, stamp: int) -> Any | None:
        """Return the message whose stamp is nearest, or None if the topic has none."""

        def lag(message: Any) -> int:
            return abs(read_stamp(message.header) - stamp)

        while self._next and lag(self._next) <= lag(self._current):
            self._current, self._next = self._next, next(self._messages, None)
        return self._current


def _range_topics(bag: Bag, tree: TransformTree, frame_id: str) -> list[str]:
    """Return the first lidar that is linked to the camera, or else a depth image in its frame."""
    clouds = sorted(name for name, kind in bag.counts if kind == CLOUD_TYPE)
    linked = [
        name for name in clouds if tree.matrix(frame_id, _first_frame_id(bag, name)) is not None
    ]
    depths = [
        name
        for name, kind in sorted(bag.counts)
        if kind in IMAGE_TYPES
        for _, message in islice(bag.messages([name]), 1)
        if frame_id
        and message.header.frame_id == frame_id
        and (is_depth(message) or "depth" in name)
    ]
    chosen = [*linked, *depths, *clouds][:1]
    if chosen:
        _log.info("taking ranges from %s", *chosen)
    return chosen


def _tf_topics(bag: Bag, *, static: bool) -> list[str]:
    topics = [name for name, kind in bag.counts if kind == _TF_TYPE]
    return [name for name in topics if name.endswith("tf_static") == static]


def _first_frame_id(bag: Bag, topic: str) -> str:
    return next((str(message.header.frame_id) for _, message in bag.messages([topic])), "")


def _info_topics(bag: Bag, image_topic: str, frame_id: str) -> list[str]:
    """Return the camera's CameraInfo topic, as a list that is empty if there is no clear one."""
    topics = [name for (name, kind), count in bag.counts.items() if count and kind == _INFO_TYPE]
    usual = (
        info_topic(image_topic),
        image_topic.removesuffix("/compressed") + "/camera_info",
        image_topic.removesuffix("image/data") + "info/camera_info",  # The RealSense SDK's.
    )
    if found := [name for name in usual if name in topics]:
        return found[:1]
    # Otherwise go by the frame, unless it is shared, as it is by the two cameras of a stereo pair.
    images = {
        name.removesuffix("/compressed"): name for name, kind in bag.counts if kind in IMAGE_TYPES
    }
    cameras = [name for name in images.values() if _first_frame_id(bag, name) == frame_id]
    found = [name for name in topics if _first_frame_id(bag, name) == frame_id]
    return found if frame_id and len(found) == len(cameras) == 1 else []


def _fixed_transforms(bag: Bag, frame_id: str) -> TransformTree:
    """Return the static links and, if they do not give the mounting, those that never move."""
    tree = TransformTree(_steady_links(bag, _tf_topics(bag, static=True), allow_updates=True))
    if tree.extrinsics(frame_id) is None:
        steady = _steady_links(bag, _tf_topics(bag, static=False), allow_updates=False)
        tree = TransformTree([*(link for link in steady if not is_fixed_frame(link.parent)), *tree])
    from_kitti2bag = any(link.child in CAMERA_NAMES for link in tree)
    if from_kitti2bag and tree.lookup(FOOTPRINT_FRAME, "base_link") is None:
        return TransformTree([*tree, BASE_ON_GROUND])
    return tree


def _steady_links(bag: Bag, topics: list[str], *, allow_updates: bool) -> list[Transform]:
    """Return each frame's last link, except where two topics, or two times, disagree on it."""
    links: dict[str, tuple[str, Transform]] = {}
    disputed = set()
    for record, message in bag.messages(topics):
        for link in read_transforms(message):
            topic, last = links.get(link.child, (record.topic, link))
            same = last.parent == link.parent
            same &= np.allclose(last.pose.as_matrix(), link.pose.as_matrix(), rtol=0, atol=1e-6)
            if not (same or (allow_updates and topic == record.topic)):
                disputed.add(link.child)
            links[link.child] = record.topic, link
    return [link for _, link in links.values() if link.child not in disputed]


def _choose_image_topic(bag: Bag, path: Path, topics: list[str], wanted: str | None) -> str:
    if not topics:
        others = ", ".join(f"{name} ({kind})" for name, kind in sorted(bag.counts))
        raise UdetError(f"{path} has no sensor_msgs Image or CompressedImage; it has {others}")
    if wanted:
        for topic in topics:
            if topic.lstrip("/") == wanted.lstrip("/"):
                return topic
        raise UdetError(f"{path} has no images on {wanted}; it has them on {', '.join(topics)}")
    cameras = [topic for topic in topics if _is_camera(bag, topic, topics)] or topics
    if len(cameras) > 1:
        raise UdetError(f"{path} has several cameras; choose with --topic: {', '.join(cameras)}")
    return cameras[0]


def _is_camera(bag: Bag, topic: str, topics: list[str]) -> bool:
    """Tell a camera's own topic from a depth stream and from the compressed copy of another."""
    is_copy = topic.endswith("/compressed") and topic.removesuffix("/compressed") in topics
    if is_copy or "depth" in topic.lower():
        return False
    first = next((message for _, message in bag.messages([topic])), None)
    return first is not None and not is_depth(first)
