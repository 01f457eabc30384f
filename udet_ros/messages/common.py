"""Standard messages, to and from the types of `udet_ros.camera`."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from udet_ros.messages.types import Types
from udet_ros.structures.camera import CameraInfo
from udet_ros.structures.transforms import Transform
from udet_ros.utils.arrays import Floats, Image

_NANOSECONDS = 10**9


def read_stamp(header: Any) -> int:
    """Return a header's stamp in nanoseconds."""
    return int(header.stamp.sec * _NANOSECONDS + header.stamp.nanosec)


def time_message(types: Types, stamp: int) -> Any:
    """Build a Time from nanoseconds."""
    return types("builtin_interfaces/Time", sec=stamp // _NANOSECONDS, nanosec=stamp % _NANOSECONDS)


def header_message(types: Types, stamp: int, frame_id: str) -> Any:
    """Build a Header. The stamp is in nanoseconds."""
    return types("std_msgs/Header", stamp=time_message(types, stamp), frame_id=frame_id)


def xyz(types: Types, name: str, values: Iterable[float]) -> Any:
    """Build a Point or a Vector3."""
    x, y, z = map(float, values)
    return types(f"geometry_msgs/{name}", x=x, y=y, z=z)


def quaternion(types: Types, rotation: Floats) -> Any:
    """Build a Quaternion from a 3 x 3 rotation."""
    x, y, z, w = Rotation.from_matrix(rotation).as_quat().tolist()
    return types("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)


def image_message(types: Types, header: Any, image: Image) -> Any:
    """Build an Image from H x W x 3 uint8 BGR, H x W uint8, or H x W float32."""
    encoding = "bgr8" if image.ndim == 3 else "mono8" if image.dtype == np.uint8 else "32FC1"
    return types(
        "sensor_msgs/Image",
        header=header,
        height=image.shape[0],
        width=image.shape[1],
        encoding=encoding,
        step=image.nbytes // image.shape[0],
        data=types.numbers(image.ravel().view(np.uint8)),
    )


def info_topic(image_topic: str) -> str:
    """Return the name of the CameraInfo topic that is the sibling of an image topic."""
    namespace, slash, _ = image_topic.removesuffix("/compressed").rpartition("/")
    return f"{namespace}{slash}camera_info"


def camera_message(types: Types, header: Any, camera: CameraInfo) -> Any:
    """Build a CameraInfo."""
    left, top, width, height = camera.region
    if camera.rectified and any(camera.projection):  # The message has no field that says so.
        ideal = np.reshape(camera.projection, (3, 4))[:, :3]
        camera = replace(camera, matrix=tuple(ideal.ravel()), distortion=())
    window = {"x_offset": left, "y_offset": top, "width": width, "height": height}
    return types(
        "sensor_msgs/CameraInfo",
        header=header,
        width=camera.size[0],
        height=camera.size[1],
        distortion_model=camera.distortion_model,
        d=types.numbers(np.array(camera.distortion or (0,) * 5, float)),
        k=np.array(camera.matrix, float),
        r=np.eye(3).ravel(),
        p=np.array(camera.projection, float),
        binning_x=camera.binning[0],
        binning_y=camera.binning[1],
        roi=types("sensor_msgs/RegionOfInterest", **window),
    )


def read_camera(message: Any) -> CameraInfo:
    """Read a CameraInfo of ROS 2, or of ROS 1, whose matrices have capital names."""
    projection, matrix, distortion = (
        tuple(map(float, getattr(message, name)))
        for name in ("pkd" if hasattr(message, "p") else "PKD")
    )
    roi = message.roi
    return CameraInfo(
        size=(message.width, message.height),
        projection=projection,
        matrix=matrix,
        distortion=distortion,
        distortion_model=message.distortion_model,
        binning=(max(message.binning_x, 1), max(message.binning_y, 1)),
        region=(roi.x_offset, roi.y_offset, roi.width, roi.height),
    )


def transforms_message(types: Types, stamp: int, transforms: Iterable[Transform]) -> Any:
    """Build a TFMessage."""
    links = [
        types(
            "geometry_msgs/TransformStamped",
            header=header_message(types, stamp, parent),
            child_frame_id=child,
            transform=types(
                "geometry_msgs/Transform",
                translation=xyz(types, "Vector3", pose[:3, 3]),
                rotation=quaternion(types, pose[:3, :3]),
            ),
        )
        for parent, child, pose in transforms
    ]
    return types("tf2_msgs/TFMessage", transforms=links)


def read_transforms(message: Any) -> dict[str, Transform]:
    """Read a TFMessage's links by their child frame. As in tf2, invalid ones are left out."""
    links = {}
    for link in message.transforms:
        shift, turn, pose = link.transform.translation, link.transform.rotation, np.eye(4)
        values = np.array([turn.x, turn.y, turn.z, turn.w, shift.x, shift.y, shift.z])
        if np.isfinite(values).all() and values[:4].any():
            pose[:3, :3], pose[:3, 3] = Rotation.from_quat(values[:4]).as_matrix(), values[4:]
            child = link.child_frame_id.lstrip("/")
            links[child] = Transform(link.header.frame_id.lstrip("/"), child, pose)
    return links
