"""Parts of the image, such as the vehicle's bonnet, where nothing is to be detected."""

import cv2
import numpy as np

from udet_ros.settings import parse_polygons
from udet_ros.utils.arrays import Bools, Floats

_RASTER = 512
"""The polygons are drawn on a square of this many cells a side."""
_FOOT_GAP = 0.01
"""Of the image's height: how far above the mask such a box may end."""


class Mask:
    """Polygons in shares of the image's width and height, so that they suit any resolution."""

    def __init__(self, text: str) -> None:
        """Take the text of `CameraSettings.mask`."""
        raster = np.zeros((_RASTER, _RASTER), np.uint8)
        for polygon in parse_polygons(text):
            corners = np.rint(np.multiply(polygon, _RASTER) - 0.5).astype(np.int32)
            cv2.fillPoly(raster, [corners], (1,))
        # With an integral image, the masked area in any box takes four look-ups.
        self._integral = np.asarray(cv2.integral(raster))

    def hides(self, boxes: Floats, size: tuple[int, int]) -> Bools:
        """Mark the N x 4 boxes, in an image of this size, that lie more than half in the mask."""
        cells = boxes * _RASTER / (size * 2)
        left, top = np.floor(cells[:, :2]).clip(0, _RASTER - 1).astype(int).T
        right, bottom = np.ceil(cells[:, 2:]).clip(1, _RASTER).astype(int).T
        sums = self._integral
        inside = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        hidden: Bools = 2 * inside > (right - left) * (bottom - top)
        return hidden

    def hides_feet(self, boxes: Floats, size: tuple[int, int]) -> Bools:
        """Mark the boxes that end at the mask, behind which their objects may go on."""
        below = boxes.copy()
        below[:, 1] = boxes[:, 3] + _FOOT_GAP * size[1]
        below[:, 3] = below[:, 1] + 1
        return self.hides(below, size)
