"""One camera of a bag as frames: which topics hold its images, its calibration and its mounting."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors, Source
from udet_ros.io.kitti_raw import BASE_ON_GROUND, CAMERA_NAMES
from udet_ros.messages.common import info_topic, read_camera_info, read_stamp, read_transforms
from udet_ros.messages.images import IMAGE_TYPES, decode_message, is_depth
from udet_ros.structures.camera import CameraInfo, Frame
from udet_ros.structures.transforms import FOOTPRINT_FRAME, Transform, TransformTree
from udet_ros.utils.errors import UdetError

_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
_TF_TYPE = "tf2_msgs/msg/TFMessage"


def open_bag(path: Path, topic: str | None) -> Source:
    """Open an image topic. Without `topic`, the bag must have exactly one camera."""
    errors = ReadErrors()
    bag = Bag(path, errors)
    image_counts = {name: n for (name, kind), n in bag.counts.items() if n and kind in IMAGE_TYPES}
    image_topic = _choose_image_topic(bag, path, sorted(image_counts), topic)
    frame_id = _first_frame_id(bag, image_topic)
    info_topics, tree = _info_topics(bag, image_topic, frame_id), _fixed_transforms(bag, frame_id)

    def frames() -> Iterator[Frame]:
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
            yield Frame(
                image,
                stamp=read_stamp(header) or record.time,
                frame_id=header.frame_id,
                name=f"{number:06d}",
                camera=camera.on_topic(image_topic) if camera else None,
                extrinsics=tree.extrinsics(header.frame_id),
                arrival=record.time,
            )

    return Source(frames, image_counts[image_topic], errors, list(tree))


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
    topics = [name for name, kind in bag.counts if kind == _TF_TYPE]
    static = [name for name in topics if name.endswith("tf_static")]
    tree = TransformTree(_steady_links(bag, static, allow_updates=True))
    if tree.extrinsics(frame_id) is None:
        moving = [name for name in topics if name not in static]
        tree = TransformTree([*_steady_links(bag, moving, allow_updates=False), *tree])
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
