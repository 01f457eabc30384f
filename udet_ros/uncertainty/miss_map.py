"""The miss map: the probability that a place shows a road user that no confident detection covers.

It is zero inside each published detection that scores `CONFIDENT_SCORE` or more. Elsewhere it is a
logistic regression on `miss_features`. Two of those sum over detections i, of score s_i:

    presence(x, y) = sum of s_i P(left_i < x < right_i) P(top_i < y < bottom_i)

where each edge is logistic with its own deviation. Over weak detections, that marks objects that
were nearly found. Over confident ones, it marks the parts that their boxes may have cut off.
"""

import math
from collections.abc import Mapping

import cv2
import numpy as np
from scipy.special import expit

from udet_ros.structures.calibration import MissFeature
from udet_ros.structures.detections import Detections
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.heatmap import REDUCTION, map_shape
from udet_ros.utils.arrays import Bools, Floats

_LEAST_PRESENCE = 1e-3
_LOGIT_LIMIT = 10.0


def miss_features(
    coverage: Floats, found: Detections, covering: Bools, letterbox: Letterbox
) -> dict[MissFeature, Floats]:
    """Return float32 grids over the image, with a cell for every 4 x 4 of the network's pixels.

    Args:
        coverage: The source's logits that a road user is there, over its whole input.
        found: N detections with no score cut, in the image's pixels.
        covering: N marks of those that are published and confident.
        letterbox: How the image lies in the input.
    """
    rows, columns = map_shape(letterbox.content_size)
    whole = cv2.resize(
        coverage.clip(-_LOGIT_LIMIT, _LOGIT_LIMIT), map_shape(letterbox.input_size)[::-1]
    )
    logits = np.asarray(whole[:rows, :columns], np.float32)

    cell_px = REDUCTION * np.array(letterbox.zoom * 2)
    edges, deviations = found.boxes / cell_px, found.edge_deviations / cell_px
    across = _between(columns, edges[:, 0::2], deviations[:, 0::2])
    down = _between(rows, edges[:, 1::2], deviations[:, 1::2])
    down *= found.scores[:, None]

    def log_presence(marks: Bools) -> Floats:
        # Row by row, since one large matrix product would wake BLAS's threads.
        presence = np.ascontiguousarray(down[marks].T)[:, None] @ across[marks]
        return np.log(presence[:, 0] + _LEAST_PRESENCE)

    confident = log_presence(covering)
    return {
        "coverage": logits,
        "weak": log_presence(~covering),
        "confident": confident,
        # Beside a confident detection, the coverage is mostly that object's.
        "coverage_by_confident": logits * confident,
    }


def miss_map(
    features: Mapping[MissFeature, Floats],
    weights: Mapping[MissFeature, float],
    bias: float,
    covered: Floats,
    image_size: tuple[int, int],
) -> Floats:
    """Return the map at a quarter of the image's sides, given the N x 4 boxes that are covered."""
    logits = sum((weight * features[name] for name, weight in weights.items()), start=bias)
    probabilities = at_map_size(1 / (1 + np.exp(-logits)), image_size)
    for rows, columns in cells_inside(covered):
        probabilities[rows, columns] = 0
    return probabilities


def box_coverages(coverage: Floats, boxes: Floats, input_size: tuple[int, int]) -> Floats:
    """Return the mean probability, from a grid of logits over the input, in each of N x 4 boxes."""
    sums = cv2.integral(expit(coverage))
    cells = boxes * coverage.shape[1] / input_size[0]
    left, top = np.floor(cells[:, :2]).astype(int).T
    right, bottom = np.minimum(np.ceil(cells[:, 2:]), coverage.shape[::-1]).astype(int).T
    totals = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return np.asarray(totals / ((right - left) * (bottom - top)))


def at_map_size(grid: Floats, image_size: tuple[int, int]) -> Floats:
    """Resample a grid that spans the image to a quarter of the image's sides, as float32."""
    return np.asarray(cv2.resize(grid, map_shape(image_size)[::-1]), np.float32)


def cells_inside(boxes: Floats) -> list[tuple[slice, slice]]:
    """Return the rows and columns of the map's cells whose centres lie in each of N x 4 boxes."""
    corners = np.rint(boxes / REDUCTION).clip(0).astype(int).tolist()
    return [(slice(top, bottom), slice(left, right)) for left, top, right, bottom in corners]


def _between(count: int, edges: Floats, deviations: Floats) -> Floats:
    """Return N x count probabilities that a cell's centre lies between N x 2 uncertain edges."""
    centres = np.arange(count, dtype=np.float32) + 0.5
    scales = (deviations * math.sqrt(3) / math.pi).astype(np.float32)[..., None]
    # A logistic distribution function is (1 + tanh(z / 2)) / 2, which cannot overflow.
    beyond = np.tanh((centres - edges.astype(np.float32)[..., None]) / (2 * scales))
    return np.asarray((1 + beyond[:, 0]) * (1 - beyond[:, 1]) / 4)
