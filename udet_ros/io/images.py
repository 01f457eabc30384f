"""Image files."""

import re
from pathlib import Path

import cv2

from udet_ros.arrays import Image
from udet_ros.errors import UdetError
from udet_ros.messages.images import decode_file

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def list_images(folder: Path) -> dict[str, Path]:
    """Return a folder's images by file stem, with `2` before `10`. Hidden files are skipped."""
    images: dict[str, Path] = {}
    for path in sorted(folder.iterdir(), key=_natural_order):
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith("."):
            if path.stem in images:
                raise UdetError(f"{images[path.stem]} and {path} are both frame {path.stem}")
            images[path.stem] = path
    return images


def read_image(path: Path) -> Image:
    """Read an image file as H x W x 3 BGR."""
    try:
        return decode_file(path.read_bytes())
    except UdetError as error:
        raise UdetError(f"{path}: {error}") from error


def write_image(path: Path, image: Image) -> None:
    """Write H x W x 3 BGR in the format that the suffix names."""
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def _natural_order(path: Path) -> list[str]:
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)]
