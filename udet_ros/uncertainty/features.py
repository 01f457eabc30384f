"""The inputs of a calibration's regressions. Stored models depend on these definitions."""

import numpy as np

from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import EdgeFeature, ScoreFeature
from udet_ros.uncertainty.redundancy import Clusters
from udet_ros.utils.arrays import Floats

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
    if clusters.learned_box_variances.shape[1]:
        features["learned"] = np.log(clusters.learned_box_variances / extents**2)
    return features


def score_features(
    clusters: Clusters, edges: dict[EdgeFeature, Floats]
) -> dict[ScoreFeature, Floats]:
    """Return N values of each feature, given the clusters' `edge_features`."""
    own = np.arange(len(clusters.boxes)), clusters.class_ids
    log_heights = edges["extent"][:, 1]
    features: dict[ScoreFeature, Floats] = {
        "logit": edges["logit"][:, 0],
        "probability": clusters.probabilities[own],
        "redundancy": edges["redundancy"].mean(axis=1),
        "support": np.log(clusters.supports),
        "disagreement": np.sqrt(clusters.class_spreads[own]),
        "height": log_heights,
        "smallness": np.maximum(np.log(_SMALL_PX) - log_heights, 0),
    }
    if "learned" in edges:
        features["learned"] = edges["learned"].mean(axis=1)
    return features
