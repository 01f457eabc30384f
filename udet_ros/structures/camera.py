"""A camera's optics and mounting, and its frames.

The optical frame has x right, y down and z forward. Lengths are in metres.
"""

import re
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)


@dataclass(frozen=True, eq=False)
class CameraModel:
    """The projection of one image as it is delivered."""

    matrix: Floats
    """3 x 3 intrinsics, in OpenCV's pixels, whose centres are at whole numbers."""
    distortion: tuple[float, ...] = ()
    """OpenCV's coefficients. Empty for a rectified image."""
    fisheye: bool = False

    def rays(self, pixels: Floats) -> Floats:
        """Return ... x 2 values of x / z and y / z for ... x 2 pixels from the image's corner."""
        centred = pixels - 0.5
        if not self.distortion or not pixels.size:
            return (centred - self.matrix[:2, 2]) / self.matrix.diagonal()[:2]
        points, coefficients = centred.reshape(-1, 1, 2), np.array(self.distortion)
        if self.fisheye:
            rays = cv2.fisheye.undistortPoints(points, self.matrix, coefficients)
        else:
            rays = _undistort(
                points, self.matrix, coefficients, R=None, P=None, criteria=_CONVERGED
            )
        return np.asarray(rays, float).reshape(pixels.shape)


# OpenCV 5 merged the two.
_undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


@dataclass(frozen=True)
class CameraInfo:
    """A calibration, with the fields of a CameraInfo. Matrices are row-major."""

    size: tuple[int, int]
    """Width and height at which it was calibrated. Zeros if unknown."""
    projection: tuple[float, ...]
    """P, 3 x 4: for the rectified image."""
    matrix: tuple[float, ...] = (0,) * 9
    """K, 3 x 3: for the raw image."""
    distortion: tuple[float, ...] = ()
    distortion_model: str = "plumb_bob"
    binning: tuple[int, int] = (1, 1)
    region: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The left, top, width and height of the window in use, before binning. Zeros for all."""
    rectified: bool | None = None
    """Whether its images are. None if only the calibration itself can tell."""

    def on_topic(self, topic: str) -> "CameraInfo":
        """Note what image_proc's names, such as `image_rect_color`, say of the images."""
        return replace(self, rectified=True) if re.search(r"(?<![a-z])rect", topic) else self

    def model(self, size: tuple[int, int], rectified: bool | None = None) -> CameraModel:
        """Return the projection of an image of this width and height, or raise with the reason.

        `rectified` overrides the field. If both are None, the image is raw unless the raw model
        cannot describe it.
        """
        rectified = self.rectified if rectified is None else rectified
        raw, ideal = np.reshape(self.matrix, (3, 3)), np.reshape(self.projection, (3, 4))[:, :3]
        if not np.isfinite([*self.matrix, *self.projection, *self.distortion]).all():
            raise UdetError("the camera calibration holds values that are not finite")
        has_raw, has_ideal = (min(part[0, 0], part[1, 1]) > 0 for part in (raw, ideal))
        if not (has_raw or has_ideal):
            raise UdetError("the camera is not calibrated: its focal length is zero")
        window = self.region[2:] if all(self.region[2:]) else self.size
        expected = tuple(side // bins for side, bins in zip(window, self.binning, strict=True))
        # Some tools swap width and height. Then the principal point still fits the image.
        centre = (ideal if has_ideal else raw)[:2, 2]
        swapped = expected[::-1] == size and (centre[0] > centre[1]) == (size[0] > size[1])
        if all(expected) and expected != size and not swapped:
            raise UdetError(
                f"the camera calibration is for {expected[0]}x{expected[1]} images, "
                f"but the image is {size[0]}x{size[1]}"
            )
        to_image = np.diag([*np.reciprocal(self.binning, dtype=float), 1])
        to_image[:2, 2] = (0.5 - np.array(self.region[:2])) / self.binning - 0.5
        if has_raw and not (rectified and has_ideal):
            lens = self._raw_lens(to_image @ raw, distorted=not rectified)
            if rectified is False or not has_ideal or _fills(lens, to_image @ ideal, size):
                return lens
        return CameraModel(to_image @ ideal)

    def _raw_lens(self, matrix: Floats, *, distorted: bool) -> CameraModel:
        if not (distorted and any(self.distortion)):
            return CameraModel(matrix)
        fisheye = self.distortion_model in ("equidistant", "fisheye")
        known = fisheye or self.distortion_model in ("plumb_bob", "rational_polynomial")
        if not known or len(self.distortion) not in ((4,) if fisheye else (4, 5, 8, 12, 14)):
            raise UdetError(
                f"the distortion model {self.distortion_model!r} with {len(self.distortion)} "
                "coefficients is not supported; rectify the image first"
            )
        return CameraModel(matrix, self.distortion, fisheye)


def _fills(raw: CameraModel, ideal: Floats, size: tuple[int, int]) -> bool:
    """Tell whether rectifying an image through `raw` would about fill the rectified image.

    kitti2bag pairs rectified images with the K and D of the larger raw ones, which fail this.
    """
    if raw.fisheye:
        return True
    middles = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]])
    reached = (raw.rays(middles * size) * ideal.diagonal()[:2] + ideal[:2, 2]) / size
    return bool(max(reached[0, 0], reached[1, 1], 1 - reached[2, 0], 1 - reached[3, 1]) < 0.15)


@dataclass(frozen=True)
class Frame:
    """One image, and what is known about its camera."""

    image: Image
    """H x W x 3 uint8, BGR."""
    stamp: int = 0
    """When it was taken, in nanoseconds."""
    frame_id: str = "camera"
    name: str = ""
    camera: CameraInfo | None = None
    extrinsics: Extrinsics | None = None
