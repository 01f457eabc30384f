"""The detector: a frame in, detections with covariance and a heatmap out."""

import copy
import logging
from os import PathLike
from pathlib import Path

import numpy as np

from udet_ros.models.ssd.engine import Observer, RawOutput
from udet_ros.models.ssd.file import Model
from udet_ros.settings import TUNABLE, Settings
from udet_ros.structures.calibration import UNCALIBRATED, Method
from udet_ros.structures.detections import Result
from udet_ros.uncertainty.estimates import class_variances, estimate
from udet_ros.uncertainty.heatmap import CELL, paint_few, smoothed
from udet_ros.uncertainty.trust import OodDetector
from udet_ros.utils.arrays import Image
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)


class Detector:
    """Runs one model on images of any size. Threads may share it."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model = model
        self._tune(settings)
        self.observer = Observer(model, settings)
        self._judge = OodDetector(model.header.familiarity)

    @classmethod
    def load(cls, path: str | PathLike[str] | None = None, **settings: object) -> "Detector":
        """Load a model file, "default" or "large". Keywords are the fields of `Settings`."""
        checked = Settings.checked(settings, "detector settings")
        detector = cls(Model.load(Path(path).expanduser() if path else None), checked)
        if not detector.calibrated:
            _log.warning(
                "%s is not calibrated, so its scores and covariances are only relative; "
                "run `udet calibrate`",
                path,
            )
        return detector

    def tuned(self, **changes: object) -> "Detector":
        """Return a detector with another method or other cuts, sharing the compiled network."""
        if fixed := set(changes) - set(TUNABLE):
            raise UdetError(f"only {', '.join(TUNABLE)} can change, not {', '.join(fixed)}")
        other = copy.copy(self)
        other._tune(Settings.checked(dict(self.settings) | changes, "detector settings"))
        return other

    def __call__(self, image: Image) -> Result:
        """Detect objects in H x W x 3 uint8 BGR. The first image of each size compiles."""
        return self.postprocess(self.observer(image))

    def warm_up(self, width: int, height: int) -> None:
        """Compile for images of this size, so that the first is as quick as the rest."""
        self(np.zeros((height, width, 3), np.uint8))

    def postprocess(self, evidence: RawOutput) -> Result:
        """Apply the method, its calibration and the cuts to what the network saw."""
        clusters, grid, scaling = evidence.clusters, evidence.learned_grid, evidence.scaling
        found = estimate(clusters, self.method, self._calibration, self.model.classes, scaling.zoom)
        kept = np.flatnonzero(
            (found.scores >= self.min_score)
            & (found.own_class_variances <= self.settings.max_class_variance)
        )
        if grid is None or self.method == "redundancy":
            width, height = scaling.input_size
            heat = class_variances(clusters, "redundancy").max(axis=1)
            grid = paint_few(clusters.boxes, heat, height // CELL, width // CELL)
        trust, state = self._judge(evidence.detail, evidence.scene)
        return Result(
            detections=found[kept[np.argsort(-found.scores[kept], kind="stable")]],
            heatmap=smoothed(grid, scaling.content_size, scaling.image_size),
            image_size=scaling.image_size,
            classes=self.model.classes,
            method=self.method,
            calibrated=self.calibrated,
            trust=trust,
            state=state,
        )

    def _tune(self, settings: Settings) -> None:
        methods, calibrations = self.model.methods, self.model.header.calibrations
        self.settings = settings
        self.method: Method = methods[-1] if settings.method == "auto" else settings.method
        if self.method not in methods:
            raise UdetError(
                f"the method {self.method} needs variance outputs, which this model lacks; "
                "use redundancy"
            )
        self.calibrated = self.method in calibrations
        self._calibration = calibrations.get(self.method, UNCALIBRATED[self.method])
        self.min_score = (
            settings.min_score if settings.min_score >= 0 else self._calibration.min_score
        )
