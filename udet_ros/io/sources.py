"""Any source of frames, by its path."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from udet_ros.io.camera_files import camera_lookup
from udet_ros.io.frame_source import (
    DEFAULT_FPS,
    FIRST_STAMP,
    ReadErrors,
    Source,
    image_frames,
    is_bag_file,
)
from udet_ros.io.images import is_image, list_images
from udet_ros.io.kitti import CalibrationFile
from udet_ros.io.kitti_raw import Drive, is_drive, with_scan
from udet_ros.io.video import open_video
from udet_ros.structures.camera import Frame
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)


def open_source(
    path: Path,
    *,
    topic: str | None = None,
    fps: float | None = None,
    calib: Path | None = None,
    points: Path | None = None,
    fixed_frame: str = "",
) -> Source:
    """Open an image, a folder of images, a video, a KITTI raw drive, or a ROS 1 or ROS 2 bag.

    Args:
        path: The file or folder.
        topic: A bag's image topic, if it has several.
        fps: The frame rate of a folder. Without it, the images are taken as unrelated.
        calib: A calibration that replaces the source's own; see `camera_lookup`.
        points: A folder with a Velodyne scan, `NAME.bin`, for some or all of the frames.
        fixed_frame: The frame of a bag's poses, as in `CameraSettings`.
    """
    source = _open(path, topic, fps, fixed_frame)
    if calib is None:
        if points:
            raise UdetError("--points needs --calib, with KITTI's transform from lidar to camera")
        return source
    if points and not any(points.glob("*.bin")):
        raise UdetError(f"there are no .bin scans in {points}")
    camera_of = camera_lookup(calib)

    def frames() -> Iterator[Frame]:
        for frame in source.frames():
            frame = replace(frame, camera=camera_of(frame.name))
            if points:
                file = calib / f"{frame.name}.txt" if calib.is_dir() else calib
                to_optical = CalibrationFile(file).lidar_to_camera().as_matrix()
                frame = with_scan(frame, points / f"{frame.name}.bin", to_optical, source.errors)
            yield frame

    return replace(source, frames=frames)


def _open(path: Path, topic: str | None, fps: float | None, fixed_frame: str) -> Source:
    if not path.exists():
        raise UdetError(f"{path} does not exist")
    files = list(path.iterdir()) if path.is_dir() else [path]
    lost_its_files = (path / "metadata.yaml").exists() and not any(map(is_image, files))
    if any(map(is_bag_file, files)) or (lost_its_files and not is_drive(path)):
        from udet_ros.io.bag_source import open_bag

        return open_bag(path, topic, fixed_frame)
    if topic:
        raise UdetError(f"a topic was given, but {path} is not a bag")
    if is_drive(path):
        return Drive(path).source()
    if path.is_file() and not is_image(path):
        return open_video(path)
    images = list(list_images(path).values()) if path.is_dir() else files
    if not images:
        drives = ", ".join(sorted(file.name for file in files if is_drive(file)))
        hint = f"; name one of its drives: {drives}" if drives else ""
        raise UdetError(f"{path} holds no images, and is not a KITTI raw drive or a bag{hint}")
    others = [f for f in files if not (is_image(f) or f.name.startswith("."))]
    if others:
        _log.info("passing over %d entries that are not images, such as %s", len(others), others[0])
    stamps = [FIRST_STAMP + round(n * 1e9 / (fps or DEFAULT_FPS)) for n in range(len(images))]
    errors = ReadErrors()
    return Source(
        lambda: image_frames(images, stamps, errors), len(images), errors, timed=bool(fps)
    )
