"""Tracked objects and their keep-out region, as messages."""

from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from udet_ros.messages.common import MessageFactory, header_message, quaternion, xyz
from udet_ros.scene.grid import CELL_M, Grid
from udet_ros.scene.objects import Situation
from udet_ros.structures.transforms import GROUND_TO_LEVEL


def track_array(factory: MessageFactory, situation: Situation) -> Any:
    """Build a TrackArray."""
    objects = situation.objects
    headings = Rotation.from_matrix(objects.axes @ GROUND_TO_LEVEL, assume_valid=True)
    tracks = [
        factory(
            "udet_ros/Track",
            id=int(objects.ids[i]),
            label=situation.classes[objects.class_ids[i]],
            existence=float(objects.existences[i]),
            position=xyz(factory, "Point", objects.positions[i]),
            velocity=xyz(factory, "Vector3", objects.velocities[i]),
            covariance=objects.covariances[i].ravel(),
            size=xyz(factory, "Vector3", objects.sizes[i]),
            size_orientation=quaternion(factory, headings[i]),
            moving_probability=float(objects.moving_probabilities[i]),
            age=float(objects.ages[i]),
            unseen_for=float(objects.unseen_for[i]),
        )
        for i in range(len(objects))
    ]
    return factory(
        "udet_ros/TrackArray",
        header=header_message(factory, situation.stamp, situation.frame_id),
        fixed=situation.fixed,
        camera=factory(
            "geometry_msgs/Pose",
            position=xyz(factory, "Point", situation.camera[:3, 3]),
            orientation=quaternion(factory, Rotation.from_matrix(situation.camera[:3, :3])),
        ),
        state=situation.state,
        tracks=tracks,
    )


def keep_out_grid(factory: MessageFactory, situation: Situation) -> Any | None:
    """Build an OccupancyGrid. None if there is no frame to lay it in."""
    if situation.plane is None:
        return None
    cells, origin = situation.keep_out()
    corner = (*origin, situation.plane.height)
    return grid_message(factory, situation.stamp, situation.plane.frame_id, cells, corner)


def grid_message(
    factory: MessageFactory, stamp: int, frame_id: str, grid: Grid, corner: tuple[float, ...]
) -> Any:
    """Build an OccupancyGrid whose first cell has this corner, in metres."""
    header = header_message(factory, stamp, frame_id)
    layout = factory(
        "nav_msgs/MapMetaData",
        map_load_time=header.stamp,
        resolution=CELL_M,
        width=grid.shape[1],
        height=grid.shape[0],
        origin=factory("geometry_msgs/Pose", position=xyz(factory, "Point", corner)),
    )
    cells = factory.numbers(np.ravel(grid))
    return factory("nav_msgs/OccupancyGrid", header=header, info=layout, data=cells)
