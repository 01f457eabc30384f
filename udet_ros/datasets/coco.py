"""Labelled frames in COCO's JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ConfigDict, NonNegativeFloat

from udet_ros.datasets.frames import LabelledFrame, Split
from udet_ros.io.images import ImageSize, read_size
from udet_ros.structures.annotations import Annotations
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_json
from udet_ros.utils.schema import Schema

_OVERHANG = 1.03
"""A box fits an image if it ends within this many times its sides."""


class _Entry(Schema):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)


class _Picture(_Entry):
    id: str
    file_name: str
    width: int | None = None
    height: int | None = None
    video_id: str | None = None


class _Category(_Entry):
    id: str
    name: str
    supercategory: str | None = None


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: tuple[float, float, NonNegativeFloat, NonNegativeFloat]
    iscrowd: bool = False


class _File(_Entry):
    images: list[_Picture]
    annotations: list[_Annotation]
    categories: list[_Category]


class _Misfit(NamedTuple):
    """A frame whose entry declares another size than its image has."""

    frame: LabelledFrame
    declared: tuple[int, int]
    size: ImageSize


def read_coco(path: Path, *, undivided: bool) -> Split:
    """Read one annotation file. Crowds become DontCare regions."""
    contents = _File.checked(read_json(path), path)
    _refuse_repeats(path, "image id", (picture.id for picture in contents.images))
    _refuse_repeats(path, "category id", (category.id for category in contents.categories))
    names = _class_names(contents)
    known, by_image = {picture.id for picture in contents.images}, defaultdict(list)
    for number, entry in enumerate(contents.annotations):
        if entry.category_id not in names or entry.image_id not in known:
            raise UdetError(f"{path}: annotation {number} names an unknown category or image")
        by_image[entry.image_id].append(entry)

    frames, misfits, folders = [], [], _image_folders(path)
    for picture in contents.images:
        image, entries = _find_image(path, folders, picture.file_name), by_image[picture.id]
        boxes = np.array([entry.bbox for entry in entries], float).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = ["DontCare" if entry.iscrowd else names[entry.category_id] for entry in entries]
        recording = f"video {picture.video_id}" if picture.video_id else ""
        frames.append(LabelledFrame(image.stem, image, Annotations.flat(labels, boxes), recording))
        if entries and picture.width and picture.height:
            declared, size = (picture.width, picture.height), read_size(image)
            if declared != size.upright:
                misfits.append(_Misfit(frames[-1], declared, size))
    _refuse_repeats(path, "image", (frame.image for frame in frames))
    if misfits:
        _move_boxes_to_images(path, misfits)
    return Split(frames, tuple(dict.fromkeys(names.values())), undivided)


def _refuse_repeats(path: Path, kind: str, values: Iterable[object]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise UdetError(f"{path} lists the {kind} {value} {count} times")


def _class_names(contents: _File) -> dict[str, str]:
    """Return names by id, without the unused parent of all classes that Roboflow lists first."""
    used = {entry.category_id for entry in contents.annotations}
    parents = {category.supercategory for category in contents.categories}
    return {
        category.id: category.name
        for category in contents.categories
        if category.id in used or category.supercategory != "none" or category.name not in parents
    }


def _image_folders(path: Path) -> list[Path]:
    """`annotations/instances_val2017.json` goes with `val2017/`, and others with `images/`."""
    split = path.stem.rpartition("_")[2]
    bases, inner = (path.parent, path.resolve().parent.parent), (split, f"images/{split}", "images")
    return [base / name for base in bases for name in (*inner, ".") if (base / name).is_dir()]


def _find_image(path: Path, folders: list[Path], file_name: str) -> Path:
    relative = Path(file_name.replace("\\", "/"))
    # Label Studio gives the path on its own server, of which only the name still holds.
    for name in (relative, relative.name):
        for folder in folders:
            if (folder / name).is_file():
                return folder / name
    raise UdetError(f"{path}: {relative} is not in {', '.join(map(str, folders))}")


def _move_boxes_to_images(path: Path, misfits: list[_Misfit]) -> None:
    """Put the boxes in their images' pixels, in place, if it is clear which size they follow.

    Images may have been resized after labelling, or labelled without their EXIF rotation. Or else
    only the declared sizes are wrong. Whichever size is wrong, some boxes will overflow it.
    """

    def fits(boxes: Floats, size: tuple[int, int]) -> bool:
        return bool((boxes[:, 2:] <= np.multiply(size, _OVERHANG)).all())

    follow_images = all(fits(one.frame.objects.boxes, one.size.upright) for one in misfits)
    follow_entries = all(fits(one.frame.objects.boxes, one.declared) for one in misfits)
    if follow_images == follow_entries:
        frame, declared, size = misfits[0]
        raise UdetError(
            "{}: {} is {}x{} pixels, but its entry says {}x{}, and the boxes of the {} such images "
            "fit {}; correct the entries' width and height".format(
                path,
                frame.image,
                *size.upright,
                *declared,
                len(misfits),
                "both" if follow_images else "neither",
            )
        )
    if follow_entries:
        for frame, declared, size in misfits:
            boxes = frame.objects.boxes
            if declared == size.stored:
                boxes[:] = size.turned_upright(boxes)
            else:
                boxes *= np.tile(np.divide(size.upright, declared), 2)
