"""A camera's intrinsics, and the frames that it delivers.

A point (x, y, z) in the optical frame (x right, y down, z forward, in metres) appears at

    (u, v) = (fx, fy) * distort(x / z, y / z) + (cx, cy) + 0.5    [pixels]

Our pixel coordinates start at the image's top left corner. OpenCV's and CameraInfo's start at the
centre of the first pixel, hence the 0.5.
"""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from udet_ros.structures.poses import Pose
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-4)
_FISHEYE_MODELS = ("equidistant", "fisheye")
_COEFFICIENT_COUNTS = {
    **dict.fromkeys(_FISHEYE_MODELS, (4,)),
    **dict.fromkeys(("plumb_bob", "rational_polynomial"), (4, 5, 8, 12, 14)),
}
_CENTRAL = (0.35, 0.65)
"""As shares of the sides. A principal point before or after both is of another image size."""
_KITTI_RECTIFIED = range(1224, 1243), range(370, 377)
_KITTI_RAW_WIDTH = 1392

# In OpenCV 5, undistortPoints takes the criteria itself.
_undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)


@dataclass(frozen=True, eq=False)
class CameraModel:
    """The projection of an image as it is delivered: after any binning, crop or rectification."""

    matrix: Floats
    """3 x 3 intrinsics, in OpenCV's pixel coordinates."""
    distortion: tuple[float, ...] = ()
    """OpenCV's coefficients. Empty for a rectified image."""
    fisheye: bool = False

    def __str__(self) -> str:
        kind = "fisheye" if self.fisheye else "distorted"
        return f"{kind if self.distortion else 'pinhole'}, focal length {self.matrix[0, 0]:.0f} px"

    def rays(self, pixels: Floats) -> Floats:
        """Back-project ... x 2 pixels (u, v) to ... x 2 slopes (x / z, y / z)."""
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


