"""The topics that come from each frame. The node and `udet detect` both publish these."""

from collections.abc import Callable
from typing import Any, NamedTuple

from udet_ros.messages.common import MessageFactory
from udet_ros.messages.detections import (
    detections_2d,
    detections_3d,
    outer_boxes,
    uncertain_detections,
)
from udet_ros.messages.images import image_message
from udet_ros.messages.markers import markers
from udet_ros.messages.tracks import grid_message, keep_out_grid, track_array
from udet_ros.pipeline import Scene
from udet_ros.scene.grid import ORIGIN_M, Grid
from udet_ros.structures.transforms import Transform
from udet_ros.visualization.overlay import draw_overlay
from udet_ros.visualization.top_down import draw_top_down


class Output(NamedTuple):
    """A topic's type, and how a scene becomes its message."""

    type: str
    build: Callable[[MessageFactory, Any, Scene], Any | None]
    """Takes the source image's header. Gives None if the scene has no such output."""


def missing_outputs(scene: Scene) -> dict[str, str]:
    """Say why a scene has no `positions`, or no `risk_grid`. What it has is left out."""
    if scene.localization_error:
        return {"positions": scene.localization_error, "risk_grid": "there are no positions"}
    if scene.ground_frame_id:
        return {}
    link = f"link the optical frame {scene.frame.frame_id!r} to base_footprint by a fixed transform"
    return {"risk_grid": f"set camera_height, or {link}"}


def ground_link(scene: Scene) -> Transform | None:
    """Return the link from the optical frame to the grid's, or None if the mounting is unknown."""
    if not scene.ground_frame_id:
        return None
    optical = scene.frame.frame_id.lstrip("/")
    return Transform(optical, scene.ground_frame_id, scene.extrinsics.ground_pose)


def risk_grid_message(factory: MessageFactory, stamp: int, scene: Scene, grid: Grid) -> Any | None:
    """Build an OccupancyGrid in the scene's ground frame. None if the scene can have no grid."""
    if missing_outputs(scene):
        return None
    return grid_message(factory, stamp, scene.ground_frame_id, grid, (*ORIGIN_M, 0))


def _risk_grid(factory: MessageFactory, _header: Any, scene: Scene) -> Any | None:
    return risk_grid_message(factory, scene.frame.stamp, scene, scene.grid)


def _tracks(factory: MessageFactory, _header: Any, scene: Scene) -> Any | None:
    """None without positions, where no tracks would read as a clear road."""
    return None if scene.localization_error else track_array(factory, scene.situation)


def _keep_out(factory: MessageFactory, _header: Any, scene: Scene) -> Any | None:
    return keep_out_grid(factory, scene.situation)


def _heatmap(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    heatmap = scene.result.heatmap
    return None if heatmap is None else image_message(factory, header, heatmap)


def _miss_map(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    miss_map = scene.result.miss_map
    return None if miss_map is None else image_message(factory, header, miss_map)


def _overlay(factory: MessageFactory, header: Any, scene: Scene) -> Any:
    return image_message(factory, header, draw_overlay(scene.frame.image, scene.result))


def _top_down(factory: MessageFactory, header: Any, scene: Scene) -> Any | None:
    if scene.localization_error:
        return None
    return image_message(factory, header, draw_top_down(scene, len(scene.frame.image)))


OUTPUTS = {
    "uncertain_detections": Output("udet_ros/UncertainDetectionArray", uncertain_detections),
    "tracks": Output("udet_ros/TrackArray", _tracks),
    "keep_out": Output("nav_msgs/OccupancyGrid", _keep_out),
    "detections": Output("vision_msgs/Detection2DArray", detections_2d),
    "detections_3d": Output("vision_msgs/Detection3DArray", detections_3d),
    "outer_boxes": Output("udet_ros/OuterBoxArray", outer_boxes),
    "risk_grid": Output("nav_msgs/OccupancyGrid", _risk_grid),
    "miss_map": Output("sensor_msgs/Image", _miss_map),
    "heatmap": Output("sensor_msgs/Image", _heatmap),
    "markers": Output("visualization_msgs/MarkerArray", markers),
    "top_down": Output("sensor_msgs/Image", _top_down),
    "overlay": Output("sensor_msgs/Image", _overlay),
}
"""In the order of publishing: what a planner waits for first, and what people watch last."""
