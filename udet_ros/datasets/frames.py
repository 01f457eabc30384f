"""Labelled frames, whatever format they came in."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from udet_ros.structures.annotations import Annotations
from udet_ros.structures.camera import CameraInfo
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.errors import UdetError


class NoSuchSplitError(UdetError):
    """The data set does not define the split that was asked for."""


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

    @cached_property
    def drive(self) -> str:
        """What two splits must not share: the recording, or else a digest of the image."""
        return self.recording or hashlib.sha256(self.image.read_bytes()).hexdigest()[:16]


@dataclass(frozen=True)
class Split:
    """The frames of one split."""

    frames: list[LabelledFrame]
    classes: tuple[str, ...]

    @property
    def drives(self) -> list[str]:
        """Each frame's drive, once."""
        return sorted({frame.drive for frame in self.frames})
