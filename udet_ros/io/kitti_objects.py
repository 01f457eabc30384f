"""Labelled frames in the layout of KITTI's object benchmark."""

import csv
from dataclasses import dataclass
from pathlib import Path

from udet_ros.errors import UdetError
from udet_ros.files import numbered_lines, read_text
from udet_ros.io.images import list_images
from udet_ros.io.kitti_calibration import CalibrationFile
from udet_ros.io.kitti_labels import Objects, read_objects


@dataclass(frozen=True)
class LabelledFrame:
    """An image file and its labels."""

    name: str
    image: Path
    objects: Objects
    drive: str
    """The recording that the frame is from, or the frame's name if that is unknown."""
    focal_length: float | None
    """In pixels. None without a calibration file."""


def read_split(root: Path, split: str) -> list[LabelledFrame]:
    """Read the frames that `ROOT/ImageSets/SPLIT.txt` lists, from `ROOT/training`."""
    folder = root / "training" / "image_2"
    if not folder.is_dir():
        raise UdetError(f"{root} is not in KITTI's layout: {folder} is missing")
    images, drives = list_images(folder), _drives(root / "ImageSets" / "drives.csv")
    listing = root / "ImageSets" / f"{split}.txt"
    frames: dict[str, LabelledFrame] = {}
    for place, name in numbered_lines(listing):
        if name not in images:
            raise UdetError(f"{place}: {folder} has no image named {name!r}")
        if name in frames:
            raise UdetError(f"{place}: frame {name} is listed twice")
        objects = read_objects(root / "training" / "label_2" / f"{name}.txt")
        camera = root / "training" / "calib" / f"{name}.txt"
        focal = CalibrationFile(camera).matrix("P2", 3, 4)[0, 0] if camera.exists() else None
        frames[name] = LabelledFrame(name, images[name], objects, drives.get(name, name), focal)
    if not frames:
        raise UdetError(f"{listing} lists no frames")
    return list(frames.values())


def _drives(path: Path) -> dict[str, str]:
    if not path.exists():
        return {}
    rows = csv.DictReader(read_text(path).splitlines())
    if not {"id", "raw_drive"} <= set(rows.fieldnames or ()):
        raise UdetError(f"{path} needs the comma-separated columns id and raw_drive")
    return {row["id"]: row["raw_drive"] for row in rows}
