"""Image files."""

import re
from pathlib import Path

import cv2

from udet_ros.messages.images import decode_file
from udet_ros.utils.arrays import Image
from udet_ros.utils.errors import UdetError

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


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


def write_image(path: Path, image: Image) -> None:
    """Write H x W x 3 BGR in the format that the suffix names."""
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def natural_order(path: Path) -> list[str]:
    """Return a sort key that puts `2` before `10`."""
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)]
