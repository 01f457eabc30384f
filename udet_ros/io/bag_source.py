"""A bag's camera as a source of frames."""

from collections.abc import Iterator
from pathlib import Path

from udet_ros.io.bag_reader import Bag
from udet_ros.io.kitti_raw import CAMERA_NAMES, ON_THE_GROUND
from udet_ros.io.source import ReadErrors, Source
from udet_ros.messages.common import info_topic, read_camera, read_stamp, read_transforms
from udet_ros.messages.images import IMAGE_TYPES, decode_message, is_depth
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import FOOTPRINT_FRAME, Extrinsics, Transform, chain
from udet_ros.utils.errors import UdetError


def open_bag(path: Path, topic: str | None) -> Source:
    """Open an image topic. Without `topic`, the bag must have exactly one camera."""
    losses = ReadErrors()
    bag = Bag(path, losses)
    counts = {name: n for (name, kind), n in bag.counts.items() if n and kind in IMAGE_TYPES}
    chosen = _choose(bag, path, sorted(counts), topic)
    infos = [name for name, kind in +bag.counts if kind == "sensor_msgs/msg/CameraInfo"]
    # The RealSense SDK keeps `Color_0/info/camera_info` beside `Color_0/image/data`.
    usual = info_topic(chosen), chosen.removesuffix("image/data") + "info/camera_info"
    info = [name for name in usual if name in infos][:1]
    links: dict[str, Transform] = {}
    for _, message in bag.messages(["/tf_static"]):
        links |= read_transforms(message)
    if links.keys() & CAMERA_NAMES and FOOTPRINT_FRAME not in chain(links.values(), "base_link"):
        links["base_link"] = ON_THE_GROUND

    def frames() -> Iterator[Frame]:
        # A CameraInfo is often recorded just after its image.
        camera = next((read_camera(message) for _, message in bag.messages(info)), None)
        mounts: dict[str, Extrinsics | None] = {}
        number = -1
        for record, message in bag.messages([chosen, *info]):
            if record.topic != chosen:
                camera = read_camera(message)
                continue
            number += 1
            frame_id = message.header.frame_id
            if frame_id not in mounts:
                mounts[frame_id] = Extrinsics.find(links.values(), frame_id)
            stamp = read_stamp(message.header) or record.time
            try:
                image = decode_message(message)
            except UdetError as error:
                losses.add(f"{path}: message {number} on {chosen}: {error}")
                continue
            known = camera.on_topic(chosen) if camera else None
            yield Frame(image, stamp, frame_id, f"{number:06d}", known, mounts[frame_id])

    return Source(frames, counts[chosen], losses, list(links.values()))


def _choose(bag: Bag, path: Path, topics: list[str], wanted: str | None) -> str:
    if not topics:
        others = ", ".join(sorted(name for name, _ in bag.counts))
        raise UdetError(f"{path} has no images; its topics are {others}")
    if wanted:
        for topic in topics:
            if topic.lstrip("/") == wanted.lstrip("/"):
                return topic
        raise UdetError(f"{path} has no images on {wanted}; it has them on {', '.join(topics)}")
    cameras = [
        topic
        for topic in topics
        if "depth" not in topic.lower()
        and topic.removesuffix("/compressed") not in set(topics) - {topic}
        and not next((is_depth(message) for _, message in bag.messages([topic])), True)
    ] or topics
    if len(cameras) > 1:
        raise UdetError(f"{path} has several cameras; choose with --topic: {', '.join(cameras)}")
    return cameras[0]