@dataclass(frozen=True)
class CameraInfo:
    """A calibration, with the fields of sensor_msgs/CameraInfo. Matrices are row-major."""

    size: tuple[int, int]
    """Width and height at which it was calibrated. Zeros if unknown."""
    projection: tuple[float, ...]
    """P, 3 x 4: for the rectified image."""
    matrix: tuple[float, ...] = (0,) * 9
    """K, 3 x 3: for the raw image."""
    distortion: tuple[float, ...] = ()
    """D: for the raw image."""
    distortion_model: str = "plumb_bob"
    binning: tuple[int, int] = (1, 1)
    region: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The left, top, width and height of the window in use, before binning. Zeros for all."""
    rectified: bool | None = None
    """Whether the images are rectified. None if that is not known."""

    def on_topic(self, topic: str) -> Self:
        """Mark it as rectified if the image topic has a name like `image_rect_color`."""
        return replace(self, rectified=True) if re.search(r"(?<![a-z])rect", topic) else self

    def model(self, size: tuple[int, int], rectified: bool | None = None) -> CameraModel:
        """Return the projection of an image of this width and height, or raise with the reason.

        `rectified` overrides the field. If both are None, the image is taken as raw, unless it
        is from kitti2bag.
        """
        if rectified is None:
            rectified = self.rectified
        if not np.isfinite([*self.matrix, *self.projection, *self.distortion]).all():
            raise UdetError("the camera calibration holds values that are not finite")
        k, p = np.reshape(self.matrix, (3, 3)), np.reshape(self.projection, (3, 4))[:, :3]
        has_k, has_p = _has_focal_length(k), _has_focal_length(p)
        if not (has_k or has_p):
            raise UdetError("the camera is not calibrated: its focal length is zero")
        self._check_size(size, principal_point=(p if has_p else k)[:2, 2])

        has_k, has_p = has_k and self._is_central(k, size), has_p and self._is_central(p, size)
        if not (has_k or has_p):
            raise UdetError(
                "the camera calibration's principal point is far from the centre of a "
                f"{size[0]}x{size[1]} image, so it is of another size or binning"
            )

        to_image = self._sensor_to_image()
        pinhole = CameraModel(to_image @ (p if has_p else k))
        if rectified or not has_k:
            return pinhole
        if rectified is None and has_p and _is_from_kitti2bag(k, size):
            return pinhole
        return self._raw_model(to_image @ k)

    def _is_central(self, matrix: Floats, size: tuple[int, int]) -> bool:
        """Tell whether a matrix may be of this sensor. A crop along one axis leaves it so."""
        sensor = self.size if all(self.region[2:]) else np.multiply(size, self.binning)
        shares = matrix[:2, 2] / np.maximum(sensor, 1)
        return not all(sensor) or bool(shares.max() > _CENTRAL[0] and shares.min() < _CENTRAL[1])

    def _check_size(self, size: tuple[int, int], principal_point: Floats) -> None:
        window = self.region[2:] if all(self.region[2:]) else self.size
        width, height = window[0] // self.binning[0], window[1] // self.binning[1]
        if not (width and height) or (width, height) == size:
            return
        # Some tools swap width and height. Then the principal point still suits the image.
        cx, cy = principal_point
        if (height, width) == size and (cx > cy) == (size[0] > size[1]):
            return
        raise UdetError(
            f"the camera calibration is for {width}x{height} images, "
            f"but the image is {size[0]}x{size[1]}"
        )

    def _sensor_to_image(self) -> Floats:
        """Return the 3 x 3 map u' = (u + 0.5 - left) / binning - 0.5, and likewise for v."""
        to_image = np.diag([*np.reciprocal(self.binning, dtype=float), 1])
        to_image[:2, 2] = (0.5 - np.array(self.region[:2])) / self.binning - 0.5
        return to_image

    def _raw_model(self, matrix: Floats) -> CameraModel:
        if not any(self.distortion):
            return CameraModel(matrix)
        # Drivers pad the coefficients with zeros to a fixed length, or leave the last zeros out.
        used: tuple[float, ...] = tuple(np.trim_zeros(np.array(self.distortion), "b").tolist())
        counts = [n for n in _COEFFICIENT_COUNTS.get(self.distortion_model, ()) if n >= len(used)]
        if not counts:
            raise UdetError(
                f"the distortion model {self.distortion_model!r} with {len(self.distortion)} "
                "coefficients is not supported; rectify the image first"
            )
        distortion = used + (0.0,) * (counts[0] - len(used))
        return CameraModel(matrix, distortion, self.distortion_model in _FISHEYE_MODELS)


def _has_focal_length(matrix: Floats) -> bool:
    return bool(matrix[0, 0] > 0 and matrix[1, 1] > 0)


def _is_from_kitti2bag(k: Floats, size: tuple[int, int]) -> bool:
    """kitti2bag pairs KITTI's rectified images with the K and D of its larger raw ones."""
    widths, heights = _KITTI_RECTIFIED
    return size[0] in widths and size[1] in heights and abs(k[0, 2] - _KITTI_RAW_WIDTH / 2) < 25


class Scan(NamedTuple):
    """A lidar's points, for one image."""

    points: Floats
    """M x 3 float32, in metres in its own frame. Misses may be NaN or zeros."""
    frame_id: str
    to_optical: Floats
    """4 x 4: that frame's pose in the camera's optical frame."""
    lag_s: float = 0
    """The image's stamp less the scan's."""


class Depth(NamedTuple):
    """A depth image that is registered to the camera, at any resolution."""

    metres: Floats
    """H x W distances along z. Where they are unknown, 0 or not finite."""
    lag_s: float = 0


@dataclass(frozen=True)
class Frame:
    """One image, and what is known about its camera."""

    image: Image
    """H x W x 3 uint8, BGR."""
    stamp: int = 0
    """When it was taken, in nanoseconds."""
    frame_id: str = "camera"
    """The name of its optical frame."""
    name: str = ""
    """Its file's stem, or its number in a bag or a video."""
    camera: CameraInfo | None = None
    extrinsics: Extrinsics | None = None
    arrival: int | None = None
    """When it was received, in nanoseconds on any steady clock. It stands in for a stuck stamp."""
    pose: Pose | None = None
    ranges: Scan | Depth | None = None
    remarks: tuple[str, ...] = ()
    """Why a pose or ranges that were sent cannot be used."""
