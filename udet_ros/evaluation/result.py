"""The metrics of one method on some frames."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.evaluation.average_precision import (
    BENCHMARK_CLASSES,
    DIFFICULTIES,
    MatchStatistics,
    ap_table,
    average_precision,
    tally,
)
from udet_ros.evaluation.matching import BOX_SCORE, LOWEST_CUT, Samples, as_objects, judge
from udet_ros.evaluation.metrics import (
    PAPER_LOSS,
    box_figures,
    calibration_error,
    confident,
    coverage,
    cut_losing,
    mahalanobis,
    mean,
    nll_gain,
    paper_row,
    rejection,
)
from udet_ros.structures.boxes import areas
from udet_ros.structures.detections import Result
from udet_ros.utils.arrays import Ints

_OCCLUSIONS = ("visible", "partly hidden", "largely hidden")

Table = dict[str, dict[str, float]]


class Run:
    """The results, with no score cut, of one method on some frames."""

    def __init__(self, frames: Sequence[LabelledFrame], results: Sequence[Result]) -> None:
        self.frames, self.results, self.classes = frames, results, results[0].classes
        self.samples = judge(frames, [result.detections for result in results], self.classes)
        self._pairs = [
            (frame.objects, as_objects(result.detections, self.classes))
            for frame, result in zip(frames, results, strict=True)
        ]
        self._labels = {
            name: sum(int(frame.objects.named([name]).sum()) for frame in frames)
            for name in self.classes
        }

    @cached_property
    def tallies(self) -> dict[str, list[MatchStatistics]]:
        """By frame, at moderate difficulty: for KITTI's three classes, or for a user's own."""
        names = BENCHMARK_CLASSES if set(BENCHMARK_CLASSES) <= set(self.classes) else self.classes
        return {
            name: [tally(*pair, name, DIFFICULTIES["moderate"]) for pair in self._pairs]
            for name in names
        }

    def mean_ap(self) -> float:
        """Return the mean over those of the classes that have labels."""
        values = np.array([average_precision(parts) for parts in self.tallies.values()])
        return mean(values[np.isfinite(values)])

    def pooled_ap(self) -> float:
        """Return the mean weighted by labels, which a class with few of them cannot sway."""
        counts = [sum(part.labels for part in parts) for parts in self.tallies.values()]
        values = np.nan_to_num([average_precision(parts) for parts in self.tallies.values()])
        return float(values @ counts / max(sum(counts), 1))

    def ap(self) -> dict[str, Table]:
        """Return AP by class and difficulty."""
        return ap_table(self._pairs, self.classes)

    def boxes(self) -> Table:
        """Return the box figures overall and by class, third of size, and occlusion."""
        hits = self.samples.hits
        thirds = np.argsort(np.argsort(areas(hits.boxes))) * 3 // max(len(hits), 1)
        groups = {"all": hits.correct}
        groups |= {name: hits.class_ids == number for number, name in enumerate(self.classes)}
        groups |= {name: thirds == n for n, name in enumerate(("small", "medium", "large"))}
        groups |= {name: hits.occlusions == level for level, name in enumerate(_OCCLUSIONS)}
        return {name: box_figures(hits[rows]) for name, rows in groups.items() if rows.any()}

    def at_cut(self, min_score: float) -> Table:
        """Return precision and recall at a score cut, over labels of every difficulty."""
        samples, table = self.samples, {}
        groups = {"all": (samples, sum(self._labels.values()))} | {
            name: (samples[samples.class_ids == number], self._labels[name])
            for number, name in enumerate(self.classes)
        }
        for name, (rows, labels) in groups.items():
            kept = rows.correct[rows.scores >= min_score]
            reachable = rows.scores[rows.correct & (rows.scores >= LOWEST_CUT)]
            table[name] = {
                "labels": labels,
                "precision": mean(kept.astype(float)),
                "recall": int(kept.sum()) / labels if labels else np.nan,
                "recall_kept": mean((reachable >= min_score).astype(float)),
                "false_per_frame": int((~kept).sum()) / len(self.frames),
            }
        return table

    def paper_tables(self) -> Table:
        """Return the paper's Tables I and II, at the class variance that loses 1.5% of truths."""
        sure = confident(self.samples)
        cut = -cut_losing(-sure.class_variances, sure.correct, PAPER_LOSS)
        rows = {name: sure[sure.class_ids == number] for number, name in enumerate(self.classes)}
        return {name: paper_row(part, cut) for name, part in (rows | {"all": sure}).items()}

    def condition(self) -> dict[str, Any]:
        """Return the few figures by which clean and corrupted runs are compared."""
        boxes = box_figures(self.samples.hits)
        states = np.array([result.state for result in self.results])
        return {
            "mean_ap": self.mean_ap(),
            "recall": self.at_cut(BOX_SCORE)["all"]["recall"],
            "coverage_90": boxes["coverage_90"],
            **{
                name: boxes[name] for name in ("nll", "size_only_nll", "energy", "size_only_energy")
            },
            "degraded": float(np.mean(states == "degraded")),
            "blind": float(np.mean(states == "blind")),
        }


_RESAMPLES = 200


def figures(samples: Samples, tallies: dict[str, list[MatchStatistics]]) -> dict[str, float]:
    """Return the headline figures. AP is in percent and the other shares are of 1."""
    hits, sure = samples.hits, confident(samples)
    by_score = rejection(sure.scores, sure.correct)
    by_probability = rejection(sure.probabilities, sure.correct)
    return {f"ap_{name}": average_precision(parts) for name, parts in tallies.items()} | {
        "rejection": by_score,
        "raw_rejection": by_probability,
        "rejection_gain": by_score - by_probability,
        "coverage_90": coverage(hits),
        "mahalanobis": mahalanobis(hits),
        "nll_gain": nll_gain(hits),
        "calibration_error": calibration_error(samples),
    }


def with_intervals(
    samples: Samples, tallies: dict[str, list[MatchStatistics]], drives: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Return each figure's value and 90% interval. `drives` and `tallies` are by frame."""
    drive_of = np.unique(drives, return_inverse=True)[1]
    random, count = np.random.default_rng(0), drive_of.max() + 1

    def repeated(weights: Ints) -> Ints:
        return np.repeat(np.arange(len(weights)), weights)

    def resample() -> list[float]:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[drive_of]
        chosen = {name: [parts[i] for i in repeated(weights)] for name, parts in tallies.items()}
        return list(figures(samples[repeated(weights[samples.frames])], chosen).values())

    draws = np.array([resample() for _ in range(_RESAMPLES)]).T
    table = {}
    for (name, value), column in zip(figures(samples, tallies).items(), draws, strict=True):
        known = column[np.isfinite(column)]
        low, high = np.quantile(known, [0.05, 0.95]) if count > 1 and len(known) else [np.nan] * 2
        table[name] = {"value": value, "low": float(low), "high": float(high)}
    return table
