"""A video and a picture from a bag of the node's outputs."""

from pathlib import Path
from typing import Any

import numpy as np

from udet_ros.io.bag_reader import Bag
from udet_ros.io.frame_source import ReadErrors
from udet_ros.io.images import write_image
from udet_ros.io.video import VideoWriter
from udet_ros.messages.common import read_stamp, read_transforms
from udet_ros.messages.images import decode_message
from udet_ros.scene.grid import Footprints, risk_grid
from udet_ros.scene.localization import Positions
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Floats, Image
from udet_ros.visualization.top_down import draw_top_down


def make_film(bag_path: Path, video_path: Path, still_path: Path) -> None:
    """Put each overlay beside the view from above. The picture is of the busiest frame."""
    bag = Bag(bag_path, ReadErrors())
    found = {
        read_stamp(message.header): message.detections
        for _, message in bag.messages(["/uncertain_detections"])
    }
    extrinsics = Extrinsics(0)
    for _, message in bag.messages(["/tf_static"]):
        for link in read_transforms(message):
            if link.child.endswith("_ground"):
                extrinsics = Extrinsics(0, tuple(link.pose.rotation.apply([0, 0, -1])))
    located = any(item.position_valid for items in found.values() for item in items)
    video, best, still = VideoWriter(video_path), -1.0, None
    for _, overlay in bag.messages(["/overlay"]):
        stamp, picture = read_stamp(overlay.header), decode_message(overlay)
        items = found.get(stamp, [])
        if located:
            picture = np.hstack([picture, _from_above(items, extrinsics, len(picture))])
        video.write(picture, stamp)
        if (interest := sum(item.score for item in items)) > best:
            best, still = interest, picture
    video.close()
    if still is not None:
        write_image(still_path, still)


def _from_above(items: list[Any], extrinsics: Extrinsics, height: int) -> Image:
    def vectors(field: str) -> Floats:
        parts = [getattr(item, field) for item in items]
        return np.reshape([[part.x, part.y, part.z] for part in parts], (-1, 3))

    covariances = np.reshape([item.position_covariance for item in items], (-1, 3, 3))
    valid = np.array([item.position_valid for item in items], bool)
    feet = Footprints.of(
        Positions(valid, vectors("position"), covariances, vectors("size")), extrinsics
    )
    grid = risk_grid(feet, np.array([item.score for item in items]))
    velocities = vectors("velocity")[feet.indices] @ extrinsics.ground_axes[:, :2]
    return draw_top_down(grid, feet, velocities, [items[i].class_id for i in feet.indices], height)
