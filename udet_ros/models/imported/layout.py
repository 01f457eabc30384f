"""What an ONNX detector's input and outputs mean, and decoding them into candidates."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat
from scipy.special import expit, softmax

from udet_ros.structures.detections import MAX_CANDIDATES, MIN_PROBABILITY, Candidates
from udet_ros.utils.arrays import Floats, Ints
from udet_ros.utils.errors import UdetError
from udet_ros.utils.schema import Schema

STRIDES = ((8, 16, 32), (8, 16, 32, 64))
"""Of the feature pyramids that YOLOs have, in pixels."""


class Layout(Schema):
    """The outputs, side by side, make a table with a row for each box: 4 numbers, then scores."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    classes: tuple[str, ...] = Field(min_length=1)
    """By column or id. An empty name marks one that is not in use, such as background."""
    outputs: tuple[str, ...] = Field(min_length=1)
    transposed: bool = False
    """Whether the outputs have a column for each box, and not a row."""
    boxes: Literal["centres", "corners", "yolox"] = "centres"
    """x, y, width, height; left, top, right, bottom; or offsets and log sizes, in cells."""
    normalised: bool = False
    """Whether boxes are shares of the input's sides, and not pixels."""
    scores: Literal["by_class", "objectness_first", "score_and_id"] = "by_class"
    activation: Literal["none", "sigmoid", "softmax"] = "none"
    extra_columns: int = Field(default=0, ge=0)
    """After the scores, such as mask coefficients or key points."""
    dense: bool = True
    """Whether an object gets many boxes. If not, there is no redundancy."""
    resize: Literal["centred", "top_left", "stretch"] = "centred"
    stride: int = Field(default=32, ge=1, le=256)
    """If the graph takes any size, its sides are multiples of this."""
    colour: Literal["rgb", "bgr"] = "rgb"
    mean: tuple[float, float, float] = (0, 0, 0)
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (255, 255, 255)
    """The network sees (grey level - mean) / deviation."""

    @property
    def names(self) -> tuple[str, ...]:
        """The classes that are in use."""
        return tuple(filter(None, self.classes))

    def table(self, outputs: Mapping[str, Floats]) -> Floats:
        """Return one image's outputs as A rows, or raise if they are not of this layout."""
        parts = [np.atleast_3d(outputs[name])[0] for name in self.outputs]
        parts = [part.T for part in parts] if self.transposed else parts
        scores = {"by_class": 0, "objectness_first": 1, "score_and_id": 2 - len(self.classes)}
        wanted = 4 + len(self.classes) + scores[self.scores] + self.extra_columns
        if (
            any(part.ndim != 2 or len(part) != len(parts[0]) for part in parts)
            or sum(part.shape[1] for part in parts) != wanted
        ):
            shapes = ", ".join(f"{name} {outputs[name].shape}" for name in self.outputs)
            raise UdetError(
                f"with {len(self.classes)} classes a box should have {wanted} numbers, but the "
                f"outputs are {shapes}"
            )
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def decode(self, outputs: Mapping[str, Floats], input_size: tuple[int, int]) -> Candidates:
        """Return the best candidates, in the input's pixels, with a column for each of `names`."""
        table = self.table(outputs)
        rows, probabilities = self._probabilities(table[:, 4 : table.shape[1] - self.extra_columns])
        boxes = table[rows, :4].astype(float)
        if self.boxes == "yolox":
            cells = grid_cells(input_size, len(table))
            if cells is None:
                raise UdetError(f"{len(table)} boxes do not fill YOLOX's grid")
            corners, strides = cells[rows, :2], cells[rows, 2:]
            boxes = np.hstack([boxes[:, :2] + corners, np.exp(boxes[:, 2:].clip(max=20))]) * strides
        if self.normalised:
            boxes *= input_size * 2
        if self.boxes != "corners":
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        return Candidates(boxes, probabilities)

    def _probabilities(self, columns: Floats) -> tuple[Ints, Floats]:
        """Return the K rows that are likeliest to be objects, and their K x C probabilities."""
        used = np.array([bool(name) for name in self.classes])
        if self.scores == "score_and_id":
            best = expit(columns[:, 0]) if self.activation == "sigmoid" else columns[:, 0]
            rows = _best_rows(best)
            class_ids = columns[rows, 1]
            if not np.isin(class_ids, np.arange(len(used))).all():
                raise UdetError(f"the network gave a class id that is not among its {len(used)}")
            return rows, (class_ids[:, None] == np.flatnonzero(used)) * best[rows, None]

        if self.activation != "none":
            columns = expit(columns) if self.activation == "sigmoid" else softmax(columns, axis=1)
        if self.scores == "objectness_first":
            rows = _best_rows(columns[:, 0])
            return rows, (columns[rows, :1] * columns[rows, 1:])[:, used]
        columns = columns if used.all() else columns[:, used]
        rows = _best_rows(columns.max(axis=1))
        return rows, columns[rows]


def _best_rows(scores: Floats) -> Ints:
    # A NaN fails every comparison, and would read as an empty road.
    if not ((scores > -0.01) & (scores < 1.01)).all():
        raise UdetError("the network gave scores that are not from 0 to 1")
    rows = np.flatnonzero(scores >= MIN_PROBABILITY)
    return rows[np.argsort(-scores[rows])[:MAX_CANDIDATES]]


@lru_cache(32)
def grid_cells(input_size: tuple[int, int], count: int) -> Floats | None:
    """Return the column, row and stride of each cell of a pyramid, if one has this many cells."""
    width, height = input_size
    for strides in STRIDES:
        cells = [
            (column, row, stride)
            for stride in strides
            for row in range(height // stride)
            for column in range(width // stride)
        ]
        if len(cells) == count:
            return np.array(cells, float)
    return None
