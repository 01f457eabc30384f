"""The standard messages of a ROS 1 or ROS 2 bag, which may be split or damaged."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from udet_ros.io.images import natural_order
from udet_ros.io.salvage import Record, salvage
from udet_ros.io.source import BAG_SUFFIXES, ROS1_SUFFIXES, ReadErrors
from udet_ros.messages.stored import typestore
from udet_ros.utils.errors import UdetError


class Bag:
    """A bag folder or file, or a folder of the files of one split recording."""

    def __init__(self, path: Path, losses: ReadErrors) -> None:
        self._losses = losses
        self.counts: Counter[tuple[str, str]] = Counter()
        """The number of messages, by topic and type."""
        self._parts: dict[Path, bool] = {}  # Whether each one's index can be read.
        files = sorted(path.iterdir(), key=natural_order) if path.is_dir() else [path]
        files = [file for file in files if file.suffix in BAG_SUFFIXES]
        if folders := [file.name for file in files if file.is_dir()]:
            raise UdetError(f"{path} holds whole bags; name one: {', '.join(folders)}")
        fault = self._index(path) if (path / "metadata.yaml").exists() else "no metadata"
        if fault:
            for file in files:
                self._add_file(file)
        if not +self.counts:
            raise UdetError(f"no message can be read from {path}" + f": {fault}" * (not files))
        if fault and (path / "metadata.yaml").exists() and all(self._parts.values()):
            losses.add(f"{path} does not match its metadata.yaml ({fault}); reading its files")

        self._ros1 = bool(files) and files[0].suffix in ROS1_SUFFIXES
        self._types = get_typestore(Stores.ROS1_NOETIC) if self._ros1 else typestore()
        if self._ros1:
            fields = "geometry_msgs/TransformStamped[] transforms"
            self._types.register(get_types_from_msg(fields, "tf2_msgs/msg/TFMessage"))

    def messages(self, topics: Collection[str]) -> Iterator[tuple[Record, Any]]:
        """Yield the messages of these topics in the order of recording."""
        decode = self._types.deserialize_ros1 if self._ros1 else self._types.deserialize_cdr
        for part, indexed in self._parts.items():
            for record in self._read(part, topics) if indexed else _readable(part):
                if record.topic in topics:
                    try:
                        message = decode(record.data, record.type)
                    except Exception as error:
                        self._losses.add(f"{part}: a message on {record.topic} is damaged: {error}")
                    else:
                        yield record, message

    def _index(self, part: Path) -> str:
        """Count a part's messages from its index, or return why not. Damage raises any error."""
        try:
            with _reader(part) as reader:
                found = [((link.topic, link.msgtype), link.msgcount) for link in reader.connections]
        except Exception as error:
            return str(error) or type(error).__name__
        for key, count in found:
            self.counts[key] += count
        self._parts[part] = True
        return ""

    def _add_file(self, file: Path) -> None:
        if fault := self._index(file):
            found = Counter((record.topic, record.type) for record in _readable(file))
            self.counts += found
            self._parts[file] = False
            self._losses.add(
                f"{file} is cut off or damaged ({fault}); {found.total()} messages can be read"
            )

    def _read(self, part: Path, topics: Collection[str]) -> Iterator[Record]:
        try:
            with _reader(part) as reader:
                if wanted := [link for link in reader.connections if link.topic in topics]:
                    for link, time, data in reader.messages(wanted):
                        yield Record(link.topic, link.msgtype, time, data)
        except Exception as error:
            self._losses.add(f"{part} is damaged, and the rest of it is lost: {error}")


def _reader(part: Path) -> rosbag1.Reader | rosbag2.Reader:
    ros1 = part.is_file() and part.suffix in ROS1_SUFFIXES
    return rosbag1.Reader(part) if ros1 else rosbag2.Reader(part)


def _readable(file: Path) -> Iterator[Record]:
    with suppress(Exception):  # The loss was reported when the file was opened.
        yield from salvage(file)
