"""An ONNX detector as a candidate source, from its file or from one that refers to it."""

import hashlib
import logging
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import numpy as np

from udet_ros.backends.backend import Backend
from udet_ros.backends.devices import Runtime
from udet_ros.backends.pool import BackendPool
from udet_ros.models.imported.coco import COCO, COCO_BY_ID, SCENERY, RiderJoiner, size_priors
from udet_ros.models.imported.exporters import recognise
from udet_ros.models.imported.graph import Graph, port_name
from udet_ros.models.imported.layout import Layout
from udet_ros.models.source import IMPORTED_SUFFIXES, CandidateSource, SourceOutput
from udet_ros.models.ssd.file import Model
from udet_ros.settings import Settings
from udet_ros.structures.calibration import Calibration
from udet_ros.structures.letterbox import PADDING_GREY, Letterbox
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError
from udet_ros.utils.files import read_yaml

_log = logging.getLogger(__name__)

_TRIAL_SIZE = (384, 256)
_CLASS_LISTS = {"coco": COCO, "coco_by_id": COCO_BY_ID}


class ImportedDetector(CandidateSource):
    """Runs the network, and decodes its outputs by their layout."""

    def __init__(self, path: Path, settings: Settings) -> None:
        """`path` is an ONNX file, or a YAML file with `onnx` and any fields of `Layout`."""
        self.path, self._pixel_budget = path, settings.pixel_budget
        stated = {"onnx": path.name} if path.suffix.lower() == ".onnx" else read_yaml(path)
        if not isinstance(stated.get("onnx"), str):
            raise UdetError(f"{path} must name the detector's file, as in `onnx: detector.onnx`")
        self._graph = Graph(path.parent / Path(stated.pop("onnx")).expanduser())
        self._runtime = Runtime.for_graph(settings)
        try:
            self._layout = self._checked_layout(stated)
        except UdetError as error:
            raise UdetError(
                f"{path}: {error}. If it is a detector, describe it in a YAML file, as "
                "docs/own-detector.md shows"
            ) from error
        self._join_riders = RiderJoiner(self._layout.names)
        self.classes, self.has_variances = self._join_riders.classes, False
        self.dense, self.scenery = self._layout.dense, SCENERY
        described = self._graph.digest + self._layout.model_dump_json(exclude_defaults=True)
        self.digest = hashlib.sha256(described.encode()).hexdigest()
        self.backend = f"{self._runtime.name} as exported on {self._runtime.device}"
        self.warning = self._runtime.warning
        self._pool = BackendPool(self._compile)
        if self.warning:
            _log.warning(self.warning)
        if not self.dense:
            _log.warning(
                "%s gives one box an object, so its error bars come from size and score, and it "
                "has no heatmap. For better ones, export a dense head: see docs/own-detector.md",
                path,
            )

    @override
    def __call__(self, image: Image) -> SourceOutput:
        letterbox = self._letterbox(image.shape[1], image.shape[0])
        resized, (width, height) = letterbox.resize(image), letterbox.content_size
        left = top = 0
        if self._layout.resize == "centred":
            left, top = (np.subtract(letterbox.input_size, (width, height)) // 2).tolist()
        with self._pool.lease(letterbox.input_size) as backend:
            backend.input_buffer.fill(PADDING_GREY)
            backend.input_buffer[top : top + height, left : left + width] = resized
            candidates = self._layout.decode(self._run(backend), letterbox.input_size)
        candidates = candidates._replace(boxes=candidates.boxes - (left, top, left, top))
        return SourceOutput(self._join_riders(candidates), letterbox, resized)

    def _letterbox(self, width: int, height: int) -> Letterbox:
        size, stride = self._graph.size, self._layout.stride
        if size:
            factor = min(size[0] / width, size[1] / height)
            content = max(round(width * factor), 1), max(round(height * factor), 1)
            letterbox = Letterbox((width, height), content, size)
        else:
            letterbox = Letterbox.fit(width, height, self._pixel_budget)
            columns, rows = (math.ceil(side / stride) * stride for side in letterbox.input_size)
            letterbox = replace(letterbox, input_size=(columns, rows))
        if self._layout.resize == "stretch":
            return replace(letterbox, content_size=letterbox.input_size)
        return letterbox

    def _compile(self, size: tuple[int, int]) -> Backend:
        layout = self._layout
        rgb, mean, deviation = layout.colour == "rgb", layout.mean, layout.deviation
        spec = self._graph.spec(size, layout.outputs, rgb=rgb, mean=mean, deviation=deviation)
        return self._runtime.compile(spec)

    def _run(self, backend: Backend) -> dict[str, Floats]:
        ports = backend.run()
        return {n: ports[port_name(n)] for n in self._graph.outputs if port_name(n) in ports}

    def _checked_layout(self, stated: dict[str, Any]) -> Layout:
        """Run a trial image on the CPU. Tell the layout from it, unless `outputs` are stated."""
        graph, size = self._graph, self._graph.size or _TRIAL_SIZE
        backend = self._runtime.on_cpu().compile(graph.spec(size, graph.outputs))
        backend.input_buffer[:] = np.random.default_rng(0).integers(256, size=(*size[::-1], 3))
        trial = self._run(backend)
        fields = stated if "outputs" in stated else recognise(graph, trial, size) | stated
        if "classes" not in fields:
            raise UdetError("it does not name its classes")
        if isinstance(fields["classes"], str):
            fields["classes"] = _CLASS_LISTS.get(fields["classes"], fields["classes"])
        layout = Layout.checked(fields, "its layout")
        if strays := set(layout.outputs) - set(graph.outputs):
            raise UdetError(f"its outputs are {', '.join(graph.outputs)}, not {', '.join(strays)}")
        if not layout.names:
            raise UdetError("none of its classes has a name")
        layout.decode(trial, size)
        return layout


def load_imported(path: Path, settings: Settings) -> tuple[ImportedDetector, Calibration]:
    """Open an ONNX file, its YAML description, or a calibration that `save_calibration` wrote."""
    if path.suffix.lower() in IMPORTED_SUFFIXES:
        source = ImportedDetector(path, settings)
        priors = size_priors(source.classes, Model.load().header.calibration.size_priors)
        return source, Calibration(size_priors=priors)
    calibration = Calibration.load(path)
    named = path.parent / calibration.provenance.get("model_path", "")
    found = [file for file in (named, path.parent / named.name) if file.is_file()]
    if not found:
        raise UdetError(f"{path} is a calibration of {named}, which is not there or beside it")
    source = ImportedDetector(found[0], settings)
    if source.digest != calibration.provenance.get("model_digest"):
        raise UdetError(
            f"{found[0]} has changed since {path} was fitted to it; run `udet calibrate` again"
        )
    return source, calibration


def save_calibration(source: ImportedDetector, calibration: Calibration, path: Path) -> None:
    """Write a calibration with the digest of its detector, and the way from one to the other."""
    tie = {
        "model_path": os.path.relpath(source.path.absolute(), path.absolute().parent),
        "model_digest": source.digest,
    }
    calibration.updated(provenance=calibration.provenance | tie).save(path)
