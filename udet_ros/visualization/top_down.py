"""The view from above: the risk grid, and each track's region, 90% ellipse and velocity."""

import math

import cv2
import numpy as np

from udet_ros.pipeline import Scene
from udet_ros.scene.grid import CELL_M, ORIGIN_M, SHAPE
from udet_ros.scene.objects import regions
from udet_ros.utils.arrays import Floats, Image
from udet_ros.visualization.overlay import draw_overlay
from udet_ros.visualization.style import ARROW_S, WHITE, class_colour, draw_text, ellipses

_UNKNOWN = (45, 45, 45)
_LINES = (85, 85, 85)
_KEEP_OUT = (150, 150, 150)
_RING_M = 10


def draw_top_down(scene: Scene, height: int) -> Image:
    """Draw a picture `height` pixels high, with the camera at the bottom, looking up."""
    per_metre = height / (SHAPE[1] * CELL_M)
    width = 2 * round(SHAPE[0] * CELL_M * per_metre / 2)
    cells = np.flip(scene.grid.T)  # Forward is up, and left is left.
    colours = cv2.applyColorMap((70 + 1.85 * cells.clip(0)).astype(np.uint8), cv2.COLORMAP_INFERNO)
    colours[cells < 0] = _UNKNOWN
    picture: Image = cv2.resize(colours, (width, height), interpolation=cv2.INTER_NEAREST)

    def pixel(point: Floats) -> tuple[int, int]:
        forward, left = np.clip(point - ORIGIN_M, -1e3, 1e3) * per_metre
        return round(width - left), round(height - forward)

    camera, scale = pixel(np.zeros(2)), max(height / 540, 0.8)
    for metres in range(_RING_M, round(SHAPE[1] * CELL_M), _RING_M):
        cv2.circle(picture, camera, round(metres * per_metre), _LINES, 1, cv2.LINE_AA)
        if metres % (2 * _RING_M) == 0:
            draw_text(
                picture, f"{metres} m", (0, pixel(np.array([metres, 0]))[1]), scale, WHITE, _UNKNOWN
            )
    objects, pose = scene.objects, scene.frame.pose
    to_ground = (
        scene.extrinsics.ground_axes.T[:2] @ (np.linalg.inv(pose.matrix) if pose else np.eye(4))[:3]
    )
    turn = to_ground[:, :3]
    for class_id, region, centre, velocity, halves, angle in zip(
        objects.class_ids,
        regions(objects, to_ground, np.zeros(2), scene.result.confidence),
        objects.positions @ turn.T + to_ground[:, 3],
        objects.velocities @ turn.T,
        *ellipses(turn @ objects.covariances[:, :3, :3] @ turn.T),
        strict=True,
    ):
        colour, axes = class_colour(class_id), np.ceil(halves.clip(max=1e3) * per_metre).astype(int)
        outline = np.array([pixel(corner) for corner in region], np.int32)
        cv2.polylines(picture, [outline], True, _KEEP_OUT, 1, cv2.LINE_AA)
        if np.linalg.norm(centre) > SHAPE[1] * CELL_M:
            continue  # Only the tip of its ellipse would show.
        degrees = -90 - math.degrees(angle)
        cv2.ellipse(picture, pixel(centre), axes.tolist(), degrees, 0, 360, colour, 1, cv2.LINE_AA)
        ahead = pixel(centre + ARROW_S * velocity)
        cv2.arrowedLine(picture, pixel(centre), ahead, colour, 1, cv2.LINE_AA, tipLength=0.25)
    return picture


def draw_scene(scene: Scene) -> Image:
    """Draw the overlay and, if objects can be located, the view from above beside it."""
    overlay = draw_overlay(scene.frame.image, scene.result)
    if scene.localization_error:
        return overlay
    return np.hstack([overlay, draw_top_down(scene, len(overlay))])
