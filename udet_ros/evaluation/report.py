"""A model's whole evaluation, as plain values."""

from collections.abc import Callable, Sequence
from typing import Any

from udet_ros import __version__
from udet_ros.datasets.frames import LabelledFrame
from udet_ros.detector import Detector
from udet_ros.evaluation.corruptions import MODERATE, SEVERE
from udet_ros.evaluation.inference import Progress, observe_all
from udet_ros.evaluation.positions import locate_hits, range_figures
from udet_ros.evaluation.result import Run, figures, with_intervals
from udet_ros.utils.arrays import Image


class Evaluation:
    """Runs the detector as it ships, but with no score cut, under each of its methods."""

    def __init__(
        self, detector: Detector, frames: Sequence[LabelledFrame], progress: Progress
    ) -> None:
        self.detector, self.frames, self._progress = detector, frames, progress
        self._seen = observe_all(detector, frames, progress, "clean")
        self.runs = {}
        for method in detector.methods:
            uncut = detector.tuned(method=method, min_score=0)
            self.runs[method] = Run(
                frames, [uncut.postprocess(evidence) for evidence in self._seen]
            )
        self.main = self.runs[detector.method]

    def report(self, *, corrupted: bool) -> dict[str, Any]:
        """Return every figure. Those not listed by method are the detector's own method's."""
        detector, main, drives = self.detector, self.main, [frame.drive for frame in self.frames]
        conditions = {"clean": main.condition()}
        if corrupted:
            conditions |= {
                name: self._under(name, harm) for name, harm in (MODERATE | SEVERE).items()
            }
        return {
            "udet_ros": __version__,
            "model": detector.model.digest[:16],
            "backend": detector.model.backend,
            "method": detector.method,
            "calibrated": detector.calibrated,
            "frames": len(self.frames),
            "drives": len(set(drives)),
            "headline": with_intervals(main.samples, main.tallies, drives),
            "ap": main.ap(),
            "min_score": detector.min_score,
            "at_min_score": main.at_cut(detector.min_score),
            "boxes": main.boxes(),
            "methods": {name: figures(run.samples, run.tallies) for name, run in self.runs.items()},
            "paper_tables": {name: run.paper_tables() for name, run in self.runs.items()},
            "positions": {
                name: range_figures(locate_hits(detector, self.frames, self._seen, grounded=known))
                for name, known in (("with the mounting", True), ("sizes alone", False))
            },
            "conditions": conditions,
        }

    def _under(self, name: str, change: Callable[[Image], Image]) -> dict[str, float]:
        uncut = self.detector.tuned(min_score=0)
        seen = observe_all(uncut, self.frames, self._progress, name, change)
        return Run(self.frames, [uncut.postprocess(evidence) for evidence in seen]).condition()
