"""The OpenVINO back end, which is the default on x86 CPUs."""

import logging
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from udet_ros.backends.backend import GraphSpec, ModuleSpec
from udet_ros.backends.cache import cached, code_digest
from udet_ros.utils.arrays import Floats, Image
from udet_ros.utils.errors import UdetError

# Importing OpenVINO reports to Intel, unless its telemetry package cannot be imported.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

_log = logging.getLogger(__name__)

_SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    # The default on newer CPUs is bfloat16, whose 8 bits cannot hold a pixel position.
    "INFERENCE_PRECISION_HINT": "f32",
    # A vehicle's other processes share the cores, so the kernel must be free to move threads.
    "ENABLE_CPU_PINNING": False,
}


class OpenVino:
    """A module compiled for this CPU. With a warm cache, torch is never imported."""

    def __init__(self, spec: ModuleSpec | GraphSpec) -> None:
        core = openvino.Core()
        if isinstance(spec, GraphSpec):
            try:
                compiled = core.compile_model(core.read_model(spec.contents), "CPU", _SETTINGS)
            except (
                RuntimeError,
                openvino.frontend.GeneralFailure,
                openvino.frontend.OpConversionFailure,
            ) as error:
                cause = " ".join(str(error).split())[-400:]
                raise UdetError(
                    f"OpenVINO cannot run the network (try the backend onnxruntime): {cause}"
                ) from error
        else:
            versions = f"{openvino.__version__} {code_digest(Path(__file__).parent)}"
            key = f"{spec.cache_key} {spec.input_size} {versions}"
            layers, weights = cached(key, lambda: _convert(spec)).split(b"\0", maxsplit=1)
            compiled = core.compile_model(core.read_model(layers, weights), "CPU", _SETTINGS)
        self._request = compiled.create_infer_request()
        self.input_buffer: Image = self._bind(compiled.input(), np.uint8)[0]
        self._outputs: dict[str, Floats] = {}
        self._unsized = [port for port in compiled.outputs if port.partial_shape.is_dynamic]
        for port in compiled.outputs:
            if port.partial_shape.is_static:
                self._outputs |= dict.fromkeys(port.names, self._bind(port, np.float32))

    def run(self) -> dict[str, Floats]:
        """Process `input_buffer`."""
        self._request.infer(share_outputs=True)
        for port in self._unsized:
            self._outputs |= dict.fromkeys(port.names, self._request.get_tensor(port).data)
        return self._outputs

    def _bind(self, port: Any, dtype: type) -> NDArray[Any]:
        """Return a new array that the network uses in place as this input or output."""
        array: NDArray[Any] = np.zeros(tuple(port.shape), dtype)
        self._request.set_tensor(port, openvino.Tensor(array, shared_memory=True))
        return array


def _convert(spec: ModuleSpec) -> bytes:
    """Return OpenVINO's XML, a zero byte, and its weights. They suit any CPU."""
    width, height = spec.input_size
    _log.info("converting the network for %dx%d inputs; this is done once", width, height)
    import torch

    example = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    program = torch.export.export(spec.build(), (example,))
    graph = openvino.convert_model(program, input=[tuple(example.shape)])
    names = program.call_spec.out_spec.context  # The keys of the dict that the module returns.
    for port, name in zip(graph.outputs, names, strict=True):
        port.get_tensor().set_names({name})
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.xml"
        openvino.save_model(graph, path, compress_to_fp16=False)
        return path.read_bytes() + b"\0" + path.with_suffix(".bin").read_bytes()
