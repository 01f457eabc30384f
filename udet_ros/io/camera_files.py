"""Camera calibration files: those of KITTI, OpenCV and Kalibr, and ROS's YAML."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import cv2
from pydantic import ConfigDict, NonNegativeInt

from udet_ros.io.kitti import CalibrationFile
from udet_ros.structures.camera import CameraInfo
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_text, read_yaml
from udet_ros.utils.schema import Schema


class _Matrix(Schema):
    model_config = ConfigDict(extra="ignore")
    data: tuple[float, ...]


class _RosCalibration(Schema):
    model_config = ConfigDict(extra="ignore")
    image_width: NonNegativeInt
    image_height: NonNegativeInt
    camera_matrix: _Matrix
    distortion_model: str = "plumb_bob"
    distortion_coefficients: _Matrix = _Matrix(data=())
    projection_matrix: _Matrix = _Matrix(data=(0,) * 12)


class _KalibrCamera(Schema):
    model_config = ConfigDict(extra="ignore")
    camera_model: Literal["pinhole"]
    intrinsics: tuple[float, float, float, float]
    distortion_model: Literal["radtan", "equidistant", "equi", "none"]
    distortion_coeffs: tuple[float, ...] = ()
    resolution: tuple[NonNegativeInt, NonNegativeInt]


def camera_lookup(path: Path) -> Callable[[str], CameraInfo]:
    """Return each frame's camera by the frame's name.

    `path` is a file, a KITTI date folder, or a folder with a `NAME.txt` for each frame.
    """
    if (path / "calib_cam_to_cam.txt").is_file():
        path /= "calib_cam_to_cam.txt"
    if path.is_dir():
        return lambda name: _read(path / f"{name}.txt")
    camera = _read(path)
    return lambda _name: camera


def _read(path: Path) -> CameraInfo:
    if not path.is_file():
        raise UdetError(f"there is no camera calibration at {path}")
    text = read_text(path)
    if "opencv-matrix" in text:
        values = _opencv_values(path, text)
    elif path.suffix.lower() in (".yaml", ".yml") and re.search(r"camera_matrix|intrinsics", text):
        values = read_yaml(path)
        if "cam0" in values:
            return _kalibr_camera(path, values)
    elif re.search(r"^\s*P(\d|_rect_)", text, re.MULTILINE):
        return CalibrationFile(path).camera()
    else:
        raise UdetError(
            f"{path} is not a camera calibration of KITTI, OpenCV or Kalibr, or the YAML of ROS's "
            "calibrator; `ros2 run camera_calibration_parsers convert ost.ini camera.yaml` makes "
            "that from its text file"
        )
    file = _RosCalibration.checked(values, path)
    if (len(file.camera_matrix.data), len(file.projection_matrix.data)) != (9, 12):
        raise UdetError(f"{path}: camera_matrix needs 9 numbers and projection_matrix 12")
    return CameraInfo(
        (file.image_width, file.image_height),
        file.projection_matrix.data,
        file.camera_matrix.data,
        file.distortion_coefficients.data,
        file.distortion_model,
    )


def _opencv_values(path: Path, text: str) -> dict[str, Any]:
    """Read the YAML, XML or JSON of OpenCV's calibration samples, as ROS's YAML would have it."""
    values: dict[str, Any] = {}
    try:
        storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
        for name in storage.root().keys():  # noqa: SIM118
            node = storage.getNode(name)
            if name in ("camera_matrix", "distortion_coefficients", "projection_matrix"):
                values[name] = {"data": node.mat().ravel().tolist()}
            elif node.isInt():
                values[name] = int(node.real())
            elif node.isString():
                values[name] = node.string()
    except (cv2.error, SystemError, AttributeError) as error:
        raise UdetError(
            f"{path} is a damaged OpenCV file, or has lines above its header"
        ) from error
    if values.get("fisheye_model"):
        values["distortion_model"] = "equidistant"
    return values


def _kalibr_camera(path: Path, cameras: dict[str, Any]) -> CameraInfo:
    if len(cameras) > 1:
        raise UdetError(f"{path} has several cameras; keep only the one in use, as cam0")
    camera = _KalibrCamera.checked(cameras["cam0"], path)
    fx, fy, cx, cy = camera.intrinsics
    model = "equidistant" if camera.distortion_model.startswith("equi") else "plumb_bob"
    matrix = fx, 0, cx, 0, fy, cy, 0, 0, 1
    return CameraInfo(camera.resolution, (0,) * 12, matrix, camera.distortion_coeffs, model)
