"""Colours, text and ellipses that all views share. Colours are BGR."""

import cv2
import numpy as np

from udet_ros.structures.gaussians import ELLIPSE_90
from udet_ros.utils.arrays import Floats, Image

Colour = tuple[int, int, int]

WHITE, BLACK = (255, 255, 255), (0, 0, 0)

_CLASS_COLOURS = (
    (90, 230, 60),
    (240, 220, 60),
    (255, 150, 110),
    (255, 255, 255),
    (255, 130, 255),
    (170, 210, 170),
)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def class_colour(class_id: int) -> Colour:
    """Return a class's colour. None is red or yellow, which the heatmap uses."""
    return _CLASS_COLOURS[class_id % len(_CLASS_COLOURS)]


def ellipses(covariances: Floats) -> tuple[Floats, Floats]:
    """Return N x 2 half axes of 90% ellipses, the longer first, and N angles of it from x to y."""
    variances, vectors = np.linalg.eigh(covariances)
    return ELLIPSE_90 * np.sqrt(variances[:, ::-1]), np.arctan2(vectors[:, 1, 1], vectors[:, 0, 1])


def write(
    image: Image, text: str, corner: tuple[int, int], scale: float, ink: Colour, paper: Colour
) -> None:
    """Write on a plate whose bottom left is at `corner`, moved as needed to stay in the image."""
    size, thickness = 0.4 * scale, max(round(scale), 1)
    (width, height), descent = cv2.getTextSize(text, _FONT, size, thickness)
    left = max(min(corner[0], image.shape[1] - width - 2), 0)
    bottom = max(corner[1], height + descent + 2)
    cv2.rectangle(
        image, (left, bottom - height - descent - 2), (left + width + 2, bottom), paper, -1
    )
    cv2.putText(image, text, (left + 1, bottom - descent), _FONT, size, ink, thickness, cv2.LINE_AA)
