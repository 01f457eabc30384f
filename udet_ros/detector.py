"""The detector: a candidate source, clustering and a calibration."""

import copy
import logging
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from udet_ros.models.source import CandidateSource, is_imported
from udet_ros.models.ssd.engine import InferenceEngine
from udet_ros.models.ssd.file import Model
from udet_ros.settings import TUNABLE, Settings
from udet_ros.structures.calibration import METHODS, UNCALIBRATED, Calibration, Method
from udet_ros.structures.detections import CONFIDENT_SCORE, Detections, Result, State
from udet_ros.structures.letterbox import Letterbox
from udet_ros.uncertainty.estimates import class_variances, estimate
from udet_ros.uncertainty.heatmap import grid_shape, map_shape, rasterise, smoothed
from udet_ros.uncertainty.miss_map import at_map_size, box_coverages, miss_features, miss_map
from udet_ros.uncertainty.ood import LEAST_LOGITS, OodDetector, View, local_contrast
from udet_ros.uncertainty.outer_boxes import Margin
from udet_ros.uncertainty.redundancy import Clusters, cluster, foreground
from udet_ros.utils.arrays import Bools, Floats, Image, check_image
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_METHOD_NEEDS = {"redundancy": "many boxes an object", "size_and_score": "one box an object"}


class RawOutput(NamedTuple):
    """One frame before a method and its calibration are applied, in the network's input pixels."""

    clusters: Clusters
    maps: Mapping[str, Floats]
    """As in `SourceOutput`. Empty if the source has none."""
    scene_features: Floats | None
    contrast: float
    """In grey levels, from `ood.local_contrast`."""
    view: View | None
    """None if the source has no maps of it."""
    letterbox: Letterbox


