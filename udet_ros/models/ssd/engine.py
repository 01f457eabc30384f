"""Our SSD as a candidate source. With a warm cache on a CPU, it never imports torch."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, override

from udet_ros import uncertainty
from udet_ros.backends.backend import Backend, ModuleSpec
from udet_ros.backends.cache import code_digest
from udet_ros.backends.devices import Runtime
from udet_ros.backends.pool import BackendPool
from udet_ros.models.source import CandidateSource, SourceOutput
from udet_ros.models.ssd.file import Model
from udet_ros.settings import Settings
from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox
from udet_ros.utils.arrays import Image

if TYPE_CHECKING:
    from torch import nn

_log = logging.getLogger(__name__)

_MODULE_CODE = (Path(__file__).parent, Path(uncertainty.__file__).parent)
"""The folders whose code `InferenceModule` runs."""


class InferenceEngine(CandidateSource):
    """Runs a model file's network. Images with the same input size share one compiled network."""

    def __init__(self, model: Model, settings: Settings) -> None:
        architecture = model.header.architecture
        self.runtime = Runtime.choose(settings, allow_int8=bool(model.header.int8))
        self.classes, self.has_variances = architecture.classes, architecture.variances
        self.digest, self.provenance = model.digest, model.header.provenance
        self.backend, self.warning = str(self.runtime), self.runtime.warning
        if self.warning:
            _log.warning(self.warning)
        self._pixel_budget, self._magnification = settings.pixel_budget, architecture.magnification
        self._pool = BackendPool(partial(compile_model, model, self.runtime))

    @override
    def __call__(self, image: Image) -> SourceOutput:
        height, width = image.shape[:2]
        letterbox = Letterbox.fit(width, height, self._pixel_budget, self._magnification)
        resized = letterbox.resize(image)
        with self._pool.lease(letterbox.input_size) as backend:
            letterbox.place(resized, backend.input_buffer)
            outputs = {name: output.copy() for name, output in backend.run().items()}
        fields = {name: outputs.pop(name).T for name in Candidates._fields if name in outputs}
        features = outputs.pop("scene")
        return SourceOutput(
            Candidates(**fields), letterbox, resized, maps=outputs, scene_features=features
        )


def compile_model(model: Model, runtime: Runtime, input_size: tuple[int, int]) -> Backend:
    """Compile a model's `InferenceModule` for an input of this width and height."""

    def build() -> "nn.Module":
        from udet_ros.models.ssd.inference import InferenceModule

        return InferenceModule(model, *input_size, runtime.precision)

    key = f"{model.digest} {runtime.precision} {code_digest(*_MODULE_CODE)}"
    return runtime.compile(ModuleSpec(build, input_size, key))
