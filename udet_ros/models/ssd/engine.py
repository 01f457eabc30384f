"""The part of a frame that all methods share: the network, and clustering its predictions."""

import logging
import threading
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from udet_ros.backends.devices import Engine
from udet_ros.models.letterbox import Letterbox, check_image
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.packing import Packing
from udet_ros.settings import Settings
from udet_ros.uncertainty.redundancy import Clusters, cluster
from udet_ros.uncertainty.trust import detail
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

_log = logging.getLogger(__name__)

_COMPILED_SIZES = 20
"""More than the cameras of one node, so that none evicts another's network."""


class RawOutput(NamedTuple):
    """One frame before a method and its calibration are applied, in the network's pixels."""

    clusters: Clusters
    learned_grid: Floats | None
    scene: Floats
    """The backbone's pooled features."""
    detail: float
    """As `trust.detail` gives it."""
    scaling: Letterbox


class Observer:
    """A model's network, compiled for each input size as it comes."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.engine = Engine.choose(settings, model)
        if self.engine.warning:
            _log.warning(self.engine.warning)
        self._architecture, self._pixel_budget = model.header.architecture, settings.pixel_budget
        self.backend = lru_cache(_COMPILED_SIZES)(partial(self.engine.compile, model))
        self._lock = threading.Lock()

    def scaling(self, image: Image) -> Letterbox:
        """Return how the network takes this H x W x 3 image."""
        height, width = image.shape[:2]
        return Letterbox.fit(width, height, self._pixel_budget, self._architecture.magnification)

    def __call__(self, image: Image) -> RawOutput:
        """Look at H x W x 3 uint8 BGR."""
        check_image(image)
        scaling = self.scaling(image)
        packing = Packing(self._architecture, *scaling.input_size)
        width, height = scaling.content_size
        with self._lock:
            backend = self.backend(*scaling.input_size)
            scaling.place(image, backend.canvas)
            contrast = detail(backend.canvas[:height, :width])
            packed = backend.run()
            if not np.isfinite(packed).all():
                raise UdetError("the network gave values that are not finite")
            candidates, grid, scene = packing.unpack(packed, scaling.content_size)
        return RawOutput(cluster(candidates), grid, scene, contrast, scaling)
