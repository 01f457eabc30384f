"""Applying a calibration: from clusters of candidates to detections with uncertainty."""

from collections.abc import Sequence

import numpy as np

from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import Calibration, Method
from udet_ros.structures.detections import MAX_CLASS_VARIANCE, Detections
from udet_ros.uncertainty.features import edge_features, score_features
from udet_ros.uncertainty.redundancy import Clusters
from udet_ros.utils.arrays import Floats

_MIN_CLASS_VARIANCE = 1e-12


def class_variances(clusters: Clusters, method: Method) -> Floats:
    """Return N x C variances of the class probabilities. The two sources add up in `fused`."""
    variances = np.zeros_like(clusters.probabilities)
    if method != "redundancy":
        variances += clusters.learned_class_variances
    if method != "attenuation":
        variances += clusters.redundant_class_variances
    return variances.clip(_MIN_CLASS_VARIANCE, MAX_CLASS_VARIANCE)


def estimate(
    clusters: Clusters,
    method: Method,
    calibration: Calibration,
    classes: Sequence[str],
    zoom: tuple[float, float] = (1, 1),
) -> Detections:
    """Return a detection for each cluster, in the clusters' order.

    `zoom` is the image's pixels for each of the network's, along x and y.
    """
    class_ids = clusters.class_ids

    def by_class(biases: dict[str, float]) -> Floats:
        return np.array([biases.get(name, 0.0) for name in classes])[class_ids]

    edges = edge_features(clusters)
    log_variances = by_class(calibration.class_edge_biases)[:, None] + calibration.edge_biases
    for edge_feature, weight in calibration.edge_weights.items():
        log_variances += weight * edges[edge_feature]
    boxes = clusters.boxes * (zoom * 2)
    deviations = np.exp(log_variances / 2) * edge_scales(boxes)

    evidence = score_features(clusters, edges)
    logits = by_class(calibration.class_score_biases)
    for score_feature, weight in calibration.score_weights.items():
        logits += weight * evidence[score_feature]

    return Detections(
        boxes=boxes,
        box_covariances=deviations[:, :, None] * deviations[:, None] * calibration.correlations,
        scores=1 / (1 + np.exp(-logits)),
        class_ids=class_ids,
        class_probabilities=clusters.probabilities,
        class_variances=class_variances(clusters, method),
        supports=clusters.supports,
    )
