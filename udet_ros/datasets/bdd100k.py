"""Labelled frames in the layout of BDD100K's official download."""

import zlib
from pathlib import Path

import numpy as np
from pydantic import ConfigDict, Field

from udet_ros.datasets.frames import LabelledFrame, NoSuchSplitError, Split
from udet_ros.structures.annotations import Annotations
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_json
from udet_ros.utils.schema import Schema

BDD100K_IMAGES = "images/100k"

_LABEL_FILES = ("labels/det_20/det_{}.json", "labels/bdd100k_labels_images_{}.json")
"""The revised labels of 2020, and those of 2018."""
_CLASSES = (
    "person", "rider", "car", "truck", "bus", "train", "motor", "bike",
    "traffic light", "traffic sign",
)  # fmt: skip
_RENAMED = {"pedestrian": "person", "motorcycle": "motor", "bicycle": "bike"}
"""From 2020's names to 2018's, so that one class map serves both."""
_UNSCORED = ("other person", "other vehicle", "trailer")


class _Entry(Schema):
    model_config = ConfigDict(extra="ignore")


class _Box(_Entry):
    x1: float
    y1: float
    x2: float
    y2: float


class _Attributes(_Entry):
    occluded: bool = False
    crowd: bool = False


class _Label(_Entry):
    category: str
    box2d: _Box | None = None
    """Lanes and drivable areas have none."""
    attributes: _Attributes | None = None


class _Frame(_Entry):
    name: str = Field(min_length=1)
    labels: list[_Label] | None = None


def read_bdd100k(root: Path, split: str) -> Split:
    """Read `train`, or half of the official validation set's rides as `calib` or as `val`."""
    if split not in ("train", "calib", "val"):
        raise NoSuchSplitError(f"BDD100K has the splits train, calib and val, not {split}")
    official = "train" if split == "train" else "val"
    files = [root / name.format(official) for name in _LABEL_FILES]
    path = next((file for file in files if file.is_file()), None)
    if path is None:
        raise NoSuchSplitError(f"there is no split {split}: {files[0]} is missing")
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UdetError(f"{path} must hold a list of frames")
    frames = []
    for number, values in enumerate(entries):
        entry = _Frame.checked(values, f"{path}: frame {number}")
        ride = entry.name.partition("-")[0]
        if official == "val" and split != ("calib", "val")[zlib.crc32(ride.encode()) % 2]:
            continue
        image = root / BDD100K_IMAGES / official / entry.name
        if not image.is_file():
            raise UdetError(f"{path}: there is no image {image}")
        frames.append(LabelledFrame(image.stem, image, _annotations(entry), f"video {ride}"))
    return Split(frames, _CLASSES)


def _annotations(frame: _Frame) -> Annotations:
    names, boxes, occlusions = [], [], []
    for label in frame.labels or ():
        if box := label.box2d:
            attributes = label.attributes or _Attributes()
            unscored = attributes.crowd or label.category in _UNSCORED
            names.append("DontCare" if unscored else _RENAMED.get(label.category, label.category))
            boxes.append([box.x1, box.y1, box.x2, box.y2])
            occlusions.append(attributes.occluded)
    annotations = Annotations.flat(names, np.array(boxes, float))
    annotations.occlusions[:] = occlusions
    return annotations
