"""Reading an ONNX detector, and giving it the input that every back end takes."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from udet_ros.backends.backend import GraphSpec
from udet_ros.utils.errors import UdetError

MAX_BYTES = 1_500_000_000
"""Of the file and its external data. One ONNX message cannot exceed 2 GB."""

_STANDARD_DOMAINS = {"", "ai.onnx", "ai.onnx.ml", "com.microsoft"}
_SIZE_INPUT, _MASK_INPUT = "orig_target_sizes", "pixel_mask"


class Graph:
    """An ONNX network with one image input.

    Attributes:
        metadata: As the exporter wrote it.
        outputs: Their names.
        operators: The types of its nodes.
        size: The input's width and height in pixels, or None if the graph takes any.
        digest: SHA-256 of the graph and its weights, in hexadecimal.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._model = path, _read(path)
        graph = self._model.graph
        self.metadata = {entry.key: entry.value for entry in self._model.metadata_props}
        self.outputs = [output.name for output in graph.output]
        self.operators = {node.op_type for node in graph.node}
        self.digest = hashlib.sha256(self._model.SerializeToString()).hexdigest()
        if "udet_ros.model" in self.metadata:
            raise UdetError(f"{path} is from `udet export`; give the model file that it came from")
        _refuse_plugins(self._model, path)

        weights = {tensor.name for tensor in graph.initializer}
        self._inputs = [port for port in graph.input if port.name not in weights]
        images = [port for port in self._inputs if port.name not in (_SIZE_INPUT, _MASK_INPUT)]
        shapes = [[axis.dim_value for axis in port.type.tensor_type.shape.dim] for port in images]
        if len(images) != 1 or len(shapes[0]) != 4 or 3 not in shapes[0][1::2]:
            listed = ", ".join(f"{p.name} {shape}" for p, shape in zip(images, shapes, strict=True))
            raise UdetError(f"{path} is not a detector of one colour image: it takes {listed}")
        (self._image,), (shape,) = images, shapes
        if shape[0] > 1:
            raise UdetError(f"{path} takes {shape[0]} images at once; export it with a batch of 1")
        self._channels_first = shape[1] == 3
        height, width = shape[2:] if self._channels_first else shape[1:3]
        self.size = (width, height) if min(width, height) > 0 else None

    def spec(
        self,
        size: tuple[int, int],
        outputs: Sequence[str],
        *,
        rgb: bool = True,
        mean: Sequence[float] = (0, 0, 0),
        deviation: Sequence[float] = (255, 255, 255),
    ) -> GraphSpec:
        """Return the graph for 1 x H x W x 3 uint8 BGR of this width and height.

        It gives the named outputs as float32. The network sees (grey level - mean) / deviation,
        for each of its own channels. Done in the graph, that runs on the device.
        """
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        graph, (width, height) = model.graph, size
        by_channel = (1, 3, 1, 1) if self._channels_first else (1, 1, 1, 3)
        constants: dict[str, NDArray[Any]] = {
            "udet/order": np.array([2, 1, 0] if rgb else [0, 1, 2], np.int64),
            "udet/mean": np.array(mean, np.float32).reshape(by_channel),
            "udet/gain": 1 / np.array(deviation, np.float32).reshape(by_channel),
        }
        for port in self._inputs:
            dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            if port.name == _SIZE_INPUT:
                constants[port.name] = np.array([[width, height]], dtype)
            elif port.name == _MASK_INPUT:
                constants[port.name] = np.ones((1, height, width), dtype)
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())

        axes = (0, 3, 1, 2) if self._channels_first else (0, 1, 2, 3)
        input_type = self._image.type.tensor_type.elem_type
        nodes = [
            helper.make_node("Transpose", ["udet/image"], ["udet/1"], perm=axes),
            helper.make_node("Gather", ["udet/1", "udet/order"], ["udet/2"], axis=axes.index(3)),
            helper.make_node("Cast", ["udet/2"], ["udet/3"], to=TensorProto.FLOAT),
            helper.make_node("Sub", ["udet/3", "udet/mean"], ["udet/4"]),
            helper.make_node("Mul", ["udet/4", "udet/gain"], ["udet/5"]),
            helper.make_node("Cast", ["udet/5"], [self._image.name], to=input_type),
            *self._model.graph.node,
            *(helper.make_node("Cast", [n], [port_name(n)], to=TensorProto.FLOAT) for n in outputs),
        ]
        del graph.node[:], graph.input[:], graph.output[:], graph.value_info[:]
        graph.node.extend(nodes)
        port_of = helper.make_tensor_value_info
        graph.input.append(port_of("udet/image", TensorProto.UINT8, (1, height, width, 3)))
        graph.output.extend(port_of(port_name(name), TensorProto.FLOAT, None) for name in outputs)
        model.ir_version = max(model.ir_version, 4)  # Before that, weights had to be inputs too.
        return GraphSpec(model.SerializeToString(), size, half=input_type == TensorProto.FLOAT16)


def port_name(output: str) -> str:
    """Return the name under which a back end gives one of the file's outputs."""
    return f"udet/output/{output}"


def _read(path: Path) -> onnx.ModelProto:
    """Read the file, and any weights that it keeps beside or below itself."""
    if not path.is_file():
        raise UdetError(f"there is no ONNX file at {path}")
    _refuse_large(path, path.stat().st_size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise UdetError(f"{path} is cut off, or is not an ONNX file") from error
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise UdetError(f"{path} is cut off, or is not an ONNX file: it has no whole graph")
    try:
        # The library refuses a location that leaves the folder, by its name or through a link.
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise UdetError(
            f"{path} refers to data that is missing, cut off or outside its folder: {error}"
        ) from error
    _refuse_large(path, sum(len(tensor.raw_data) for tensor in model.graph.initializer))
    return model


def _refuse_large(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UdetError(f"{path} has {size} bytes; the limit is {MAX_BYTES}")


def _refuse_plugins(model: onnx.ModelProto, path: Path) -> None:
    own_functions = {function.domain for function in model.functions}
    for node in model.graph.node:
        if node.op_type.endswith("_TRT") or node.domain not in _STANDARD_DOMAINS | own_functions:
            raise UdetError(
                f"{path} holds {node.op_type}, a plugin of one runtime such as TensorRT; export "
                "the plain network, without suppression"
            )
