"""Fitting one uncertainty method's calibration."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from udet_ros.calibration.edges import fit_edges
from udet_ros.calibration.folds import drive_folds
from udet_ros.calibration.scores import fit_scores
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.evaluation.box_figures import mahalanobis
from udet_ros.evaluation.samples import Samples, judge
from udet_ros.models.ssd.engine import RawOutput
from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import UNCALIBRATED, Calibration, Method
from udet_ros.uncertainty.estimates import estimate
from udet_ros.uncertainty.features import edge_features, score_features
from udet_ros.utils.arrays import Floats
from udet_ros.utils.errors import UdetError

MIN_HITS = 100
_HELD_OUT_SHARE = 0.5
"""A fit is too sure of itself on new drives. Variances grow by this power of the excess on drives
left out. The excess is mostly in the tails, so all of it would make 90% intervals over-cover."""

_Name = TypeVar("_Name", bound=str)
_UNUSED: dict[Method, set[str]] = {
    "attenuation": {"redundancy", "support"},
    "redundancy": {"learned"},
    "fused": set(),
}


def fit_method(
    method: Method,
    frames: Sequence[LabelledFrame],
    seen: Sequence[RawOutput],
    classes: Sequence[str],
) -> Calibration:
    """Fit the score, and then the covariance of the detections that score well."""

    def judged(calibration: Calibration) -> Samples:
        found = [estimate(e.clusters, method, calibration, classes, e.scaling.zoom) for e in seen]
        return judge(frames, found, classes)

    def pooled(parts: list[dict[_Name, Floats]], rows: Samples) -> dict[_Name, Floats]:
        return {
            name: np.concatenate([part[name] for part in parts])[rows.origins]
            for name in parts[0]
            if name not in _UNUSED[method]
        }

    edges = [edge_features(evidence.clusters) for evidence in seen]
    scores = [score_features(e.clusters, part) for e, part in zip(seen, edges, strict=True)]
    rows = judged(UNCALIBRATED[method])
    _require_hits(int(rows.correct.sum()), len(frames), classes)
    fields = fit_scores(pooled(scores, rows), rows.correct, rows.class_ids, classes)

    rows = judged(Calibration.checked(dict(UNCALIBRATED[method]) | fields, method))
    hits = rows.hits
    _require_hits(len(hits), len(frames), classes)

    def fitted(part: Samples) -> Calibration:
        errors = part.errors / edge_scales(part.boxes)
        return Calibration.checked(
            fields | fit_edges(pooled(edges, part), errors, part.class_ids, classes), method
        )

    calibration, folds = fitted(hits), drive_folds([frame.drive for frame in frames])
    distances = 0.0
    for fold in np.unique(folds[hits.frames]):
        others = hits[folds[hits.frames] != fold]
        held = judged(fitted(others) if len(others) >= MIN_HITS // 2 else calibration).hits
        held = held[folds[held.frames] == fold]
        distances += mahalanobis(held) * len(held)
    widening = _HELD_OUT_SHARE * np.log(max(distances / (4 * len(hits)), 1))
    biases = np.add(calibration.edge_biases, widening).tolist()
    return Calibration.checked(dict(calibration) | {"edge_biases": biases}, method)


def _require_hits(hits: int, frames: int, classes: Sequence[str]) -> None:
    if hits < MIN_HITS:
        raise UdetError(
            f"too few true detections to calibrate: {hits} in {frames} frames, and {MIN_HITS} are "
            f"needed. Label more frames, and check that labels use the names {', '.join(classes)}"
        )
