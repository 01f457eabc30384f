"""A scene as RViz markers: a cuboid, a 90% ellipse, a label and a velocity arrow each."""

import math
from typing import Any

import numpy as np

from udet_ros.messages.common import quaternion, xyz
from udet_ros.messages.types import Types
from udet_ros.pipeline import Scene
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Floats
from udet_ros.visualization.style import class_colour, ellipses

_ARROW, _CUBE, _CYLINDER, _TEXT = 0, 1, 3, 9
_DELETE_ALL = 3
_ARROW_S = 0.5
"""An arrow shows where the object will be after this long."""


def no_markers(types: Types, header: Any) -> Any:
    """Build a MarkerArray that removes all earlier markers."""
    clear = types("visualization_msgs/Marker", header=header, action=_DELETE_ALL)
    return types("visualization_msgs/MarkerArray", markers=[clear])


def markers(types: Types, header: Any, scene: Scene) -> Any:
    """Build a MarkerArray. It clears and redraws in one message, so nothing blinks or piles up."""
    array, footprints = no_markers(types, header), scene.footprints
    axes = (scene.frame.extrinsics or Extrinsics(0)).ground_pose[:3, :3]
    level, up = quaternion(types, axes), axes[:, 2]

    def add(i: int, kind: int, name: str, place: Floats, scale: Any, **fields: Any) -> None:
        blue, green, red = np.divide(
            class_colour(scene.result.detections.class_ids[i]), 255
        ).tolist()
        position, turn = xyz(types, "Point", place), fields.pop("turn", level)
        marker = types(
            "visualization_msgs/Marker",
            header=header,
            ns=name,
            id=i,
            type=kind,
            pose=types("geometry_msgs/Pose", position=position, orientation=turn),
            scale=xyz(types, "Vector3", scale),
            color=types("std_msgs/ColorRGBA", r=red, g=green, b=blue, a=fields.pop("alpha", 1.0)),
            **fields,
        )
        array.markers.append(marker)

    labels = scene.result.labels
    for i, halves, angle in zip(
        footprints.indices.tolist(), *ellipses(footprints.covariances), strict=True
    ):
        centre, (width, height, length) = scene.positions.centres[i], scene.positions.sizes[i]
        add(i, _CUBE, "objects", centre, (length, width, height), alpha=0.45)
        cos, sin = math.cos(angle), math.sin(angle)
        turn = quaternion(types, axes @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]))
        foot = centre - up * (height / 2 - 0.1)
        add(i, _CYLINDER, "ellipses", foot, (*2 * halves, 0.05), turn=turn, alpha=0.8)
        # RViz draws a space several letters wide, so the label has none.
        text = f"{labels[i]}#{scene.tracks.ids[i] or '?'}\n{scene.result.detections.scores[i]:.2f}"
        add(i, _TEXT, "labels", centre + up * (height / 2 + 0.8), (0, 0, 0.6), text=text)
        travel = scene.tracks.velocities[i] @ axes * _ARROW_S
        if travel.any():
            points = [xyz(types, "Point", end) for end in ((0, 0, 0), travel)]
            add(i, _ARROW, "velocities", centre, (0.12, 0.35, 0), points=points)
    return array