class Detector:
    """Finds objects, with their uncertainty, in images of any size. Threads may share it."""

    def __init__(
        self,
        model: CandidateSource,
        calibration: Calibration | None = None,
        settings: Settings | None = None,
    ) -> None:
        """Join a source to its calibration. Of `settings`, only those in `TUNABLE` are read."""
        self.model, self.calibration = model, calibration or Calibration()
        self._ood = OodDetector(
            self.calibration.feature_statistics, calibrated=bool(self.calibration.methods)
        )
        self._apply(settings or Settings())

    @classmethod
    def of(cls, model: Model, settings: Settings) -> Self:
        """Run one of our SSD models, with the calibration that it holds."""
        return cls(InferenceEngine(model, settings), model.header.calibration, settings)

    @classmethod
    def load(cls, path: str | PathLike[str] | None = None, **settings: object) -> Self:
        """Load "default", "large", a model file, or an ONNX detector, its YAML or its calibration.

        Keywords are the fields of `Settings`.
        """
        checked = Settings.checked(settings, "detector settings")
        file = Path(path).expanduser() if path else None
        if file and is_imported(file):
            from udet_ros.models.imported.source import load_imported

            detector = cls(*load_imported(file, checked), checked)
        else:
            detector = cls.of(Model.load(file), checked)
        if not detector.calibrated:
            _log.warning(
                "%s is not calibrated, so its scores and covariances are only rough; "
                "run `udet calibrate`",
                path,
            )
        return detector

    @property
    def methods(self) -> tuple[Method, ...]:
        """The uncertainty methods that the source allows. The last is the default."""
        if not self.model.dense:
            return ("size_and_score",)
        return METHODS if self.model.has_variances else ("redundancy",)

    @property
    def provenance(self) -> dict[str, Any]:
        """What the source was trained on and the calibration was fitted to."""
        return {**self.model.provenance, **self.calibration.provenance}

    def tuned(self, **changes: object) -> Self:
        """Return a detector with another method, cut or confidence. It shares the network."""
        if fixed := set(changes) - set(TUNABLE):
            raise UdetError(f"only {', '.join(TUNABLE)} can change, not {', '.join(fixed)}")
        other = copy.copy(self)
        other._apply(Settings.checked(dict(self.settings) | changes, "detector settings"))
        return other

    def __call__(self, image: Image) -> Result:
        """Detect objects in H x W x 3 uint8 BGR. The first image of each size compiles."""
        return self.postprocess(self.infer(image))

    def warm_up(self, width: int, height: int) -> None:
        """Compile for images of this size, so that the first is as quick as the rest."""
        self(np.zeros((height, width, 3), np.uint8))

    def infer(self, image: Image) -> RawOutput:
        """Run the source and cluster its candidates: the work that all methods share."""
        check_image(image)
        output = self.model(image)
        arrays = [*output.candidates, *output.maps.values(), output.scene_features]
        if not all(np.isfinite(array).all() for array in arrays if array is not None):
            raise UdetError("the network gave values that are not finite")
        clusters = cluster(foreground(output.candidates, output.letterbox.content_size))
        if (coverage := output.maps.get("coverage")) is not None:
            coverages = box_coverages(coverage, clusters.boxes, output.letterbox.input_size)
            clusters = replace(clusters, coverages=coverages)
        return RawOutput(
            clusters=clusters,
            maps=output.maps,
            scene_features=output.scene_features,
            contrast=local_contrast(output.resized_image),
            view=View.of(output.maps, output.letterbox),
            letterbox=output.letterbox,
        )

    def postprocess(self, raw: RawOutput) -> Result:
        """Apply the method, its calibration and the cuts."""
        classes, letterbox = self.model.classes, raw.letterbox
        margin = self._margin.deviations
        found = estimate(raw.clusters, self.method, self._regressions, classes, letterbox, margin)
        published = found.scores >= self.min_score
        published &= found.own_class_variances <= self.settings.max_class_variance
        kept = np.flatnonzero(published)
        trust, state = self._ood(raw.contrast, raw.scene_features, raw.view)
        return Result(
            detections=found[kept[np.argsort(-found.scores[kept], kind="stable")]],
            heatmap=self._heatmap(raw),
            miss_map=self._miss_map(raw, found, published, state),
            image_size=letterbox.image_size,
            classes=classes,
            method=self.method,
            calibrated=self.calibrated,
            confidence=self.settings.confidence,
            outer_boxes_calibrated=self._margin.calibrated,
            trust=trust,
            state=state,
        )

    def _miss_map(
        self, raw: RawOutput, found: Detections, published: Bools, state: State
    ) -> Floats | None:
        """Return the calibrated map. Where the camera cannot see, nothing is ruled out: it is 1."""
        weights, letterbox = self._regressions.miss_weights, raw.letterbox
        if not weights or "coverage" not in raw.maps:
            return None
        if state == "blind" or (raw.view and raw.view.is_inverted):
            return np.ones(map_shape(letterbox.image_size), np.float32)
        covering = published & (found.scores >= CONFIDENT_SCORE)
        features = miss_features(raw.maps["coverage"], found, covering, letterbox)
        bias, covered = self._regressions.miss_bias, found.boxes[covering]
        probabilities = miss_map(features, weights, bias, covered, letterbox.image_size)
        if raw.view and raw.view.is_blocked:
            logits = at_map_size(letterbox.content(raw.maps["blocked"]), letterbox.image_size)
            probabilities[logits > LEAST_LOGITS["blocked"]] = 1
        return probabilities

    def _heatmap(self, raw: RawOutput) -> Floats | None:
        """Smooth the source's grid over all its anchors, or else one over the clusters."""
        letterbox = raw.letterbox
        if self.method == "size_and_score":
            return None
        if self.method != "redundancy" and "heatmap" in raw.maps:
            grid = raw.maps["heatmap"]
        else:
            variances = class_variances(raw.clusters, self.method).max(axis=1)
            grid = rasterise(raw.clusters.boxes, variances, *grid_shape(letterbox.input_size))
        return smoothed(grid, letterbox.content_size, letterbox.image_size)

    def _apply(self, settings: Settings) -> None:
        self.settings = settings
        self.method: Method = self.methods[-1] if settings.method == "auto" else settings.method
        if self.method not in self.methods:
            cause = _METHOD_NEEDS.get(self.method, "variance outputs")
            raise UdetError(
                f"the method {self.method} needs {cause}, which this model lacks; "
                f"use {' or '.join(self.methods)}"
            )
        self.calibrated = self.method in self.calibration.methods
        self._regressions = self.calibration.methods.get(self.method, UNCALIBRATED[self.method])
        self._margin = Margin.at(settings.confidence, self._regressions.outer_margins)
        self.min_score = settings.min_score
        if self.min_score < 0:
            self.min_score = self._regressions.min_score
