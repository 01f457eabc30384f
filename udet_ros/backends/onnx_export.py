"""The dense module as an ONNX file."""

import json
import logging
import os
import warnings
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from torch import Tensor, nn

from udet_ros.models.letterbox import Letterbox
from udet_ros.models.ssd.file import Model
from udet_ros.models.ssd.inference import InferenceModule
from udet_ros.utils.errors import UdetError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.

import onnxruntime

_OPSET = 18
"""The first with ScatterElements' maximum, which the heatmap needs."""
_CHECKED_CANDIDATES = 50


class _Named(nn.Module):
    def __init__(self, dense: InferenceModule) -> None:
        super().__init__()
        self.dense = dense

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.dense.parts(image).values())


def export_onnx(model: Model, scaling: Letterbox, path: Path) -> None:
    """Write the float32 module for one image size, and raise unless it agrees with PyTorch."""
    width, height = scaling.input_size
    dense = InferenceModule(model, width, height, "float32")
    blotches = np.random.default_rng(0).integers(256, size=(24, 48, 3), dtype=np.uint8)
    image = cv2.resize(blotches, (width, height))[None]
    expected = {name: part.numpy() for name, part in dense.parts(torch.from_numpy(image)).items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            _Named(dense).eval(),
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
    header = model.header.model_dump(mode="json", exclude={"int8"})
    notes = {"udet_ros.model": header, "udet_ros.content_size": scaling.content_size}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in notes.items()})
    onnx.save(graph, path, format="protobuf")

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for (name, wanted), got in zip(
        expected.items(), session.run(None, {"image": image}), strict=True
    ):
        if wanted.shape[-1] == dense.packing.count:  # Near ties may swap places.
            wanted, got = (np.sort(part[:, :_CHECKED_CANDIDATES]) for part in (wanted, got))
        if np.isclose(got, wanted, rtol=1e-2, atol=1e-4).mean() < 0.9:
            raise UdetError(f"the exported {name} differ from PyTorch's")
