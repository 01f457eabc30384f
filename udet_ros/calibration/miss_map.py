"""Fitting the miss map: a logistic regression on cells drawn at random from labelled frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from udet_ros.calibration.fitting import log_loss, regress, sample_weights
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import RawOutput
from udet_ros.evaluation.misses import MissTruth
from udet_ros.structures.detections import CONFIDENT_SCORE, Detections
from udet_ros.uncertainty.miss_map import at_map_size, miss_features

_CELLS = 500_000
"""Drawn from all the frames together."""
_MIN_MISSED_CELLS = 50


def fit_miss_map(
    frames: Sequence[LabelledFrame],
    outputs: Sequence[RawOutput],
    found: Sequence[Detections],
    classes: Sequence[str],
) -> dict[str, Any]:
    """Return the miss map's fields of a `MethodCalibration`, given each frame's uncut detections.

    There are none if the source has no coverage map, or if too little was missed to learn from.
    """
    if "coverage" not in outputs[0].maps:
        return {}
    random, columns, targets = np.random.default_rng(0), [], []
    for frame, output, detections in zip(frames, outputs, found, strict=True):
        covering, size = detections.scores >= CONFIDENT_SCORE, output.letterbox.image_size
        features = miss_features(output.maps["coverage"], detections, covering, output.letterbox)
        truth = MissTruth.of(frame, detections.boxes[covering], classes, size)
        cells = random.integers(truth.scored.size, size=_CELLS // len(frames) + 1)
        cells = cells[truth.scored.flat[cells]]
        columns.append(
            np.column_stack([at_map_size(f, size).flat[cells] for f in features.values()])
        )
        targets.append(truth.missed.flat[cells])
    missed = np.concatenate(targets)
    if missed.sum() < _MIN_MISSED_CELLS:
        return {}
    frame_ids = np.repeat(np.arange(len(frames)), [len(part) for part in targets])
    fit = regress(
        np.concatenate(columns, dtype=float),
        [],
        log_loss(missed),
        sample_weights(frames, frame_ids),
        start=float(np.log(missed.mean())),
    )
    return {
        "miss_weights": dict(zip(features, fit.coefficients.tolist(), strict=True)),
        "miss_bias": fit.intercept,
    }
