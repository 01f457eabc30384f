"""Labelled frames in YOLO's layout: a `data.yaml`, and `labels/` beside `images/`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml
from pydantic import ConfigDict

from udet_ros.datasets.frames import LabelledFrame, NoSuchSplitError, Split
from udet_ros.io.images import is_image, natural_order, read_image, write_image
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.detections import Detections
from udet_ros.utils.arrays import Image
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import numbered_lines, read_numbers, read_yaml
from udet_ros.utils.schema import Schema

_MAX_SHARE = 1.01


class _Manifest(Schema):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)
    names: list[str] | dict[int, str]
    path: str = "."
    sources: str | list[str]


def read_yolo(manifest: Path, split: str) -> Split:
    """Read a split that the manifest gives as folders of images or as lists of them."""
    values = read_yaml(manifest)
    if not values.get(split):
        raise NoSuchSplitError(f"there is no split {split}: {manifest} has no `{split}:` line")
    fields = _Manifest.checked(values | {"sources": values[split]}, manifest)
    names = fields.names if isinstance(fields.names, dict) else dict(enumerate(fields.names))
    root = manifest.parent / fields.path
    images: list[Path] = []
    for entry in [fields.sources] if isinstance(fields.sources, str) else fields.sources:
        # Roboflow's exports start with `../` though the folders are beside the manifest.
        places = (root / entry, manifest.parent / entry.removeprefix("../"))
        source = next((place for place in places if place.exists()), None)
        if source is None:
            raise UdetError(f"{manifest}: {places[0]} does not exist")
        if source.is_dir():
            images += sorted(filter(is_image, source.rglob("*")), key=natural_order)
        else:
            images += [source.parent / line for _, line in numbered_lines(source)]
    frames = [LabelledFrame(image.stem, image, _objects(image, names)) for image in images]
    return Split(frames, tuple(dict.fromkeys(names.values())))


def write_manifest(folder: Path, classes: Sequence[str]) -> None:
    """Start a data set whose one split is `train`. Tools read the names from either file."""
    for part in ("images", "labels"):
        (folder / part / "train").mkdir(parents=True)
    fields = {"train": "images/train", "names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(fields))
    (folder / "classes.txt").write_text("\n".join(classes) + "\n", encoding="utf-8")


def write_example(folder: Path, name: str, image: Image, detections: Detections) -> None:
    """Add an image to such a data set, with detections as its labels."""
    write_image(folder / "images" / "train" / f"{name}.png", image)
    low, high = np.hsplit(detections.boxes / (image.shape[1::-1] * 2), 2)
    rows = np.column_stack([detections.class_ids, (low + high) / 2, high - low])
    np.savetxt(folder / "labels" / "train" / f"{name}.txt", rows, ["%d", *["%.6f"] * 4])


def _objects(image: Path, names: dict[int, str]) -> Annotations:
    """An image without a label file shows no object."""
    before, found, after = image.absolute().as_posix().rpartition("/images/")
    path = Path(f"{before}/labels/{after}" if found else after).with_suffix(".txt")
    labels, boxes = [], []
    for place, line in numbered_lines(path) if path.exists() else ():
        number, *shares = read_numbers(place, line.split())
        if len(shares) != 4 or not all(0 <= share <= _MAX_SHARE for share in shares):
            raise UdetError(f"{place}: a label is a class, then x, y, width, height from 0 to 1")
        if number not in names:
            raise UdetError(f"{place}: `names` has no class {number:g}")
        centre, half = np.array(shares[:2]), np.array(shares[2:]) / 2
        labels.append(names[int(number)])
        boxes.append([*centre - half, *centre + half])
    size = read_image(image).shape[1::-1] if boxes else (0, 0)
    return Annotations.flat(labels, np.reshape(boxes, (-1, 4)) * (size * 2))
