"""Image files."""

import re
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL.ExifTags import Base

from udet_ros.messages.images import decode_file, open_header
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


class ImageSize(NamedTuple):
    """What an image file's header says. Decoding turns the pixels upright."""

    stored: tuple[int, int]
    """Width and height, in pixels."""
    orientation: int
    """EXIF's, from 1 to 8. From 5 on, stored rows are upright columns."""

    @property
    def upright(self) -> tuple[int, int]:
        """The width and height of the decoded image."""
        return self.stored[::-1] if self.orientation >= 5 else self.stored

    def turned_upright(self, boxes: Floats) -> Floats:
        """Take N x 4 boxes from the stored pixels to the decoded image's."""
        if self.orientation >= 5:
            boxes = boxes[:, [1, 0, 3, 2]]
        (left, top, right, bottom), (width, height) = boxes.T, self.upright
        if self.orientation in (2, 3, 6, 7):
            left, right = width - right, width - left
        if self.orientation in (3, 4, 7, 8):
            top, bottom = height - bottom, height - top
        return np.column_stack([left, top, right, bottom])


def is_image(path: Path) -> bool:
    """Tell an image by its name. Hidden files, such as macOS's `._` ones, are not images."""
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def list_images(folder: Path) -> dict[str, Path]:
    """Return a folder's images by file stem, with `2` before `10`."""
    images: dict[str, Path] = {}
    for path in sorted(folder.iterdir(), key=natural_order):
        if is_image(path):
            if path.stem in images:
                raise UdetError(f"{images[path.stem]} and {path} are both frame {path.stem}")
            images[path.stem] = path
    return images


def read_image(path: Path) -> Image:
    """Read an image file as H x W x 3 BGR."""
    try:
        return decode_file(path.read_bytes())
    except (UdetError, OSError) as error:
        raise UdetError(f"{path}: {error}") from error


def read_size(path: Path) -> ImageSize:
    """Read an image's size without decoding it."""
    try:
        with path.open("rb") as file:
            header = open_header(file)
            # Asked for EXIF data that is not in a PNG's header, Pillow decodes the whole file.
            tags = header.getexif() if header.format != "PNG" or "exif" in header.info else {}
            return ImageSize(header.size, tags.get(Base.Orientation, 1))
    except (UdetError, OSError) as error:
        raise UdetError(f"{path}: {error}") from error


def write_image(path: Path, image: Image) -> None:
    """Write H x W x 3 BGR in the format that the suffix names."""
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def natural_order(path: Path) -> list[str]:
    """Return a sort key that puts `2` before `10`, and the time `7.15` before `7.2`."""
    if re.fullmatch(r"\d+\.\d+", path.stem):
        seconds, fraction = path.stem.split(".")
        return ["", seconds.zfill(24), ".", fraction]
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)]
