"""The detector: a frame in, detections with covariance and a heatmap out."""

import logging
import threading
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np

from udet_ros.arrays import Floats, Image
from udet_ros.boxes import edge_scales
from udet_ros.detections import Result
from udet_ros.errors import UdetError
from udet_ros.model.calibration import UNCALIBRATED, Method
from udet_ros.model.file import Model
from udet_ros.runtime.devices import Engine
from udet_ros.runtime.packing import Packing
from udet_ros.runtime.scaling import Scaling, check_image
from udet_ros.settings import Settings
from udet_ros.uncertainty.estimates import class_variances, estimate
from udet_ros.uncertainty.heatmap import CELL, paint_few, smoothed
from udet_ros.uncertainty.redundancy import Candidates, Clusters, cluster

_log = logging.getLogger(__name__)

_MIN_PROBABILITY = 0.02
"""Predictions below this are background: they neither make nor support a detection."""
_MIN_SIDE_PX = 2
_COMPILED_SIZES = 8


class Evidence(NamedTuple):
    """One frame before a method and its calibration are applied, in the network's pixels."""

    clusters: Clusters
    learned_grid: Floats | None
    scaling: Scaling


class Detector:
    """Runs one model on images of any size. Threads may share it."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.method: Method = model.methods[-1] if settings.method == "auto" else settings.method
        if self.method not in model.methods:
            raise UdetError(
                f"the method {self.method} needs variance outputs, which this model lacks; "
                "use redundancy"
            )
        self.engine = Engine.choose(settings, model)
        if self.engine.warning:
            _log.warning(self.engine.warning)
        self.calibrated = self.method in model.header.calibrations
        self._calibration = model.header.calibrations.get(self.method, UNCALIBRATED[self.method])
        self.min_score = (
            settings.min_score if settings.min_score >= 0 else self._calibration.min_score
        )
        self._compiled = lru_cache(_COMPILED_SIZES)(partial(self.engine.compile, model))
        self._lock = threading.Lock()

    @classmethod
    def load(cls, path: str | PathLike[str] | None = None, **settings: str | float) -> "Detector":
        """Load a model file, or the bundled model. Keywords are the fields of `Settings`."""
        checked = Settings.checked(settings, "detector settings")
        detector = cls(Model.load(Path(path).expanduser() if path else None), checked)
        if not detector.calibrated:
            _log.warning(
                "%s is not calibrated, so its scores and covariances are only relative; "
                "run `udet calibrate`",
                path,
            )
        return detector

    def __call__(self, image: Image) -> Result:
        """Detect objects in H x W x 3 uint8 BGR. The first image of each size compiles."""
        clusters, grid, scaling = self.observe(image)
        found = estimate(clusters, self.method, self._calibration, self.model.classes, scaling.zoom)
        own_variances = found.class_variances[np.arange(len(found)), found.class_ids]
        kept = np.flatnonzero(
            (found.scores >= self.min_score) & (own_variances <= self.settings.max_class_variance)
        )
        if grid is None or self.method == "redundancy":
            width, height = scaling.input_size
            heat = class_variances(clusters, "redundancy").max(axis=1)
            grid = paint_few(clusters.boxes, heat, height // CELL, width // CELL)
        return Result(
            detections=found[kept[np.argsort(-found.scores[kept], kind="stable")]],
            heatmap=smoothed(grid, scaling.content_size, scaling.image_size),
            image_size=scaling.image_size,
            classes=self.model.classes,
            method=self.method,
            calibrated=self.calibrated,
        )

    def warm_up(self, width: int, height: int) -> None:
        """Compile for images of this size, so that the first is as quick as the rest."""
        self(np.zeros((height, width, 3), np.uint8))

    def observe(self, image: Image) -> Evidence:
        """Run the part that all methods share: the network, and clustering its predictions."""
        check_image(image)
        scaling = Scaling.fit(image.shape[1], image.shape[0], self.settings.pixel_budget)
        packing = Packing(self.model.header.architecture, *scaling.input_size)
        with self._lock:
            backend = self._compiled(*scaling.input_size)
            scaling.place(image, backend.canvas)
            packed = backend.run()
            if not np.isfinite(packed).all():
                raise UdetError("the network gave values that are not finite")
            candidates, grid = packing.unpack(packed)
        boxes = candidates.boxes.clip(0, scaling.content_size * 2)
        usable = (candidates.probabilities.max(axis=1) >= _MIN_PROBABILITY) & (
            edge_scales(boxes).min(axis=1) >= _MIN_SIDE_PX
        )
        candidates = Candidates(*(part[usable] for part in candidates._replace(boxes=boxes)))
        return Evidence(cluster(candidates, scaling.content_size), grid, scaling)
