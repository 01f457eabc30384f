"""A model's `InferenceModule` as an ONNX file."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import torch

from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.inference import InferenceModule
from udet_ros.structures.detections import Candidates
from udet_ros.structures.letterbox import Letterbox
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.

import onnxruntime

_OPSET = 18
"""The first with ScatterElements' maximum, which the heatmap needs."""
_CHECKED_CANDIDATES = 50


def export_onnx(model: Model, letterbox: Letterbox, path: Path) -> None:
    """Write the float32 module for one image size, and raise unless it agrees with PyTorch."""
    module = InferenceModule(model, *letterbox.input_size, "float32")
    blotches = np.random.default_rng(0).integers(256, size=(24, 48, 3), dtype=np.uint8)
    image = cv2.resize(blotches, letterbox.input_size)[None]
    expected = {name: output.numpy() for name, output in module(torch.from_numpy(image)).items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (torch.from_numpy(image),),
            input_names=["image"],
            output_names=list(expected),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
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
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for name, found in zip(expected, session.run(list(expected), {"image": image}), strict=True):
        wanted = expected[name]
        if name in Candidates._fields:  # Candidates whose scores nearly tie may swap places.
            wanted, found = (np.sort(part[:, :_CHECKED_CANDIDATES]) for part in (wanted, found))
        if np.isclose(found, wanted, rtol=1e-2, atol=1e-4).mean() < 0.9:
            raise UdetError(f"the exported {name} differ from PyTorch's")
