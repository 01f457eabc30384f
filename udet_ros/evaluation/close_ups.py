"""Recall of road users so near that they overflow the image, made by magnifying labelled ones.

Data sets hold few such views, and they are where a miss matters most.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from udet_ros.evaluation.average_precision import GROUPS, in_group
from udet_ros.evaluation.matching import MIN_IOU
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.boxes import ious, shares_inside
from udet_ros.structures.detections import CONFIDENT_SCORE, Result
from udet_ros.utils.arrays import Floats, Image

OVERFLOWS = {"vehicle": (1.05, 1.5), "person": (1.2, 2.0)}
"""The least and the greatest height of the magnified object, over the image's."""

_MIN_HEIGHT_SHARE = 0.2
"""Of the image's height. A smaller object would be a blur once magnified."""
_MAX_HIDDEN_SHARE = 0.1
_BORDER_PX = 2


def choose_subject(labels: Annotations, group: str, size: Sequence[int]) -> Floats | None:
    """Return the box of the group's tallest object that is large, whole and in plain view."""
    boxes = labels.boxes
    heights = boxes[:, 3] - boxes[:, 1]
    # Not every set labels occlusion. Of two overlapping objects, the nearer ends lower.
    behind = boxes[:, None, 3] < boxes[:, 3]
    hidden = (behind & (shares_inside(boxes, boxes) > _MAX_HIDDEN_SHARE)).any(axis=1)
    inside = (boxes[:, :2] > _BORDER_PX) & (boxes[:, 2:] < np.subtract(size, _BORDER_PX))
    suitable = np.flatnonzero(
        labels.named(GROUPS[group])
        & (heights >= _MIN_HEIGHT_SHARE * size[1])
        & (labels.occlusions == 0)
        & ~hidden
        & inside.all(axis=1)
    )
    return boxes[suitable[heights[suitable].argmax()]] if len(suitable) else None


def magnify(
    image: Image, box: Floats, group: str, random: np.random.Generator
) -> tuple[Image, Floats]:
    """Zoom in until the box overflows the image's height. Return that view and the box in it.

    The top and bottom of a vehicle are both cut off. A person loses their legs, as one does who
    stands at the bumper. The box is clipped to the view, which has the image's size.
    """
    size = np.array(image.shape[1::-1])
    zoom = random.uniform(*OVERFLOWS[group]) * size[1] / (box[3] - box[1])
    window = size / zoom
    left = (box[0] + box[2]) / 2 - random.uniform(0.35, 0.65) * window[0]
    if group == "vehicle":
        top = random.uniform(box[1], box[3] - window[1])
    else:
        top = box[1] - random.uniform(0, 0.15) * window[1]
    corner = np.clip([left, top], 0, size - window)
    warp = np.column_stack([zoom * np.eye(2), -zoom * corner + (zoom - 1) / 2])
    view = cv2.warpAffine(
        image, warp, size.tolist(), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return view, np.clip(zoom * (box - np.tile(corner, 2)), 0, np.tile(size, 2))


def is_found(result: Result, box: Floats, group: str) -> bool:
    """Say whether a confident detection of any class in the group matches the box."""
    detections = result.detections
    confident = detections.scores >= CONFIDENT_SCORE
    rows = confident & in_group(result.classes, group)[detections.class_ids]
    return bool((ious(detections.boxes[rows], box[None]) > MIN_IOU).any())
