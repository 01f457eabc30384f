"""Reading bag files from the front: those whose index was never written, and others' MCAP files."""

import bz2
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from io import BytesIO
from itertools import batched
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame
from mcap.records import Channel, Message, Schema
from mcap.stream_reader import StreamReader

from udet_ros.messages.common import full_name

_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"
_UNPACK: dict[bytes, Callable[[bytes], bytes]] = {
    b"none": bytes,
    b"bz2": bz2.decompress,
    b"lz4": lz4.frame.decompress,
}


class Record(NamedTuple):
    """One stored message."""

    topic: str
    type: str
    time: int
    """When it was recorded, in nanoseconds."""
    data: bytes
    encoding: str = "cdr"
    """`cdr` or `ros1`. An MCAP file may have others."""


def salvage(path: Path) -> Iterator[Record]:
    """Yield a storage file's messages in order. At the damage it raises an error of any type."""
    match path.suffix:
        case ".mcap":
            return _mcap(path)
        case ".db3":
            return _sqlite(path)
        case _:
            return _ros1(path)


def _mcap(path: Path) -> Iterator[Record]:
    schemas, channels = {0: ""}, {}
    with path.open("rb") as file:
        for record in StreamReader(file).records:
            if isinstance(record, Schema):
                schemas[record.id] = record.name
            elif isinstance(record, Channel):
                channels[record.id] = record
            elif isinstance(record, Message):
                channel = channels[record.channel_id]
                kind, encoding = schemas[channel.schema_id], channel.message_encoding
                if encoding == "ros1":
                    kind = full_name(kind)
                yield Record(channel.topic, kind, record.log_time, record.data, encoding)


def _sqlite(path: Path) -> Iterator[Record]:
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        # This also makes SQLite accept a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        rows = database.execute(
            "SELECT name, type, timestamp, data FROM messages CROSS JOIN topics "
            "ON topic_id = topics.id ORDER BY messages.id"
        )
        yield from (Record(str(topic), str(kind), *rest) for topic, kind, *rest in rows)


def _ros1(path: Path) -> Iterator[Record]:
    connections = {}
    with path.open("rb") as file:
        if file.read(len(_ROS1_MAGIC)) != _ROS1_MAGIC:
            return
        for header, data in _ros1_records(file):
            if header[b"op"] == _CONNECTION:
                name = full_name(_fields(data)[b"type"].decode())
                connections[header[b"conn"]] = header[b"topic"].decode(), name
            elif header[b"op"] == _MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                time = seconds * 10**9 + nanoseconds
                yield Record(*connections[header[b"conn"]], time, data, "ros1")


def _ros1_records(stream: BinaryIO) -> Iterator[tuple[dict[bytes, bytes], bytes]]:
    """Yield the header and data of each record, including those inside chunks.

    A chunk that was never closed has the length zero. If it is not compressed, its records follow.
    """
    for packed, data in batched(_blocks(stream), 2):
        header = _fields(packed)
        if header[b"op"] == _CHUNK:
            yield from _ros1_records(BytesIO(_UNPACK[header[b"compression"]](data)))
        else:
            yield header, data


def _fields(packed: bytes) -> dict[bytes, bytes]:
    fields = (block.partition(b"=") for block in _blocks(BytesIO(packed)))
    return {name: value for name, _, value in fields}


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    """Yield blocks that each follow their length, a little-endian uint32."""
    while prefix := stream.read(4):
        (length,) = struct.unpack("<I", prefix)
        block = stream.read(length)
        if len(block) < length:
            raise EOFError
        yield block
