"""Stamps, geometry, CameraInfo and transforms, to and from ROS's standard messages."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import RigidTransform, Rotation

from udet_ros.structures.camera import CameraInfo
from udet_ros.structures.poses import Sample
from udet_ros.structures.transforms import Transform

_NANOSECONDS = 10**9
_QUATERNION_SLACK = 0.01


class MessageFactory(Protocol):
    """Builds messages, of rclpy's classes in the node and of rosbags' for a bag."""

    def __call__(self, name: str, /, **fields: Any) -> Any:
        """Build a `package/Name`. Fields that are left out are zero or empty."""

    def numbers(self, values: NDArray[Any]) -> Any:
        """Wrap a flat array, of the field's own type, for a field of unbounded length."""


def full_name(name: str) -> str:
    """Turn `package/Name` into `package/msg/Name`."""
    return name.replace("/", "/msg/")


def read_stamp(header: Any) -> int:
    """Return a header's stamp in nanoseconds."""
    return int(header.stamp.sec * _NANOSECONDS + header.stamp.nanosec)


def time_message(factory: MessageFactory, stamp: int) -> Any:
    """Build a Time from nanoseconds."""
    return factory(
        "builtin_interfaces/Time", sec=stamp // _NANOSECONDS, nanosec=stamp % _NANOSECONDS
    )


def header_message(factory: MessageFactory, stamp: int, frame_id: str) -> Any:
    """Build a Header. The stamp is in nanoseconds."""
    return factory("std_msgs/Header", stamp=time_message(factory, stamp), frame_id=frame_id)


def xyz(factory: MessageFactory, name: str, values: Iterable[float]) -> Any:
    """Build a Point or a Vector3."""
    x, y, z = map(float, values)
    return factory(f"geometry_msgs/{name}", x=x, y=y, z=z)


def quaternion(factory: MessageFactory, rotation: Rotation) -> Any:
    """Build a Quaternion."""
    x, y, z, w = rotation.as_quat().tolist()
    return factory("geometry_msgs/Quaternion", x=x, y=y, z=z, w=w)


def info_topic(image_topic: str) -> str:
    """Return the name of the CameraInfo topic that is the sibling of an image topic."""
    namespace, slash, _ = image_topic.removesuffix("/compressed").rpartition("/")
    return f"{namespace}{slash}camera_info"


def camera_info_message(factory: MessageFactory, header: Any, camera: CameraInfo) -> Any:
    """Build a CameraInfo."""
    left, top, width, height = camera.region
    if camera.rectified and any(camera.projection):
        # The message has no field for `rectified`, so K and D are made to agree with P.
        ideal = np.reshape(camera.projection, (3, 4))[:, :3]
        camera = replace(camera, matrix=tuple(ideal.ravel()), distortion=())
    window = {"x_offset": left, "y_offset": top, "width": width, "height": height}
    return factory(
        "sensor_msgs/CameraInfo",
        header=header,
        width=camera.size[0],
        height=camera.size[1],
        distortion_model=camera.distortion_model,
        d=factory.numbers(np.array(camera.distortion or (0,) * 5, float)),
        k=np.array(camera.matrix, float),
        r=np.eye(3).ravel(),
        p=np.array(camera.projection, float),
        binning_x=camera.binning[0],
        binning_y=camera.binning[1],
        roi=factory("sensor_msgs/RegionOfInterest", **window),
    )


def read_camera_info(message: Any) -> CameraInfo:
    """Read a CameraInfo of ROS 2, or of ROS 1, whose matrices have capital names."""
    if hasattr(message, "p"):
        projection, matrix, distortion = message.p, message.k, message.d
    else:
        projection, matrix, distortion = message.P, message.K, message.D
    roi = message.roi
    return CameraInfo(
        size=(message.width, message.height),
        projection=tuple(map(float, projection)),
        matrix=tuple(map(float, matrix)),
        distortion=tuple(map(float, distortion)),
        distortion_model=message.distortion_model,
        binning=(max(message.binning_x, 1), max(message.binning_y, 1)),
        region=(roi.x_offset, roi.y_offset, roi.width, roi.height),
    )


def transforms_message(factory: MessageFactory, stamp: int, transforms: Iterable[Transform]) -> Any:
    """Build a TFMessage."""
    links = [
        factory(
            "geometry_msgs/TransformStamped",
            header=header_message(factory, stamp, parent),
            child_frame_id=child,
            transform=factory(
                "geometry_msgs/Transform",
                translation=xyz(factory, "Vector3", pose.translation),
                rotation=quaternion(factory, pose.rotation),
            ),
        )
        for parent, child, pose in transforms
    ]
    return factory("tf2_msgs/TFMessage", transforms=links)


def read_samples(message: Any) -> list[tuple[str, Sample]]:
    """Read a TFMessage's links, by child frame. As in tf2, invalid ones are left out."""
    samples = []
    for link in message.transforms:
        t, q = link.transform.translation, link.transform.rotation
        values = np.array([t.x, t.y, t.z, q.x, q.y, q.z, q.w])
        parent, child = link.header.frame_id.lstrip("/"), link.child_frame_id.lstrip("/")
        length = math.hypot(q.x, q.y, q.z, q.w)
        if np.isfinite(values).all() and abs(length - 1) < _QUATERNION_SLACK and parent != child:
            values[3:] /= length
            samples.append((child, Sample(read_stamp(link.header), parent, values)))
    return samples


def read_transforms(message: Any) -> list[Transform]:
    """Read a TFMessage's valid links, without their stamps."""
    return [
        Transform(
            parent,
            child,
            RigidTransform.from_components(values[:3], Rotation.from_quat(values[3:])),
        )
        for child, (_, parent, values) in read_samples(message)
    ]
