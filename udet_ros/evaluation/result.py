"""The metrics of one detector, with one method and no score cut, on some labelled frames."""

import math
from collections.abc import Sequence

import numpy as np

from udet_ros.datasets.frames import LabelledFrame, sequences
from udet_ros.evaluation import metrics
from udet_ros.evaluation.average_precision import (
    BENCHMARK_CLASSES,
    DIFFICULTIES,
    GROUPS,
    PrecisionRecall,
    ap_entry,
    class_statistics,
    group_statistics,
)
from udet_ros.evaluation.matching import (
    LOWEST_CUT,
    MatchedDetections,
    Outcome,
    label_class_ids,
    match_frames,
)
from udet_ros.structures.annotations import road_names
from udet_ros.structures.boxes import areas
from udet_ros.structures.detections import CONFIDENT_SCORE, Result
from udet_ros.utils.arrays import Ints

type Table = dict[str, dict[str, float]]
"""Values by row and column."""

_RESAMPLES = 200
_MIN_DRIVE_BOXES = 50
_OCCLUSIONS = ("visible", "partly hidden", "largely hidden")
_FALSE_POSITIVE_KINDS = {
    "duplicate": Outcome.DUPLICATE,
    "wrong class": Outcome.WRONG_CLASS,
    "poor box": Outcome.POOR_BOX,
    "unlabelled object": Outcome.UNLABELLED_OBJECT,
    "background": Outcome.BACKGROUND,
}


class EvaluationResult:
    """Matches each frame's result to its labels, and keeps only what the metrics need."""

    def __init__(self, frames: Sequence[LabelledFrame], results: Sequence[Result]) -> None:
        self.frames, self.classes = frames, results[0].classes
        self.matched = match_frames([result.detections for result in results], frames, self.classes)
        names = _labelled_names(frames, self.classes)
        benchmarked = {name.lower() for name in BENCHMARK_CLASSES} <= set(road_names(self.classes))
        self.curves = {
            name: _class_curve(frames, results, name, "moderate")
            for name in (BENCHMARK_CLASSES if benchmarked else names)
        }
        """At moderate difficulty: for KITTI's three classes, or else for all of the model's."""
        self._group_curves = {group: _group_curve(frames, results, group) for group in GROUPS}
        self._states = np.array([result.state for result in results])
        self._label_class_ids = np.concatenate(
            [label_class_ids(frame, self.classes) for frame in frames]
        )

    def headline(self, repeats: Ints | None = None) -> dict[str, float]:
        """Return the headline metrics. AP is in percent, and other shares are of 1.

        `repeats` says how many times each frame counts: by default once.
        """
        matched = self.matched
        rows = np.flatnonzero(
            (matched.probabilities >= metrics.MIN_PROBABILITY)
            | (matched.scores >= metrics.MIN_RELIABILITY_SCORE)
        )
        matched = matched[
            rows if repeats is None else rows.repeat(repeats[matched.frame_ids[rows]])
        ]
        true, probable = matched.confident_true_positives(), metrics.probable(matched)
        by_score = metrics.rejection(probable.scores, probable.correct)
        by_probability = metrics.rejection(probable.probabilities, probable.correct)
        return {
            **{f"ap_{name}": curve.kitti_ap(repeats) for name, curve in self.curves.items()},
            **{f"ap50_{name}": curve.area(repeats) for name, curve in self._group_curves.items()},
            "rejection": by_score,
            "raw_rejection": by_probability,
            "rejection_gain": by_score - by_probability,
            "variance_rejection": metrics.rejection(-probable.class_variances, probable.correct),
            "coverage_90": metrics.coverage(true.errors, true.covariances),
            "mahalanobis": metrics.mahalanobis(true.errors, true.covariances),
            "nll_gain": metrics.nll_gain(true),
            "calibration_error": metrics.calibration_error(matched.scores, matched.correct),
        }

    def headline_with_intervals(self) -> Table:
        """Return each headline metric with its 90% interval, from resampling whole drives."""
        drives, drive_ids = np.unique(sequences(self.frames), return_inverse=True)
        count, draws = len(drives), []
        if count > 1:
            resamples = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
            draws = [self.headline(np.bincount(r, minlength=count)[drive_ids]) for r in resamples]
        table = {}
        for name, value in self.headline().items():
            known = [draw[name] for draw in draws if math.isfinite(draw[name])]
            low, high = np.quantile(known, [0.05, 0.95]) if known else (math.nan, math.nan)
            table[name] = {"value": value, "low": float(low), "high": float(high)}
        return table

    def mean_ap(self) -> float:
        """Return the mean AP of the `curves` that have labels."""
        values = [curve.kitti_ap() for curve in self.curves.values() if curve.labels]
        return metrics.mean(np.array(values))

    def pooled_ap(self) -> float:
        """Return that mean weighted by labels, which a rare class cannot sway. 0 without labels."""
        curves = [curve for curve in self.curves.values() if curve.labels]
        labels = sum(curve.labels for curve in curves)
        return sum(curve.kitti_ap() * curve.labels / labels for curve in curves)

    def boxes(self) -> Table:
        """Return the box metrics overall, and by class, third of size and occlusion."""
        true = self.matched.confident_true_positives()
        thirds = np.argsort(np.argsort(areas(true.boxes))) * 3 // max(len(true), 1)
        groups = {"all": true.correct}
        groups |= {name: true.class_ids == number for number, name in enumerate(self.classes)}
        groups |= {name: thirds == n for n, name in enumerate(("small", "medium", "large"))}
        groups |= {name: true.occlusions == level for level, name in enumerate(_OCCLUSIONS)}
        return {
            name: metrics.box_metrics(true[rows]) for name, rows in groups.items() if rows.any()
        }

    def outer_boxes(self, min_score: float) -> Table:
        """Return the outer boxes' metrics at a score cut: overall, by class and on the worst drive.

        Only drives with enough true positives to show a shortfall compete for the last row.
        """
        true = self.matched[self.matched.correct & (self.matched.scores >= min_score)]
        groups = {"all": true.correct}
        groups |= {name: true.class_ids == number for number, name in enumerate(self.classes)}
        table = {name: metrics.outer_box_metrics(true[rows]) for name, rows in groups.items()}
        drives = np.array(sequences(self.frames))[true.frame_ids]
        names, counts = np.unique(drives, return_counts=True)
        by_drive = [
            metrics.outer_box_metrics(true[drives == name])
            for name in names[counts >= _MIN_DRIVE_BOXES]
        ]
        if by_drive:
            table["worst drive"] = min(by_drive, key=lambda row: row["held"])
        return {name: row for name, row in table.items() if row["count"]}

    def at_cut(self, min_score: float) -> Table:
        """Return precision by detected class and recall by labelled class, at every difficulty."""
        matched, table = self.matched, {}
        groups = {"all": list(range(len(self.classes)))}
        groups |= {name: [number] for number, name in enumerate(self.classes)}
        for name, numbers in groups.items():
            labels = int(np.isin(self._label_class_ids, numbers).sum())
            kept = np.isin(matched.class_ids, numbers) & (matched.scores >= min_score)
            found = matched.scores[np.isin(matched.label_class_ids, numbers)]
            table[name] = {
                "labels": labels,
                "precision": metrics.mean(matched.correct[kept]),
                "recall": int((found >= min_score).sum()) / labels if labels else math.nan,
                "recall_kept": metrics.mean(found[found >= LOWEST_CUT] >= min_score),
                "false_per_frame": int((kept & ~matched.correct).sum()) / len(self.frames),
            }
        return table

    def false_positives(self, min_score: float) -> Table:
        """Return false positives by kind: at a score cut, and under the paper's cut."""
        at_cut = self.matched.outcomes[~self.matched.correct & (self.matched.scores >= min_score)]
        probable = metrics.probable(self.matched)
        removed = probable.class_variances > _paper_cut(probable)
        return {
            name: {
                "count": int((at_cut == kind).sum()),
                "per_frame": int((at_cut == kind).sum()) / len(self.frames),
                "share": metrics.mean(at_cut == kind),
                "probable": int((probable.outcomes == kind).sum()),
                "variance_rejection": metrics.mean(removed[probable.outcomes == kind]),
            }
            for name, kind in _FALSE_POSITIVE_KINDS.items()
        }

    def paper_tables(self) -> Table:
        """Return the paper's Tables I and II, by class."""
        probable = metrics.probable(self.matched)
        cut = _paper_cut(probable)
        rows = {name: probable[probable.class_ids == n] for n, name in enumerate(self.classes)}
        rows["all"] = probable
        return {name: metrics.variance_cut_metrics(part, cut) for name, part in rows.items()}

    def condition(self) -> dict[str, float]:
        """Return the few metrics by which clean and corrupted frames are compared."""
        boxes = metrics.box_metrics(self.matched.confident_true_positives())
        shown = ("coverage_90", "nll", "size_only_nll", "energy", "size_only_energy")
        return {
            "frames": len(self.frames),
            "mean_ap": self.mean_ap(),
            "recall": self.at_cut(CONFIDENT_SCORE)["all"]["recall"],
            **{name: boxes[name] for name in shown},
            **{state: metrics.mean(self._states == state) for state in ("ok", "degraded", "blind")},
        }


