"""Reading the messages of a ROS 1 or ROS 2 bag, which may be split, compressed or damaged."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import zstandard
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from udet_ros.io.bag_salvage import Record, salvage
from udet_ros.io.frame_source import ROS1_SUFFIXES, ReadErrors, is_bag_file
from udet_ros.io.images import natural_order
from udet_ros.messages.stored import typestore
from udet_ros.utils.errors import UdetError


class Bag:
    """A bag folder or file, or a folder of the files of one split recording."""

    def __init__(self, path: Path, errors: ReadErrors) -> None:
        self._errors = errors
        self.counts: Counter[tuple[str, str]] = Counter()
        """The number of messages, by topic and type."""
        self._parts: dict[Path, bool] = {}  # Whether each one's index can be read.
        files, metadata = _storage_files(path), path / "metadata.yaml"
        if not metadata.exists():
            fault = "no metadata"
        elif unlisted := [f.name for f in files if f.name.encode() not in metadata.read_bytes()]:
            fault = f"it does not list {unlisted[0]}"
        else:
            fault = self._index(path)
        if fault:
            for file in files:
                self._add_file(file)
        if not self.counts.total():
            cause = "" if files else f": {fault}"
            raise UdetError(f"no message can be read from {path}{cause}")
        if fault and metadata.exists() and all(self._parts.values()):
            errors.add(f"{path} does not match its metadata.yaml ({fault}); reading its files")

    def messages(self, topics: Collection[str]) -> Iterator[tuple[Record, Any]]:
        """Yield the messages of these topics in the order of recording."""
        for part, indexed in self._parts.items() if topics else ():
            for record in self._read(part, topics) if indexed else _salvaged(part):
                if record.topic in topics:
                    try:
                        message = _deserialise(record)
                    except Exception as error:
                        self._errors.add(f"{part}: a message on {record.topic} is damaged: {error}")
                    else:
                        yield record, message

    def _index(self, part: Path) -> str:
        """Count a part's messages from its index. Return why that failed, or an empty string."""
        try:
            with _reader(part) as reader:
                found = [
                    ((str(link.topic), str(link.msgtype)), int(link.msgcount))
                    for link in reader.connections
                ]
        except Exception as error:  # rosbags raises errors of any type on a damaged file.
            return str(error) or type(error).__name__
        for key, count in found:
            self.counts[key] += count
        self._parts[part] = True
        return ""

    def _add_file(self, file: Path) -> None:
        part = self._unpacked(file) if file.suffix == ".zstd" else file
        fault = self._index(part)
        if not fault:
            return
        found: Counter[tuple[str, str]] = Counter()
        with suppress(Exception):
            for record in salvage(part):
                found[record.topic, record.type] += 1
            if part.suffix == ".mcap":  # It was read to its footer, so rosbags only disliked it.
                fault = ""
        self.counts += found
        self._parts[part] = False
        if fault:
            self._errors.add(
                f"{file} is cut off or damaged ({fault}); {found.total()} messages can be read"
            )

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="udet-bag-")

    def _unpacked(self, file: Path) -> Path:
        """Decompress as much of a part as there is, into a file that lasts as long as this bag."""
        plain = Path(self._scratch.name) / file.stem
        with file.open("rb") as source, plain.open("wb") as target:
            try:
                zstandard.ZstdDecompressor().copy_stream(source, target)
            except zstandard.ZstdError as error:
                self._errors.add(f"{file} is damaged: {error}")
        return plain

    def _read(self, part: Path, topics: Collection[str]) -> Iterator[Record]:
        try:
            with _reader(part) as reader:
                encoding = "ros1" if isinstance(reader, rosbag1.Reader) else "cdr"
                if wanted := [link for link in reader.connections if link.topic in topics]:
                    for link, time, data in reader.messages(wanted):
                        yield Record(link.topic, link.msgtype, time, data, encoding)
        except Exception as error:
            self._errors.add(f"{part} is damaged, and the rest of it is lost: {error}")


def _storage_files(path: Path) -> list[Path]:
    """Return a bag's parts in order. A part that was being compressed counts once, as it was."""
    files = list(filter(is_bag_file, path.iterdir())) if path.is_dir() else [path]
    if folders := sorted(file.name for file in files if file.is_dir()):
        raise UdetError(f"{path} holds whole bags; name one: {', '.join(folders)}")
    files = [file for file in files if file.suffix != ".zstd" or file.with_suffix("") not in files]
    return sorted(files, key=natural_order)


def _reader(part: Path) -> rosbag1.Reader | rosbag2.Reader:
    ros1 = part.is_file() and part.suffix in ROS1_SUFFIXES
    return rosbag1.Reader(part) if ros1 else rosbag2.Reader(part)


def _salvaged(file: Path) -> Iterator[Record]:
    with suppress(Exception):  # The loss was reported when the file was opened.
        yield from salvage(file)


def _deserialise(record: Record) -> Any:
    if record.encoding == "ros1":
        return _ros1_typestore().deserialize_ros1(record.data, record.type)
    data = record.data
    if data[:4] == zstandard.FRAME_HEADER:  # Only the metadata says that messages are compressed.
        data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
    return typestore().deserialize_cdr(data, record.type)


@cache
def _ros1_typestore() -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC)
    fields = "geometry_msgs/TransformStamped[] transforms"
    store.register(get_types_from_msg(fields, "tf2_msgs/msg/TFMessage"))
    return store
