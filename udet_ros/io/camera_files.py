"""Camera calibration files: KITTI's, and the YAML that ROS's calibrator writes."""

from collections.abc import Callable
from pathlib import Path

from pydantic import ConfigDict, NonNegativeInt

from udet_ros.io.kitti import CalibrationFile
from udet_ros.structures.camera import CameraInfo
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_yaml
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
    if path.suffix.lower() not in (".yaml", ".yml"):
        return CalibrationFile(path).camera()
    file = _RosCalibration.checked(read_yaml(path), path)
    if (len(file.camera_matrix.data), len(file.projection_matrix.data)) != (9, 12):
        raise UdetError(f"{path}: camera_matrix needs 9 numbers and projection_matrix 12")
    return CameraInfo(
        (file.image_width, file.image_height),
        file.projection_matrix.data,
        file.camera_matrix.data,
        file.distortion_coefficients.data,
        file.distortion_model,
    )
