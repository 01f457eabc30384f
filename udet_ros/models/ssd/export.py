"""A model's `InferenceModule` as an ONNX file."""

import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch

from udet_ros.backends.backend import GraphSpec
from udet_ros.backends.onnx_export import to_onnx
from udet_ros.backends.onnxruntime_backend import OnnxRuntime
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.inference import InferenceModule
from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

_CHECKED_CANDIDATES = 50


def export_onnx(model: Model, letterbox: Letterbox, path: Path) -> None:
    """Write the float32 module for one image size, and raise unless it agrees with PyTorch."""
    module = InferenceModule(model, *letterbox.input_size, "float32")
    blotches = np.random.default_rng(0).integers(256, size=(24, 48, 3), dtype=np.uint8)
    image = cv2.resize(blotches, letterbox.input_size)[None]
    expected = {name: output.numpy() for name, output in module(torch.from_numpy(image)).items()}
    graph = to_onnx(module, letterbox.input_size)
    notes = {"udet_ros.model": _description(model), "udet_ros.content_size": letterbox.content_size}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in notes.items()})
    onnx.save(graph, path, format="protobuf")
    _check(path, image, expected)


def _description(model: Model) -> dict[str, Any]:
    """Return what a host program needs to calibrate the outputs. Such programs read these keys."""
    header = model.header.model_dump(mode="json")
    calibration = header["calibration"]
    return {
        "architecture": header["architecture"],
        "calibrations": calibration["methods"],
        "familiarity": calibration["feature_statistics"],
        "size_priors": calibration["size_priors"],
        "ranges": calibration["ranges"],
        "provenance": header["provenance"] | calibration["provenance"],
    }


def _check(path: Path, image: Image, expected: dict[str, Floats]) -> None:
    backend = OnnxRuntime(GraphSpec(path.read_bytes(), (image.shape[2], image.shape[1])), "cpu")
    backend.input_buffer[:] = image[0]
    for name, output in backend.run().items():
        wanted, found = expected[name], output
        if name in Candidates._fields:  # Candidates whose scores nearly tie may swap places.
            wanted, found = (np.sort(part[:, :_CHECKED_CANDIDATES]) for part in (wanted, output))
        if np.isclose(found, wanted, rtol=1e-2, atol=1e-4).mean() < 0.9:
            raise UdetError(f"the exported {name} differ from PyTorch's")
