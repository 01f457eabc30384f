"""The topics that come from each frame. The node and `udet detect` both publish these."""

from collections.abc import Callable
from typing import Any, NamedTuple

from udet_ros.messages.common import MessageFactory, header_message, xyz
from udet_ros.messages.detections import (
    detections_2d,
    detections_3d,
    outer_boxes,
    uncertain_detections,
)
from udet_ros.messages.images import image_message
from udet_ros.messages.markers import markers
from udet_ros.pipeline import Scene
from udet_ros.scene.grid import CELL_M, ORIGIN_M, Grid
from udet_ros.structures.camera import Frame
from udet_ros.structures.transforms import Transform
from udet_ros.visualization.overlay import draw_overlay


class Output(NamedTuple):
    """A topic's type, and how a scene becomes its message."""

    type: str
    build: Callable[[MessageFactory, Any, Scene], Any | None]
    """Takes the source image's header. Gives None if the scene has no such output."""


def missing_outputs(scene: Scene) -> dict[str, str]:
    """Say why a scene has no `positions`, or no `risk_grid`. What it has is left out."""
    causes = {"positions": scene.localization_error}
    if not ground_link(scene.frame):
        causes["risk_grid"] = (
            f"set camera_height, or link the optical frame {scene.frame.frame_id!r} to "
            "base_footprint by a fixed transform"
        )
    return {name: cause for name, cause in causes.items() if cause}


def ground_link(frame: Frame) -> Transform | None:
    """Return the link from the optical frame to the grid's, or None if the mounting is unknown."""
    if frame.extrinsics is None or not frame.frame_id:
        return None
    optical = frame.frame_id.lstrip("/")
    return Transform(optical, f"{optical}_ground", frame.extrinsics.ground_pose)


def grid_message(factory: MessageFactory, stamp: int, link: Transform, grid: Grid) -> Any:
    """Build an OccupancyGrid in the frame that `ground_link` names."""
    header = header_message(factory, stamp, link.child)
    layout = factory(
        "nav_msgs/MapMetaData",
        map_load_time=header.stamp,
        resolution=CELL_M,
        width=grid.shape[1],
        height=grid.shape[0],
        origin=factory("geometry_msgs/Pose", position=xyz(factory, "Point", (*ORIGIN_M, 0))),
    )
    cells = factory.numbers(grid.ravel())
    return factory("nav_msgs/OccupancyGrid", header=header, info=layout, data=cells)


def _risk_grid(factory: MessageFactory, _header: Any, scene: Scene) -> Any | None:
    link = ground_link(scene.frame)
    return grid_message(factory, scene.frame.stamp, link, scene.grid) if link else None


def _heatmap(factory: MessageFactory, header: Any, scene: Scene) -> Any:
    return image_message(factory, header, scene.result.heatmap)


def _miss_map(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    miss_map = scene.result.miss_map
    return None if miss_map is None else image_message(factory, header, miss_map)


def _overlay(factory: MessageFactory, header: Any, scene: Scene) -> Any:
    return image_message(factory, header, draw_overlay(scene.frame.image, scene.result))


OUTPUTS = {
    "uncertain_detections": Output("udet_ros/UncertainDetectionArray", uncertain_detections),
    "detections": Output("vision_msgs/Detection2DArray", detections_2d),
    "detections_3d": Output("vision_msgs/Detection3DArray", detections_3d),
    "outer_boxes": Output("udet_ros/OuterBoxArray", outer_boxes),
    "risk_grid": Output("nav_msgs/OccupancyGrid", _risk_grid),
    "miss_map": Output("sensor_msgs/Image", _miss_map),
    "heatmap": Output("sensor_msgs/Image", _heatmap),
    "markers": Output("visualization_msgs/MarkerArray", markers),
    "overlay": Output("sensor_msgs/Image", _overlay),
}
"""In the order of publishing: what a planner waits for first, and what people watch last."""