def ap_table(frames: Sequence[LabelledFrame], results: Sequence[Result]) -> dict[str, Table]:
    """Return KITTI's AP for every labelled class and difficulty."""
    return {
        name: {
            level: ap_entry(_class_curve(frames, results, name, level)) for level in DIFFICULTIES
        }
        for name in _labelled_names(frames, results[0].classes)
    }


def _labelled_names(frames: Sequence[LabelledFrame], classes: Sequence[str]) -> list[str]:
    """Return the classes that the frames' data set labels, each by the name that it uses."""
    dataset = frames[0].dataset
    names = [
        ours if ours != own.lower() and ours in dataset.meanings else own
        for own, ours in zip(classes, road_names(classes), strict=True)
    ]
    return [name for name, used in zip(names, dataset.labels(classes), strict=True) if used]


def _class_curve(
    frames: Sequence[LabelledFrame], results: Sequence[Result], name: str, level: str
) -> PrecisionRecall:
    return PrecisionRecall(
        [
            class_statistics(result.detections, frame, result.classes, name, DIFFICULTIES[level])
            for frame, result in zip(frames, results, strict=True)
        ]
    )


def _group_curve(
    frames: Sequence[LabelledFrame], results: Sequence[Result], group: str
) -> PrecisionRecall:
    return PrecisionRecall(
        [
            group_statistics(result.detections, frame, result.classes, group, result.image_size[1])
            for frame, result in zip(frames, results, strict=True)
        ]
    )


def _paper_cut(probable: MatchedDetections) -> float:
    """Return the class variance above which lie 1.5% of the true positives."""
    return -metrics.rejection_threshold(-probable.class_variances, probable.correct)
