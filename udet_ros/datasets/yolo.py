"""Labelled frames in YOLO's layout: a text file for each image, and a list of class names."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml
from pydantic import ConfigDict, Field

from udet_ros.datasets.frames import LabelledFrame, NoSuchSplitError, Split
from udet_ros.io.images import is_image, natural_order, read_size, write_image
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers, read_yaml
from udet_ros.utils.schema import Schema

_log = logging.getLogger(__name__)

_NAME_FILES = ("classes.txt", "obj.names")
_SLACK = 0.01
"""How far outside 0 to 1 a tool's rounding may leave a coordinate."""


class _Manifest(Schema):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)
    names: list[str] | dict[int, str] | None = None
    nc: int = Field(default=0, ge=0, le=10_000)
    kpt_shape: tuple[int, int] = (0, 0)
    path: str | None = None
    sources: str | list[str]


def class_file(folder: Path) -> Path | None:
    """Return the folder's list of class names, one to a line, if it has one."""
    return next((folder / name for name in _NAME_FILES if (folder / name).is_file()), None)


def read_yolo(manifest: Path, split: str) -> Split:
    """Read a split that a `data.yaml` gives as folders of images or as lists of them."""
    values = read_yaml(manifest)
    if not values.get(split):
        raise NoSuchSplitError(f"there is no split {split}: {manifest} has no `{split}:` line")
    fields = _Manifest.checked(values | {"sources": values[split]}, manifest)
    root = manifest.parent / (fields.path or ".")
    images: list[Path] = []
    for entry in [fields.sources] if isinstance(fields.sources, str) else fields.sources:
        source = _find(entry, [root, manifest.parent], manifest)
        if source.is_dir():
            images += _images_under(source)
        else:
            folders = [source.parent, root, manifest.parent]
            images += [_find(line, folders, place) for place, line in numbered_lines(source)]
    names = _class_names(fields, manifest)
    frames = _frames(images, names, keypoint_values=fields.kpt_shape[0] * fields.kpt_shape[1])
    # Ultralytics insists on a `val` line, so a set with no such frames repeats its `train` line.
    undivided = values.get("val") == values.get("train") and not values.get("calib")
    return Split(frames, tuple(dict.fromkeys(names.values())), undivided)


def read_yolo_folder(names_file: Path) -> Split:
    """Read every image at or below a list of class names, as labelling tools export them."""
    names = dict(enumerate(line for _, line in numbered_lines(names_file)))
    frames = _frames(_images_under(names_file.parent), names, keypoint_values=0)
    return Split(frames, tuple(dict.fromkeys(names.values())), undivided=True)


def write_manifest(folder: Path, classes: Sequence[str]) -> None:
    """Start an undivided data set. Tools read the names from either file."""
    for part in ("images", "labels"):
        (folder / part / "train").mkdir(parents=True)
    fields = {"train": "images/train", "val": "images/train", "names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(fields))
    (folder / "classes.txt").write_text("\n".join(classes) + "\n", encoding="utf-8")


def write_example(folder: Path, name: str, image: Image, detections: Detections) -> None:
    """Add an image to such a data set, with detections as its labels."""
    write_image(folder / "images" / "train" / f"{name}.png", image)
    low, high = np.hsplit(detections.boxes / (image.shape[1::-1] * 2), 2)
    rows = np.column_stack([detections.class_ids, (low + high) / 2, high - low])
    np.savetxt(folder / "labels" / "train" / f"{name}.txt", rows, ["%d", *["%.6f"] * 4])


def _class_names(fields: _Manifest, manifest: Path) -> dict[int, str]:
    if isinstance(fields.names, dict):
        return fields.names
    if fields.names:
        return dict(enumerate(fields.names))
    if names_file := class_file(manifest.parent):
        return dict(enumerate(line for _, line in numbered_lines(names_file)))
    if not fields.nc:
        raise UdetError(f"{manifest} needs `names`, the list of its classes")
    return {number: f"class_{number}" for number in range(fields.nc)}


def _find(entry: str, folders: Sequence[Path], origin: object) -> Path:
    """Find a listed path. Roboflow puts a needless `../` before it, and CVAT a `data/`."""
    entry = entry.replace("\\", "/")
    for relative in (entry, entry.removeprefix("../"), entry.removeprefix("data/")):
        for folder in folders:
            if (folder / relative).exists():
                return folder / relative
    raise UdetError(f"{origin}: {folders[0] / entry} does not exist")


def _images_under(folder: Path) -> list[Path]:
    images = filter(is_image, folder.rglob("*"))
    return sorted(images, key=lambda image: (image.parent, natural_order(image)))


def _frames(images: list[Path], names: dict[int, str], keypoint_values: int) -> list[LabelledFrame]:
    """Pair images with label files. As in Ultralytics, an image without one shows no object."""
    frames, bare = [], []
    for image in images:
        file = next(filter(Path.is_file, _label_places(image)), None)
        if file:
            labels, shares = _read_labels(file, names, keypoint_values)
            boxes = shares * (read_size(image).upright * 2)
        else:
            labels, boxes = [], np.empty((0, 4))
            bare.append(image)
        frames.append(LabelledFrame(image.stem, image, Annotations.flat(labels, boxes)))
    if bare:
        example = f"{bare[0]} would have {_label_places(bare[0])[0]}"
        if len(bare) == len(images):
            raise UdetError(f"none of the {len(images)} images has a label file: {example}")
        _log.warning(
            "%d of %d images have no label file, and count as empty: %s",
            len(bare),
            len(images),
            example,
        )
    return frames


def _label_places(image: Path) -> list[Path]:
    """Return where its labels may be: under `labels/` in place of `images/`, or beside it."""
    image = image.absolute()
    folders = [image.parent]
    if top := next((folder for folder in image.parents if folder.name.lower() == "images"), None):
        inner = image.parent.relative_to(top)
        folders[:0] = [top.with_name(name) / inner for name in ("labels", "Labels", "LABELS")]
    return [folder / f"{name}.txt" for folder in folders for name in (image.stem, image.name)]


def _read_labels(
    path: Path, names: dict[int, str], keypoint_values: int
) -> tuple[list[str], Floats]:
    """Return N names, and N x 4 corners as shares of the image. A polygon gives its bounds."""
    labels, boxes = [], []
    for place, line in numbered_lines(path):
        number, *values = read_numbers(place, line.split())
        if len(values) == 4 + keypoint_values:
            values = values[:4]
        in_range = all(-_SLACK <= value <= 1 + _SLACK for value in values)
        if len(values) < 4 or len(values) % 2 or not in_range:
            raise UdetError(
                f"{place}: a label is a class, then x, y, width, height or a polygon's corners, "
                "all from 0 to 1"
            )
        if number not in names:
            raise UdetError(f"{place}: `names` has no class {number:g}")
        points = np.reshape(values, (-1, 2))
        if len(points) == 2:
            centre, size = points
            points = np.array([centre - size / 2, centre + size / 2])
        labels.append(names[int(number)])
        boxes.append([*points.min(axis=0), *points.max(axis=0)])
    return labels, np.reshape(boxes, (-1, 4))
