"""The ONNX Runtime back end: TensorRT or CUDA on a GPU, and the default on aarch64 CPUs."""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from udet_ros.backends.backend import GraphSpec, ModuleSpec
from udet_ros.backends.cache import cache_folder, cached, code_digest
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.

import onnxruntime

_log = logging.getLogger(__name__)

_TENSORRT, _CUDA, _CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))


class OnnxRuntime:
    """A session whose input, and outputs of a fixed shape, are bound once."""

    def __init__(self, spec: ModuleSpec | GraphSpec, device: str) -> None:
        if isinstance(spec, ModuleSpec):
            spec = _converted(spec)
        self._session = _session(spec, device)
        width, height = spec.input_size
        self.input_buffer: Image = np.zeros((height, width, 3), np.uint8)
        kind, _, number = device.partition(":")
        self._input = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
            (1, height, width, 3), np.uint8, kind, int(number or 0)
        )
        self._binding = self._session.io_binding()
        self._binding.bind_ortvalue_input(self._session.get_inputs()[0].name, self._input)
        self._names = [port.name for port in self._session.get_outputs()]
        self._outputs: dict[str, Floats] = {}
        for port in self._session.get_outputs():
            if port.shape and all(isinstance(side, int) for side in port.shape):
                array = self._outputs[port.name] = np.zeros(port.shape, np.float32)
                pointer = array.ctypes.data
                self._binding.bind_output(port.name, "cpu", 0, np.float32, port.shape, pointer)
            else:
                self._binding.bind_output(port.name)
        self._unsized = [name for name in self._names if name not in self._outputs]

    def run(self) -> dict[str, Floats]:
        """Process `input_buffer`."""
        self._input.update_inplace(self.input_buffer[None])
        for name in self._unsized:  # Otherwise the last frame's shape would be demanded.
            self._binding.bind_output(name)
        self._session.run_with_iobinding(self._binding)
        if not self._unsized:
            return self._outputs
        return dict(zip(self._names, self._binding.copy_outputs_to_cpu(), strict=True))


def check_gpu(device: str) -> None:
    """Raise with the cause unless a session can run on this GPU."""
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, (1,)) for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "", ports[:1], ports[1:])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)])
    _session(GraphSpec(model.SerializeToString(), (1, 1)), device)


def providers(spec: GraphSpec, device: str) -> list[tuple[str, dict[str, Any]]]:
    """Return the providers for a device, best first, with their options."""
    if device == "cpu":
        return [(_CPU, {})]
    number = int(device.partition(":")[2])
    # TensorRT names a cached engine after the graph's names, and not its weights.
    engines = cache_folder() / "tensorrt" / hashlib.sha256(spec.contents).hexdigest()
    tensorrt = {
        "device_id": number,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(engines),
        # This lets it round any layer, and decoding overflows in half precision.
        "trt_fp16_enable": spec.half,
    }
    wanted: list[tuple[str, dict[str, Any]]] = [
        (_TENSORRT, tensorrt),
        (_CUDA, {"device_id": number}),
    ]
    return [entry for entry in wanted if entry[0] in onnxruntime.get_available_providers()]


def _session(spec: GraphSpec, device: str) -> Any:
    """Open a session on the device. Left to itself, ONNX Runtime would fall back to the CPU."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Idle threads would otherwise spin, and starve the rest of the frame.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    chosen, causes = providers(spec, device), []
    if not chosen:
        raise UdetError(f"this ONNX Runtime cannot use {device}; install onnxruntime-gpu instead")
    for first, (name, settings) in enumerate(chosen):
        try:
            if name == _TENSORRT:
                Path(settings["trt_engine_cache_path"]).mkdir(parents=True, exist_ok=True)
            session = onnxruntime.InferenceSession(
                spec.contents, options, chosen[first:], enable_fallback=False
            )
        except Exception as error:  # Its errors share no other base class.
            causes.append(f"{name}: {error}")
            continue
        if (used := session.get_providers()[0]) in dict(chosen):
            _log.debug("ONNX Runtime uses %s", used)
            return session
        causes.append(f"{name} did not load")
    raise UdetError(f"ONNX Runtime cannot run the network on {device}: {'; '.join(causes)}")


def _converted(spec: ModuleSpec) -> GraphSpec:
    def convert() -> bytes:
        from udet_ros.backends.onnx_export import to_onnx

        _log.info("converting the network for %dx%d inputs; this is done once", *spec.input_size)
        return bytes(to_onnx(spec.build(), spec.input_size).SerializeToString())

    key = f"onnx {spec.cache_key} {spec.input_size} {code_digest(Path(__file__).parent)}"
    return GraphSpec(cached(key, convert), spec.input_size)
