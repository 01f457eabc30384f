"""Lidar scans and depth images, to and from messages."""

import io
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from udet_ros.messages.common import MessageFactory, header_message, read_stamp
from udet_ros.messages.images import open_header, plane
from udet_ros.structures.camera import Depth, Frame, Scan
from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import TransformTree
from udet_ros.utils.arrays import Floats, check_size
from udet_ros.utils.errors import UdetError

CLOUD_TYPE = "sensor_msgs/msg/PointCloud2"
MAX_POINTS = 4_000_000
MAX_LAG_S = 0.12
"""A 10 Hz lidar always has a scan this near an image, whether it stamps a sweep's start or end."""

_FLOAT32, _FLOAT64 = 7, 8
_DEPTH_TYPES = {"16uc1": ("u2", 0.001), "mono16": ("u2", 0.001), "32fc1": ("f4", 1.0)}
"""The type of a pixel, and the metres in its unit."""
_DEPTH_HEADER_BYTES = 12


def locate_frame(
    frame: Frame, find_pose: Callable[[], Pose | None], nearest: Any | None, tree: TransformTree
) -> Frame:
    """Give a frame its pose, and the ranges of the nearest message. What fails becomes a remark."""
    pose, ranges, remarks = None, None, []
    try:
        pose = find_pose()
    except UdetError as error:
        remarks.append(f"tracks are relative to the camera: {error}")
    try:
        ranges = None if nearest is None else _read_ranges(nearest, frame, tree)
    except UdetError as error:
        remarks.append(f"ranges are the camera's alone: {error}")
    return replace(frame, pose=pose, ranges=ranges, remarks=tuple(remarks))


def _read_ranges(message: Any, frame: Frame, tree: TransformTree) -> Scan | Depth:
    lag_s = (frame.stamp - read_stamp(message.header)) / 1e9
    if abs(lag_s) > MAX_LAG_S:
        raise UdetError(f"no scan or depth image is within {MAX_LAG_S} s of the image's stamp")
    own, optical = message.header.frame_id, frame.frame_id
    if not hasattr(message, "point_step"):
        if own.lstrip("/") != optical.lstrip("/"):
            raise UdetError(
                f"the depth image is in {own!r}, so it is not registered to {optical!r}"
            )
        return Depth(read_depth(message), lag_s)
    to_optical = tree.matrix(optical, own)
    if to_optical is None:
        raise UdetError(f"no static transform links the scan's frame {own!r} to {optical!r}")
    return Scan(read_cloud(message), own, to_optical, lag_s)


def read_cloud(message: Any) -> Floats:
    """Return a PointCloud2's N x 3 float32 points. Only x, y and z are read, by their offsets."""
    count, step, size = message.width * message.height, message.point_step, len(message.data)
    if count > MAX_POINTS:
        raise UdetError(f"the scan has {count} points; the limit is {MAX_POINTS}")
    if size < count * step:
        raise UdetError(f"the scan has {size} bytes, but {count} points of {step} take more")
    # Rows are padded only if the data's length says so, since drivers leave row_step zero or stale.
    row_step = message.row_step
    if row_step < message.width * step or row_step * message.height != size:
        row_step = message.width * step
    fields, points = (
        {field.name: field for field in message.fields},
        np.empty((3, count), np.float32),
    )
    for axis, name in zip(points, "xyz", strict=True):
        field = fields.get(name)
        if field is None or field.datatype not in (_FLOAT32, _FLOAT64):
            raise UdetError(f"the scan has no field {name} of float32 or float64")
        dtype = np.dtype("f4" if field.datatype == _FLOAT32 else "f8")
        if field.offset + dtype.itemsize > step:
            raise UdetError(f"the scan's field {name} lies beyond its point_step of {step}")
        if count:
            dtype, shape = (
                dtype.newbyteorder(">" if message.is_bigendian else "<"),
                (message.height, message.width),
            )
            with np.errstate(over="ignore", invalid="ignore"):
                axis.reshape(shape)[:] = np.ndarray(
                    shape, dtype, message.data, field.offset, (row_step, step)
                )
    return points.T


def read_depth(message: Any) -> Floats:
    """Return an Image, or a compressedDepth CompressedImage, as H x W metres along z."""
    if hasattr(message, "format"):
        return _read_compressed_depth(message)
    if message.encoding.lower() not in _DEPTH_TYPES:
        raise UdetError(f"a depth image is 16UC1, mono16 or 32FC1, not {message.encoding!r}")
    check_size(message.width, message.height)
    kind, unit = _DEPTH_TYPES[message.encoding.lower()]
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    pixels = plane(message, (message.height, message.width, 1), dtype, message.step)
    return np.multiply(pixels[..., 0], unit, dtype=np.float32)


def _read_compressed_depth(message: Any) -> Floats:
    """16UC1 is a PNG after a header. 32FC1 is quantised, and RVL is another codec."""
    kind, data = message.format.lower(), bytes(message.data)[_DEPTH_HEADER_BYTES:]
    pixels = None
    if kind.startswith("16uc1") and "compresseddepth" in kind and "rvl" not in kind:
        open_header(io.BytesIO(data))
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise UdetError(
            f"of compressed depth only 16UC1 as a whole PNG is read, not {message.format!r}"
        )
    return np.multiply(pixels, 0.001, dtype=np.float32)


def cloud_message(factory: MessageFactory, image_stamp: int, scan: Scan) -> Any:
    """Build a PointCloud2 of x, y and z, at the scan's own stamp."""
    count = len(scan.points)
    fields = [
        factory("sensor_msgs/PointField", name=name, offset=4 * index, datatype=_FLOAT32, count=1)
        for index, name in enumerate("xyz")
    ]
    return factory(
        "sensor_msgs/PointCloud2",
        header=header_message(factory, image_stamp - round(scan.lag_s * 1e9), scan.frame_id),
        height=1,
        width=count,
        fields=fields,
        point_step=12,
        row_step=12 * count,
        data=factory.numbers(np.ascontiguousarray(scan.points, "<f4").view(np.uint8).ravel()),
    )
