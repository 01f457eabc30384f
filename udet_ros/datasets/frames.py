"""Labelled frames, whatever format they came in."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from udet_ros.io.images import natural_order
from udet_ros.structures.annotations import Annotations, road_names
from udet_ros.structures.camera import CameraInfo, Scan
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Bools
from udet_ros.utils.errors import UdetError

_STRETCHES = 10


class NoSuchSplitError(UdetError):
    """The data set does not define the split that was asked for."""


@dataclass(frozen=True, eq=False)
class LabelSet:
    """The data set that a frame is from, and what its labels say of a model's classes."""

    name: str = ""
    weight: float = 1
    """Relative to the other sets of a mixture, whatever their sizes."""
    meanings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each label name that the set uses, the classes that such an object may be, all in lower
    case. Empty if the set labels every class by its own name."""

    def accepts(self, label_names: Iterable[str], classes: Sequence[str]) -> Bools:
        """Return L x C marks of the classes that each label may rightly be detected as."""
        aliases = list(zip(map(str.lower, classes), road_names(classes), strict=True))
        meanings = [self.meanings.get(name.lower(), (name.lower(),)) for name in label_names]
        marks = [
            [own in meaning or ours in meaning for own, ours in aliases] for meaning in meanings
        ]
        return np.array(marks, bool).reshape(len(meanings), len(classes))

    def labels(self, classes: Sequence[str]) -> Bools:
        """Mark the C classes that the set labels. Others may be in view without a label."""
        return np.asarray(self.accepts(self.meanings or classes, classes).any(axis=0))


@dataclass(frozen=True)
class LabelledFrame:
    """An image file and its labels."""

    name: str
    image: Path
    objects: Annotations
    recording: str = ""
    """The drive or video that the frame is from. Empty if that is unknown."""
    camera: CameraInfo | None = None
    extrinsics: Extrinsics | None = None
    dataset: LabelSet = LabelSet()
    read_scan: Callable[[], Scan] | None = None

    @cached_property
    def drive(self) -> str:
        """What two splits must not share: the recording, or else a digest of the image."""
        return self.recording or hashlib.sha256(self.image.read_bytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Split:
    """The frames of one split."""

    frames: list[LabelledFrame]
    classes: tuple[str, ...]
    undivided: bool = False
    """Whether its data set has no splits, and so gives these same frames under any name."""

    @property
    def drives(self) -> list[str]:
        """Each frame's drive, once."""
        return sorted({frame.drive for frame in self.frames})


def sequences(frames: Sequence[LabelledFrame]) -> list[str]:
    """Name a group for each frame, such that near copies of a frame fall in the same group.

    The group is the recording. Frames of a set that names none are cut into ten stretches in the
    order of their file names, since frames that were taken from a video sort in time.
    """
    groups = [frame.recording for frame in frames]
    for dataset in {frame.dataset for frame in frames}:
        unknown = [i for i, f in enumerate(frames) if f.dataset is dataset and not f.recording]
        unknown.sort(key=lambda i: (frames[i].image.parent, natural_order(frames[i].image)))
        for rank, index in enumerate(unknown):
            groups[index] = f"{dataset.name} stretch {rank * _STRETCHES // len(unknown)}"
    return groups
