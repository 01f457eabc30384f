"""Reading a ROS 1 or ROS 2 bag, which may be split or damaged: its messages and its frames."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from udet_ros.io.bag_salvage import Record, salvage
from udet_ros.io.frame_source import BAG_SUFFIXES, ROS1_SUFFIXES, ReadErrors, Source
from udet_ros.io.images import natural_order
from udet_ros.io.kitti_raw import BASE_ON_GROUND, CAMERA_NAMES
from udet_ros.messages.common import info_topic, read_camera_info, read_stamp, read_transforms
from udet_ros.messages.images import IMAGE_TYPES, decode_message, is_depth
from udet_ros.messages.stored import typestore
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import FOOTPRINT_FRAME, TransformTree
from udet_ros.utils.errors import UdetError


class Bag:
    """A bag folder or file, or a folder of the files of one split recording."""

    def __init__(self, path: Path, errors: ReadErrors) -> None:
        self._errors = errors
        self.counts: Counter[tuple[str, str]] = Counter()
        """The number of messages, by topic and type."""
        self._parts: dict[Path, bool] = {}  # Whether each one's index can be read.
        files = sorted(path.iterdir(), key=natural_order) if path.is_dir() else [path]
        files = [file for file in files if file.suffix in BAG_SUFFIXES]
        if folders := [file.name for file in files if file.is_dir()]:
            raise UdetError(f"{path} holds whole bags; name one: {', '.join(folders)}")
        has_metadata = (path / "metadata.yaml").exists()
        fault = self._index(path) if has_metadata else "no metadata"
        if fault:
            for file in files:
                self._add_file(file)
        if not self.counts.total():
            cause = "" if files else f": {fault}"
            raise UdetError(f"no message can be read from {path}{cause}")
        if fault and has_metadata and all(self._parts.values()):
            errors.add(f"{path} does not match its metadata.yaml ({fault}); reading its files")

        self._ros1 = bool(files) and files[0].suffix in ROS1_SUFFIXES
        self._types = get_typestore(Stores.ROS1_NOETIC) if self._ros1 else typestore()
        if self._ros1:
            fields = "geometry_msgs/TransformStamped[] transforms"
            self._types.register(get_types_from_msg(fields, "tf2_msgs/msg/TFMessage"))

    def messages(self, topics: Collection[str]) -> Iterator[tuple[Record, Any]]:
        """Yield the messages of these topics in the order of recording."""
        decode = self._types.deserialize_ros1 if self._ros1 else self._types.deserialize_cdr
        for part, indexed in self._parts.items():
            for record in self._read(part, topics) if indexed else _salvaged(part):
                if record.topic in topics:
                    try:
                        message = decode(record.data, record.type)
                    except Exception as error:
                        self._errors.add(f"{part}: a message on {record.topic} is damaged: {error}")
                    else:
                        yield record, message

    def _index(self, part: Path) -> str:
        """Count a part's messages from its index. Return why that failed, or an empty string."""
        try:
            with _reader(part) as reader:
                found = [((link.topic, link.msgtype), link.msgcount) for link in reader.connections]
        except Exception as error:  # rosbags raises errors of any type on a damaged file.
            return str(error) or type(error).__name__
        for key, count in found:
            self.counts[key] += count
        self._parts[part] = True
        return ""

    def _add_file(self, file: Path) -> None:
        if fault := self._index(file):
            found = Counter((record.topic, record.type) for record in _salvaged(file))
            self.counts += found
            self._parts[file] = False
            self._errors.add(
                f"{file} is cut off or damaged ({fault}); {found.total()} messages can be read"
            )

    def _read(self, part: Path, topics: Collection[str]) -> Iterator[Record]:
        try:
            with _reader(part) as reader:
                if wanted := [link for link in reader.connections if link.topic in topics]:
                    for link, time, data in reader.messages(wanted):
                        yield Record(link.topic, link.msgtype, time, data)
        except Exception as error:
            self._errors.add(f"{part} is damaged, and the rest of it is lost: {error}")


def _reader(part: Path) -> rosbag1.Reader | rosbag2.Reader:
    ros1 = part.is_file() and part.suffix in ROS1_SUFFIXES
    return rosbag1.Reader(part) if ros1 else rosbag2.Reader(part)


def _salvaged(file: Path) -> Iterator[Record]:
    with suppress(Exception):  # The loss was reported when the file was opened.
        yield from salvage(file)


def open_bag(path: Path, topic: str | None) -> Source:
    """Open an image topic. Without `topic`, the bag must have exactly one camera."""
    errors = ReadErrors()
    bag = Bag(path, errors)
    image_counts = {name: n for (name, kind), n in bag.counts.items() if n and kind in IMAGE_TYPES}
    image_topic = _choose_image_topic(bag, path, sorted(image_counts), topic)
    info_topics, tree = _info_topics(bag, image_topic), _static_transforms(bag)

    def frames() -> Iterator[Frame]:
        # A CameraInfo is often recorded just after its image, so the first is read in advance.
        camera = next((read_camera_info(message) for _, message in bag.messages(info_topics)), None)
        number = -1
        for record, message in bag.messages([image_topic, *info_topics]):
            if record.topic != image_topic:
                camera = read_camera_info(message)
                continue
            number += 1
            try:
                image = decode_message(message)
            except UdetError as error:
                errors.add(f"{path}: message {number} on {image_topic}: {error}")
                continue
            yield Frame(
                image,
                stamp=read_stamp(message.header) or record.time,
                frame_id=message.header.frame_id,
                name=f"{number:06d}",
                camera=camera.on_topic(image_topic) if camera else None,
                extrinsics=tree.extrinsics(message.header.frame_id),
            )

    return Source(frames, image_counts[image_topic], errors, list(tree))


def _info_topics(bag: Bag, image_topic: str) -> list[str]:
    """Return the CameraInfo topic of an image topic, as a list that is empty if there is none."""
    # The RealSense SDK keeps `Color_0/info/camera_info` beside `Color_0/image/data`.
    realsense = image_topic.removesuffix("image/data") + "info/camera_info"
    for name in (info_topic(image_topic), realsense):
        if bag.counts[name, "sensor_msgs/msg/CameraInfo"]:
            return [name]
    return []


def _static_transforms(bag: Bag) -> TransformTree:
    messages = bag.messages(["/tf_static"])
    tree = TransformTree(link for _, message in messages for link in read_transforms(message))
    from_kitti2bag = any(link.child in CAMERA_NAMES for link in tree)
    if from_kitti2bag and FOOTPRINT_FRAME not in tree.ancestors("base_link"):
        return TransformTree([*tree, BASE_ON_GROUND])
    return tree


def _choose_image_topic(bag: Bag, path: Path, topics: list[str], wanted: str | None) -> str:
    if not topics:
        others = ", ".join(sorted(name for name, _ in bag.counts))
        raise UdetError(f"{path} has no images; its topics are {others}")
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
