"""Any labelled data set, by its path and the name of a split."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from udet_ros.datasets.bdd100k import BDD100K_IMAGES, read_bdd100k
from udet_ros.datasets.coco import read_coco
from udet_ros.datasets.frames import LabelSet, NoSuchSplitError, Split
from udet_ros.datasets.kitti import find, read_kitti
from udet_ros.datasets.mixture import read_mixture
from udet_ros.datasets.yolo import class_file, read_yolo, read_yolo_folder
from udet_ros.structures.annotations import UNSCORED
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_yaml

_log = logging.getLogger(__name__)

_YAML = (".yaml", ".yml")


def read_split(path: Path, split: str) -> Split:
    """Read a mixture of sets, or one set: KITTI, BDD100K, YOLO or COCO."""
    if path.suffix.lower() in _YAML and path.is_file() and "sets" in read_yaml(path):
        return read_mixture(path, split, _read_set)
    found = _read_set(path, split)
    own_names = {name.lower(): (name.lower(),) for name in found.classes}
    dataset = LabelSet(path.resolve().name, meanings=own_names)
    return replace(found, frames=[replace(frame, dataset=dataset) for frame in found.frames])


def check_labels(split: Split, classes: Sequence[str]) -> None:
    """Refuse a split with no label of a model's classes, and name the labels of other classes."""
    counted, unscored = 0, [name.lower() for name in UNSCORED]
    foreign: Counter[str] = Counter()
    for frame in split.frames:
        names = frame.objects.names
        accepted = frame.dataset.accepts(names, classes).any(axis=1)
        counted += int(accepted.sum())
        foreign.update(name for name in names[~accepted].tolist() if name not in unscored)
    listed = ", ".join(f"{name} ({count})" for name, count in foreign.most_common())
    remedy = f"map them to {', '.join(classes)} in a mixture, as config/road.yaml does"
    if not counted:
        cause = f"they are {listed}; {remedy}" if foreign else "it has none"
        raise UdetError(f"no label of the split is of the model's classes: {cause}")
    if foreign:
        _log.warning("these labels are of no class, and do not count: %s; %s", listed, remedy)


def refuse_overlap(split: Split, name: str, others: Iterable[str], use: str) -> None:
    """Refuse a split that shares a drive, or an image, with frames put to another `use`."""
    drives = set(others)
    if shared := [frame for frame in split.frames if frame.drive in drives]:
        raise UdetError(
            f"the split {name} overlaps {use}: {len(shared)} of its frames, such as "
            f"{shared[0].image}, are the same images or from the same drives ({shared[0].drive})"
        )


def _read_set(path: Path, split: str) -> Split:
    if not path.exists():
        raise UdetError(f"there is no data set at {path}")
    if path.is_dir() and (find(path, "training/image_2") or find(path, "training/label_2")):
        found = read_kitti(path, split)
    elif (path / BDD100K_IMAGES).is_dir():
        found = read_bdd100k(path, split)
    else:
        file = _label_file(path, split) if path.is_dir() else path
        if file.suffix.lower() in _YAML:
            found = read_yolo(file, split)
        elif file == class_file(file.parent):
            found = read_yolo_folder(file)
        else:
            found = read_coco(file, undivided=file == path)
    if not found.frames:
        raise NoSuchSplitError(f"the split {split} of {path} has no frames")
    return found


def _label_file(folder: Path, split: str) -> Path:
    manifests = [file for file in folder.iterdir() if file.suffix.lower() in _YAML]
    if not manifests and (names := class_file(folder)):
        return names
    files = manifests or [
        file
        for pattern in ("*.json", "*/*.json")
        for file in folder.glob(pattern)
        if split in str(file.relative_to(folder))
        and not file.name.startswith(("captions_", "person_keypoints_"))
    ]
    if len(files) != 1:
        raise (UdetError if files else NoSuchSplitError)(
            f"{folder} must hold KITTI's training/image_2, BDD100K's {BDD100K_IMAGES}, one YOLO "
            f".yaml or classes.txt, or one COCO .json with {split!r} in its name; "
            f"found {', '.join(map(str, sorted(files))) or 'none'}"
        )
    return files[0]
