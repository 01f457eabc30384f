"""Labelled frames in the layout of KITTI's object benchmark."""

import csv
import zlib
from functools import partial
from pathlib import Path

from udet_ros.datasets.frames import LabelledFrame, NoSuchSplitError, Split
from udet_ros.io.images import list_images
from udet_ros.io.kitti import CAMERA_HEIGHT_M, CalibrationFile, read_annotations, read_scan
from udet_ros.models.ssd.architecture import KITTI_CLASSES
from udet_ros.structures.camera import Scan
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_text

_SPLIT_BY_TENTH = ("train",) * 7 + ("calib", "val", "val")


def find(root: Path, part: str) -> Path | None:
    """Find a part of the download, whether the archives unpacked together or a folder each."""
    return min(root.glob(part), default=None) or min(root.glob(f"*/{part}"), default=None)


def read_kitti(root: Path, split: str) -> Split:
    """Read the frames that `ImageSets/SPLIT.txt` lists. Without such lists, split by drive."""
    pictures, labels = find(root, "training/image_2"), find(root, "training/label_2")
    if not (pictures and labels):
        raise UdetError(f"{root} lacks KITTI's training/{'label_2' if pictures else 'image_2'}")
    images, drives = list_images(pictures), _drives(root)
    calibrations = find(root, "training/calib") or root / "training/calib"
    scans = find(root, "training/velodyne") or root / "training/velodyne"
    frames: dict[str, LabelledFrame] = {}
    for place, name in _listed(root, split, images, drives):
        if name not in images:
            raise UdetError(f"{place}: {pictures} has no image named {name!r}")
        if name in frames:
            raise UdetError(f"{place}: frame {name} is listed twice")
        optics, scan = calibrations / f"{name}.txt", scans / f"{name}.bin"
        frames[name] = LabelledFrame(
            name,
            images[name],
            read_annotations(labels / f"{name}.txt"),
            drives.get(name, ""),
            CalibrationFile(optics).camera() if optics.exists() else None,
            # Only KITTI's own drives were seen from KITTI's car.
            Extrinsics(CAMERA_HEIGHT_M) if drives.get(name, "").startswith("2011_") else None,
            read_scan=partial(_read_scan, scan, optics) if scan.exists() else None,
        )
    return Split(list(frames.values()), KITTI_CLASSES)


def _read_scan(path: Path, calibration: Path) -> Scan:
    return Scan(read_scan(path), "", CalibrationFile(calibration).lidar_to_camera().as_matrix())


def _listed(
    root: Path, split: str, images: dict[str, Path], drives: dict[str, str]
) -> list[tuple[str, str]]:
    """Return where each frame of a split is named, and its name."""
    if any(root.glob("ImageSets/*.txt")):
        listing = root / "ImageSets" / f"{split}.txt"
        if not listing.is_file():
            raise NoSuchSplitError(f"there is no split {split}: {listing} is missing")
        return list(numbered_lines(listing))
    if not drives:
        raise UdetError(
            f"{root} has no ImageSets/{split}.txt. Add it, or unpack KITTI's devkit_object.zip "
            "there, whose mapping lets the frames be split by drive"
        )
    return [
        (str(root), name)
        for name, drive in drives.items()
        if name in images and _SPLIT_BY_TENTH[zlib.crc32(drive.encode()) % 10] == split
    ]


def _drives(root: Path) -> dict[str, str]:
    """Return each frame's drive, from `ImageSets/drives.csv` or the devkit's mapping."""
    if (table := root / "ImageSets" / "drives.csv").exists():
        return _read_table(table)
    if mapping := find(root, "mapping/train_mapping.txt"):
        order = mapping.with_name("train_rand.txt")
        try:
            drives = [line.split()[1] for _, line in numbered_lines(mapping)]
            lines = read_text(order).replace(",", " ").split()
            return {f"{frame:06d}": drives[int(line) - 1] for frame, line in enumerate(lines)}
        except (IndexError, ValueError) as error:
            raise UdetError(f"{order} does not fit {mapping}: {error}") from error
    return {}


def _read_table(path: Path) -> dict[str, str]:
    """Read `drives.csv` as a spreadsheet may have saved it, even without the ids' zeros."""
    lines = read_text(path).splitlines()
    header = next(filter(str.strip, lines), "")
    table = csv.reader(lines, delimiter=max(",;\t", key=header.count), skipinitialspace=True)
    rows = ([cell.strip() for cell in row] for row in table if "".join(row).strip())
    columns = [name.lower() for name in next(rows, [])]
    if not {"id", "raw_drive"} <= set(columns):
        raise UdetError(f"{path} must start with a line that names the columns id and raw_drive")
    drives = {}
    for row in rows:
        cells = dict(zip(columns, row, strict=False))
        if not (cells.get("id") and cells.get("raw_drive")):
            raise UdetError(f"{path}:{table.line_num}: a row needs both an id and a raw_drive")
        drives[cells["id"].removesuffix(".0").zfill(6)] = cells["raw_drive"]
    return drives
