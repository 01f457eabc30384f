"""Applying a calibration: from clusters of candidates to detections with uncertainty.

A `MethodCalibration` holds two linear regressions, over `edge_features` and `score_features`:

    log(edge variance / extent^2) = edge bias + class bias + sum(weight * edge feature)
    logit(score)                  = class bias + sum(weight * score feature)
    box covariance                = D R D      (image pixels squared)

An edge's extent is the box's width or height across it, D is the diagonal matrix of the four
edges' deviations, and R is their fitted correlation. Stored calibrations depend on the features'
definitions, so changing one needs a new model format.
"""

from collections.abc import Sequence

import numpy as np

from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import EdgeFeature, Method, MethodCalibration, ScoreFeature
from udet_ros.structures.detections import MAX_CLASS_VARIANCE, Detections
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.outer_boxes import outer_boxes
from udet_ros.uncertainty.redundancy import Clusters
from udet_ros.utils.arrays import Floats

_MIN_CLASS_VARIANCE = 1e-12
_SMALL_PX = 30
"""In the network's input. Below this height, detections quickly become less reliable."""


def edge_features(clusters: Clusters) -> dict[EdgeFeature, Floats]:
    """Return N x 4 values of each feature that the network's outputs allow."""
    extents = edge_scales(clusters.boxes)
    best = clusters.probabilities.max(axis=1, keepdims=True).clip(1e-4, 1 - 1e-4)
    features: dict[EdgeFeature, Floats] = {
        "redundancy": np.log(clusters.redundant_box_variances / extents**2),
        "extent": np.log(extents),
        "logit": np.log(best / (1 - best)).repeat(4, axis=1),
    }
    if clusters.learned_box_variances is not None:
        features["learned"] = np.log(clusters.learned_box_variances / extents**2)
    return features


def score_features(
    clusters: Clusters, edges: dict[EdgeFeature, Floats]
) -> dict[ScoreFeature, Floats]:
    """Return N values of each feature, given the clusters' `edge_features`."""
    own = np.arange(len(clusters.boxes)), clusters.class_ids
    log_heights, probabilities = edges["extent"][:, 1], clusters.probabilities[own]
    features: dict[ScoreFeature, Floats] = {
        "logit": edges["logit"][:, 0],
        "probability": probabilities,
        "redundancy": edges["redundancy"].mean(axis=1),
        "support": np.log(clusters.supports),
        "disagreement": np.sqrt(clusters.class_spreads[own]),
        "height": log_heights,
        "smallness": np.maximum(np.log(_SMALL_PX) - log_heights, 0),
        # A probable object may still be of a neighbouring class, such as a van for a car.
        "purity": probabilities * np.log(probabilities / clusters.probabilities.sum(axis=1)),
    }
    if "learned" in edges:
        features["learned"] = edges["learned"].mean(axis=1)
    if clusters.coverages is not None:
        features["coverage"] = clusters.coverages
    return features


def class_variances(clusters: Clusters, method: Method) -> Floats:
    """Return N x C variances of the class probabilities. The two sources add up in `fused`."""
    if method == "size_and_score":  # It measures none, and what is unknown is not small.
        return np.full_like(clusters.probabilities, MAX_CLASS_VARIANCE)
    variances = np.zeros_like(clusters.probabilities)
    if method != "redundancy" and clusters.learned_class_variances is not None:
        variances += clusters.learned_class_variances
    if method != "attenuation":
        variances += clusters.redundant_class_variances
    return variances.clip(_MIN_CLASS_VARIANCE, MAX_CLASS_VARIANCE)


def estimate(
    clusters: Clusters,
    method: Method,
    calibration: MethodCalibration,
    classes: Sequence[str],
    letterbox: Letterbox,
    margin: float = 0,
) -> Detections:
    """Return a detection for each cluster, in the clusters' order and the image's pixels.

    Outer boxes lie `margin` deviations outside each edge.
    """
    class_ids = clusters.class_ids

    def by_class(biases: dict[str, float]) -> Floats:
        return np.array([biases.get(name, 0.0) for name in classes])[class_ids]

    edges = edge_features(clusters)
    log_variances = by_class(calibration.class_edge_biases)[:, None] + calibration.edge_biases
    for edge_feature, weight in calibration.edge_weights.items():
        log_variances += weight * edges[edge_feature]
    boxes = clusters.boxes * (letterbox.zoom * 2)
    deviations = np.exp(log_variances / 2) * edge_scales(boxes)
    if calibration.edge_shifts:
        shifts = np.array([calibration.edge_shifts.get(name, (0,) * 4) for name in classes])
        boxes = _shifted(boxes, shifts[class_ids], letterbox.image_size)

    features = score_features(clusters, edges)
    logits = by_class(calibration.class_score_biases)
    for score_feature, weight in calibration.score_weights.items():
        logits += weight * features[score_feature]

    return Detections(
        boxes=boxes,
        box_covariances=deviations[:, :, None] * deviations[:, None] * calibration.correlations,
        outer_boxes=outer_boxes(boxes, margin * deviations, letterbox.image_size),
        scores=1 / (1 + np.exp(-logits)),
        class_ids=class_ids,
        class_probabilities=clusters.probabilities,
        class_variances=class_variances(clusters, method),
        supports=clusters.supports,
    )


def _shifted(boxes: Floats, shifts: Floats, image_size: tuple[int, int]) -> Floats:
    """Take N x 4 shares of their extents off boxes' edges. An edge at the border stays there."""
    inside = np.abs(boxes - (0, 0, *image_size)) > 1
    return np.asarray((boxes - inside * shifts * edge_scales(boxes)).clip(0, image_size * 2))
