"""Tracked objects as RViz markers: a cuboid, a 90% ellipse, a label and a velocity arrow each."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from udet_ros.messages.common import MessageFactory, header_message, quaternion, xyz
from udet_ros.pipeline import Scene
from udet_ros.structures.transforms import GROUND_TO_LEVEL
from udet_ros.utils.arrays import Floats
from udet_ros.visualization.style import ARROW_S, class_colour, ellipses

_ARROW, _CUBE, _CYLINDER, _TEXT = 0, 1, 3, 9
_DELETE_ALL = 3
_UNTURNED = Rotation.identity()
_COASTING_OPACITY = 0.4
_SHORTEST_ARROW_M = 0.3
_SOLID_HALF_AXIS_M = 4.0
"""A longer ellipse fades, so that those of distant objects do not hide the near ones."""


def no_markers(factory: MessageFactory, header: Any) -> Any:
    """Build a MarkerArray that removes all earlier markers."""
    clear = factory("visualization_msgs/Marker", header=header, action=_DELETE_ALL)
    return factory("visualization_msgs/MarkerArray", markers=[clear])


def markers(factory: MessageFactory, _header: Any, scene: Scene) -> Any:
    """Build a MarkerArray. It clears and redraws in one message, so nothing blinks or piles up.

    Markers are in the frame of `tracks`. Those of an object that coasts are fainter.
    """
    situation, objects = scene.situation, scene.objects
    header = header_message(factory, situation.stamp, situation.frame_id)
    array = no_markers(factory, header)
    if not len(objects):
        return array
    bases = objects.axes @ GROUND_TO_LEVEL  # Their columns are forward, left and up.
    headings = Rotation.from_matrix(bases, assume_valid=True)
    half_axes, yaws = ellipses(
        (bases.swapaxes(1, 2) @ objects.covariances[:, :3, :3] @ bases)[:, :2, :2]
    )
    ellipse_rotations = headings * Rotation.from_euler("z", yaws[:, None])

    def add(
        i: int,
        kind: int,
        namespace: str,
        position: Floats,
        scale: Iterable[float],
        rotation: Rotation = _UNTURNED,
        alpha: float = 1.0,
        **fields: Any,
    ) -> None:
        blue, green, red = np.divide(class_colour(objects.class_ids[i]), 255).tolist()
        if objects.unseen_for[i]:
            alpha *= _COASTING_OPACITY
        point, orientation = xyz(factory, "Point", position), quaternion(factory, rotation)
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

    for i, (centre, (width, height, length)) in enumerate(
        zip(objects.positions, objects.sizes, strict=True)
    ):
        add(i, _CUBE, "objects", centre, (length, width, height), headings[i], alpha=0.45)

        up = bases[i, :, 2]
        base, disc = centre - up * (height / 2 - 0.1), (*2 * half_axes[i], 0.05)
        opacity = 0.8 * min(_SOLID_HALF_AXIS_M / float(half_axes[i, 0]), 1)
        add(i, _CYLINDER, "ellipses", base, disc, ellipse_rotations[i], alpha=opacity)

        # RViz draws a space several letters wide, so the label has none.
        label = situation.classes[objects.class_ids[i]]
        text = f"{label}#{objects.ids[i] or '?'}\n{objects.existences[i]:.2f}"
        add(i, _TEXT, "labels", centre + up * (height / 2 + 0.8), (0, 0, 0.6), text=text)

        travel = objects.velocities[i] * ARROW_S
        if np.linalg.norm(travel) > _SHORTEST_ARROW_M:
            points = [xyz(factory, "Point", end) for end in ((0, 0, 0), travel)]
            add(i, _ARROW, "velocities", centre, (0.12, 0.35, 0), points=points)
    return array
