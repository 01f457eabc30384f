"""A scene as RViz markers: a cuboid, a 90% ellipse, a label and a velocity arrow each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from udet_ros.messages.common import MessageFactory, quaternion, xyz
from udet_ros.pipeline import Scene
from udet_ros.utils.arrays import Floats
from udet_ros.visualization.style import ARROW_S, class_colour, ellipses

_ARROW, _CUBE, _CYLINDER, _TEXT = 0, 1, 3, 9
_DELETE_ALL = 3


def no_markers(factory: MessageFactory, header: Any) -> Any:
    """Build a MarkerArray that removes all earlier markers."""
    clear = factory("visualization_msgs/Marker", header=header, action=_DELETE_ALL)
    return factory("visualization_msgs/MarkerArray", markers=[clear])


def markers(factory: MessageFactory, header: Any, scene: Scene) -> Any:
    """Build a MarkerArray. It clears and redraws in one message, so nothing blinks or piles up.

    Markers are placed in the optical frame, with the axes of the ground frame.
    """
    array, footprints = no_markers(factory, header), scene.footprints
    if not len(footprints.indices):
        return array
    found, labels = scene.result.detections, scene.result.labels
    axes, ground_rotation = scene.extrinsics.ground_axes, scene.extrinsics.ground_pose.rotation
    level, up = quaternion(factory, ground_rotation), axes[:, 2]

    def add(
        i: int,
        kind: int,
        namespace: str,
        position: Floats,
        scale: Iterable[float],
        orientation: Any = level,
        alpha: float = 1.0,
        **fields: Any,
    ) -> None:
        blue, green, red = np.divide(class_colour(found.class_ids[i]), 255).tolist()
        point = xyz(factory, "Point", position)
        marker = factory(
            "visualization_msgs/Marker",
            header=header,
            ns=namespace,
            id=i,
            type=kind,
            pose=factory("geometry_msgs/Pose", position=point, orientation=orientation),
            scale=xyz(factory, "Vector3", scale),
            color=factory("std_msgs/ColorRGBA", r=red, g=green, b=blue, a=alpha),
            **fields,
        )
        array.markers.append(marker)

    half_axes, yaws = ellipses(footprints.covariances)
    ellipse_rotations = ground_rotation * Rotation.from_euler("z", yaws[:, None])
    for row, i in enumerate(footprints.indices.tolist()):
        centre, (width, height, length) = scene.positions.centres[i], scene.positions.sizes[i]
        add(i, _CUBE, "objects", centre, (length, width, height), alpha=0.45)

        base, disc = centre - up * (height / 2 - 0.1), (*2 * half_axes[row], 0.05)
        orientation = quaternion(factory, ellipse_rotations[row])
        add(i, _CYLINDER, "ellipses", base, disc, orientation, alpha=0.8)

        # RViz draws a space several letters wide, so the label has none.
        text = f"{labels[i]}#{scene.tracks.ids[i] or '?'}\n{found.scores[i]:.2f}"
        add(i, _TEXT, "labels", centre + up * (height / 2 + 0.8), (0, 0, 0.6), text=text)

        travel = scene.tracks.velocities[i] @ axes * ARROW_S
        if travel.any():
            points = [xyz(factory, "Point", end) for end in ((0, 0, 0), travel)]
            add(i, _ARROW, "velocities", centre, (0.12, 0.35, 0), points=points)
    return array
