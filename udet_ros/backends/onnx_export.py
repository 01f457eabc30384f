"""A torch module as an ONNX graph."""

import logging
import warnings

import onnx
import torch
from torch import nn

_OPSET = 18
"""The first with ScatterElements' maximum, which the heatmap needs."""


def to_onnx(module: nn.Module, input_size: tuple[int, int]) -> onnx.ModelProto:
    """Convert the module of a `ModuleSpec`. The input is `image`, and outputs keep their names."""
    width, height = input_size
    example = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (example,),
            input_names=["image"],
            output_names=list(module(example)),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program
    graph: onnx.ModelProto = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
    return graph
