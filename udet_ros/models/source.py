"""The interface between a network and everything that follows it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.tensor_files import is_of_kind

IMPORTED_SUFFIXES = (".onnx", ".yaml", ".yml")


@dataclass(frozen=True)
class SourceOutput:
    """What a source makes of one image. The arrays are the caller's to keep."""

    candidates: Candidates
    """Before suppression, in input pixels. They may include background and leave the image."""
    letterbox: Letterbox
    """How input pixels relate to the image's."""
    resized_image: Image
    """The image at `letterbox.content_size`, which is checked for blindness."""
    maps: Mapping[str, Floats] = field(default_factory=dict)
    """Grids of rows x columns that span the whole input, padding included.

    | Name | Cell, px | Value |
    |---|---|---|
    | `heatmap` | 16 | The largest learned class variance of the boxes that touch the cell |
    | `coverage` | 8 | The logit that a road user covers the cell |
    | `blocked` | 16 | The logit that mud, a smear or glare hides the cell |
    | `inverted` | 16 | The logit that the cell is upside down or on its side |
    """
    scene_features: Floats | None = None
    """F numbers that describe the whole image, for the out-of-distribution check."""


class CandidateSource(Protocol):
    """Anything that proposes boxes with class probabilities. Threads may call it at once."""

    classes: tuple[str, ...]
    """The names of the columns of `Candidates.probabilities`."""
    has_variances: bool
    """Whether its candidates carry learned variances."""
    dense: bool = True
    """Whether it gives an object many boxes, whose spread is their redundancy."""
    scenery: Collection[str] = ()
    """Classes that are no obstacles. Any other's bearing is kept out of if it has no position."""
    digest: str
    """Identifies the model in reports and diagnostics, in hexadecimal."""
    backend: str
    """What runs it, such as `openvino int8 on cpu`."""
    warning: str = ""
    """Why it runs more slowly than this computer should allow. Empty if it does not."""
    provenance: Mapping[str, Any] = {}
    """How it was made. Evaluation refuses frames from its `training_drives`."""

    def __call__(self, image: Image) -> SourceOutput:
        """Propose candidates for H x W x 3 uint8 BGR."""


def is_imported(path: Path) -> bool:
    """Tell an ONNX detector, its description or its calibration from one of our model files."""
    return path.suffix.lower() in IMPORTED_SUFFIXES or is_of_kind(path, "calibration")
