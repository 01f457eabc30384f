"""Labelled frames in COCO's JSON."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, NonNegativeFloat

from udet_ros.datasets.frames import LabelledFrame, Split
from udet_ros.structures.annotations import Annotations
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_json
from udet_ros.utils.schema import Schema


class _Entry(Schema):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)


class _Picture(_Entry):
    id: str
    file_name: str
    video_id: str | None = None


class _Category(_Entry):
    id: str
    name: str


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, NonNegativeFloat, NonNegativeFloat]
    iscrowd: bool = False


class _File(_Entry):
    images: list[_Picture]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(path: Path) -> Split:
    """Read one annotation file. Crowds become DontCare regions."""
    contents = _File.checked(read_json(path), path)
    names = {category.id: category.name for category in contents.categories}
    known, by_image = {picture.id for picture in contents.images}, defaultdict(list)
    for number, entry in enumerate(contents.annotations):
        if entry.category_id not in names or entry.image_id not in known:
            raise UdetError(f"{path}: annotation {number} names an unknown category or image")
        by_image[entry.image_id].append(entry)

    # `annotations/instances_val2017.json` goes with `val2017/`, and other tools' with `images/`.
    split = path.stem.rpartition("_")[2]
    folders = [
        base / inner
        for base in (path.parent, path.resolve().parents[1])
        for inner in (split, f"images/{split}", "images", ".")
    ]
    frames = []
    for picture in contents.images:
        relative = picture.file_name.replace("\\", "/")
        image = next((at / relative for at in folders if (at / relative).is_file()), None)
        if image is None:
            raise UdetError(f"{path}: {relative} is not beside it, in images/ or in {split}/")
        entries = by_image[picture.id]
        boxes = np.array([entry.bbox for entry in entries], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = ["DontCare" if entry.iscrowd else names[entry.category_id] for entry in entries]
        recording = f"video {picture.video_id}" if picture.video_id else ""
        frames.append(LabelledFrame(image.stem, image, Annotations.flat(labels, boxes), recording))
    return Split(frames, tuple(dict.fromkeys(names.values())))
