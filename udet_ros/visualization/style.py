"""Colours, text and ellipses that all views share. Colours are BGR."""

import cv2
import numpy as np

from udet_ros.structures.gaussians import ELLIPSE_90
from udet_ros.utils.arrays import Floats, Image

type Colour = tuple[int, int, int]

WHITE, BLACK = (255, 255, 255), (0, 0, 0)
ARROW_S = 0.5
"""A velocity's arrow ends where the object will be after this many seconds."""

_CLASS_COLOURS = (
    (90, 230, 60),
    (170, 255, 190),
    (255, 150, 110),
    (255, 220, 0),
    (255, 130, 255),
    (170, 210, 170),
    (255, 190, 190),
    (255, 110, 170),
    (255, 255, 255),
    (160, 160, 160),
)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def class_colour(class_id: int) -> Colour:
    """Return a class's colour. The palette repeats, and avoids the heatmap's reds and yellows."""
    return _CLASS_COLOURS[class_id % len(_CLASS_COLOURS)]


def ellipses(covariances: Floats) -> tuple[Floats, Floats]:
    """Return N x 2 half axes of 90% ellipses, the longer first, and N angles of it from x to y."""
    variances, directions = np.linalg.eigh(covariances)  # In ascending order.
    major_x, major_y = directions[:, :, -1].T
    return ELLIPSE_90 * np.sqrt(np.flip(variances, axis=1)), np.arctan2(major_y, major_x)


def draw_text(
    image: Image,
    text: str,
    corner: tuple[int, int],
    scale: float,
    colour: Colour,
    background: Colour,
) -> None:
    """Draw text on a filled box with its bottom left at `corner`, moved to stay in the image."""
    left, top, right, bottom = text_box(image, text, corner, scale)
    size, thickness = _font(scale)
    origin = left + 1, top + 2 + cv2.getTextSize(text, _FONT, size, thickness)[0][1]
    cv2.rectangle(image, (left, top), (right, bottom), background, -1)
    cv2.putText(image, text, origin, _FONT, size, colour, thickness, cv2.LINE_AA)


def text_box(
    image: Image, text: str, corner: tuple[int, int], scale: float
) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the box that `draw_text` fills, in pixels."""
    (width, height), descent = cv2.getTextSize(text, _FONT, *_font(scale))
    left = int(max(min(corner[0], image.shape[1] - width - 2), 0))
    bottom = int(max(corner[1], height + descent + 2))
    return left, bottom - height - descent - 2, left + width + 2, bottom


def _font(scale: float) -> tuple[float, int]:
    return 0.4 * scale, max(round(scale), 1)
