"""A detector's whole evaluation, as the plain values of `report.json`."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from udet_ros import __version__
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector
from udet_ros.evaluation import close_ups
from udet_ros.evaluation.average_precision import GROUPS
from udet_ros.evaluation.corruptions import MODERATE, SEVERE, VIEW_FAULTS
from udet_ros.evaluation.inference import Progress, by_dataset, read_images, spread, uncut_results
from udet_ros.evaluation.metrics import mean
from udet_ros.evaluation.misses import MissEvaluation
from udet_ros.evaluation.positions import match_positions, position_metrics
from udet_ros.evaluation.result import EvaluationResult, Table, ap_table
from udet_ros.io.images import read_image
from udet_ros.structures.detections import Result

DARK_GREY_LEVEL = 60
"""A frame is dark if its mean grey level is under this."""

_MAX_MODERATE_FRAMES = 250
_MAX_SEVERE_FRAMES = 100
_MAX_CLOSE_UPS = 100
"""These three limit the run time. Each takes that many of a set's frames, evenly spaced."""


class SetEvaluation:
    """One data set under the detector as it ships, but with no score cut.

    Attributes:
        results: By uncertainty method.
        main: The result of the detector's own method.
        metrics: The set's part of the report. What it does not list by method is of `main`.
    """

    def __init__(
        self,
        detector: Detector,
        frames: Sequence[LabelledFrame],
        progress: Progress,
        *,
        corrupted: bool,
    ) -> None:
        self.detector, self.frames, self._progress = detector, frames, progress
        self.name = frames[0].dataset.name
        self._misses, self._dark_misses = MissEvaluation(), MissEvaluation()
        results, dark = self._run_clean()
        self.main = self.results[detector.method]
        conditions = {"clean": self.main.condition()}
        dark_metrics = None
        if dark:
            at_night = EvaluationResult([frames[i] for i in dark], [results[i] for i in dark])
            dark_metrics = self._summary(at_night, self._dark_misses)
            conditions["clean, dark frames"] = at_night.condition()
        if corrupted:
            conditions |= self._corrupted_conditions(results)
        self.metrics: dict[str, Any] = self._summary(self.main, self._misses) | {
            "ap": ap_table(frames, results),
            "boxes": self.main.boxes(),
            "methods": {name: result.headline() for name, result in self.results.items()},
            "paper_tables": {name: result.paper_tables() for name, result in self.results.items()},
            "positions": {
                name: position_metrics(
                    match_positions(
                        detector, frames, results, use_extrinsics=mounted, use_scans=scans
                    )
                )
                for name, mounted, scans in (
                    ("with the mounting", True, False),
                    ("sizes alone", False, False),
                    ("with lidar", True, True),
                )
            },
            "close_ups": self._close_ups(results),
            "conditions": conditions,
            "dark": dark_metrics,
        }

    def _run_clean(self) -> tuple[list[Result], list[int]]:
        """Fill `results`. Return each frame's result by the main method, and the dark frames."""
        detector, outputs, dark = self.detector.tuned(min_score=0), [], []
        for index, image in enumerate(
            read_images(self.frames, self._progress, self._title("clean"))
        ):
            outputs.append(detector.infer(image))
            result = detector.postprocess(outputs[-1])
            self._misses.add(self.frames[index], result)
            if cv2.cvtColor(image, cv2.COLOR_BGR2GRAY).mean() < DARK_GREY_LEVEL:
                dark.append(index)
                self._dark_misses.add(self.frames[index], result)
        main, self.results = uncut_results(detector, outputs), {}
        for method in detector.methods:
            if method == detector.method:
                results = main
            else:
                results = uncut_results(detector.tuned(method=method), outputs)
            self.results[method] = EvaluationResult(self.frames, results)
        return main, dark

    def _summary(self, result: EvaluationResult, misses: MissEvaluation) -> dict[str, Any]:
        """Return what is reported both for all the frames and for the dark ones."""
        return {
            "frames": len(result.frames),
            "drives": len({frame.drive for frame in result.frames}),
            "headline": result.headline_with_intervals(),
            "at_min_score": result.at_cut(self.detector.min_score),
            "outer_boxes": result.outer_boxes(self.detector.min_score),
            "misses": misses.table(),
            "false_positives": result.false_positives(self.detector.min_score),
        }

    def _corrupted_conditions(self, clean: Sequence[Result]) -> Table:
        """Return a row for each corruption, and a clean one that the moderate ones compare with."""
        table, sample = {}, spread(self.frames, _MAX_MODERATE_FRAMES)
        if len(sample) < len(self.frames):
            baseline = EvaluationResult(sample, spread(clean, _MAX_MODERATE_FRAMES))
            table["clean, sampled frames"] = baseline.condition()
        for name, corrupt in (MODERATE | SEVERE | VIEW_FAULTS).items():
            frames = sample if name in MODERATE else spread(self.frames, _MAX_SEVERE_FRAMES)
            images = map(corrupt, read_images(frames, self._progress, self._title(name)))
            results = uncut_results(self.detector, map(self.detector.infer, images))
            table[name] = EvaluationResult(frames, results).condition()
        return table

    def _close_ups(self, results: Sequence[Result]) -> Table:
        """Return the recall of magnified vehicles and people, at most one from each frame."""
        detector, table = self.detector.tuned(min_score=0), {}
        for group in GROUPS:
            subjects = [
                (frame, box)
                for frame, result in zip(self.frames, results, strict=True)
                if (box := close_ups.choose_subject(frame.objects, group, result.image_size))
                is not None
            ]
            random, found = np.random.default_rng(0), []
            for frame, box in spread(subjects, _MAX_CLOSE_UPS):
                view, visible = close_ups.magnify(read_image(frame.image), box, group, random)
                found.append(close_ups.is_found(detector(view), visible, group))
            table[group] = {"count": len(found), "recall": mean(np.array(found))}
        return table

    def _title(self, condition: str) -> str:
        return f"{self.name} {condition}".strip()


def evaluate(
    detector: Detector, frames: Sequence[LabelledFrame], progress: Progress, *, corrupted: bool
) -> list[SetEvaluation]:
    """Evaluate each data set among the frames apart, since each labels in its own way."""
    return [
        SetEvaluation(detector, [frames[i] for i in indices], progress, corrupted=corrupted)
        for indices in by_dataset(frames).values()
    ]


def build_report(evaluations: Sequence[SetEvaluation]) -> dict[str, Any]:
    """Return every metric: a lone set's at the top level, and several sets' under `sets`."""
    detector = evaluations[0].detector
    report = {
        "udet_ros": __version__,
        "model": detector.model.digest[:16],
        "backend": detector.model.backend,
        "method": detector.method,
        "calibrated": detector.calibrated,
        "min_score": detector.min_score,
        "confidence": detector.settings.confidence,
    }
    if len(evaluations) == 1:
        return report | evaluations[0].metrics
    return report | {"sets": {evaluation.name: evaluation.metrics for evaluation in evaluations}}
