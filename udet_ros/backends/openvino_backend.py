"""The OpenVINO back end, which is the default on x86 CPUs."""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np

from udet_ros.backends.backend import Precision
from udet_ros.backends.cache import cached
from udet_ros.models.ssd.file import Model
from udet_ros.utils.arrays import Floats, Image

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
    """The dense module, compiled for this CPU. With a warm cache, torch is never imported."""

    def __init__(self, model: Model, width: int, height: int, precision: Precision) -> None:
        key = f"{model.digest} {width}x{height} {precision} {openvino.__version__}"
        layers, weights = cached(key, lambda: _convert(model, width, height, precision)).split(
            b"\0", maxsplit=1
        )
        core = openvino.Core()
        compiled = core.compile_model(core.read_model(layers, weights), "CPU", _SETTINGS)
        self._request = compiled.create_infer_request()
        self._input = np.zeros((1, height, width, 3), np.uint8)
        self._request.set_input_tensor(openvino.Tensor(self._input, shared_memory=True))
        self.canvas: Image = self._input[0]

    def run(self) -> Floats:
        """Process `canvas`."""
        output: Floats = self._request.infer(share_outputs=True)[0]
        return output


def _convert(model: Model, width: int, height: int, precision: Precision) -> bytes:
    """Return OpenVINO's XML, a zero byte, and its weights. They suit any CPU."""
    _log.info("converting the network for %dx%d inputs; this is done once", width, height)
    import torch

    from udet_ros.models.ssd.inference import InferenceModule

    dense = InferenceModule(model, width, height, precision)
    example = torch.zeros(1, height, width, 3, dtype=torch.uint8)
    program = torch.export.export(dense, (example,))
    graph = openvino.convert_model(program, input=[tuple(example.shape)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.xml"
        openvino.save_model(graph, path, compress_to_fp16=False)
        return path.read_bytes() + b"\0" + path.with_suffix(".bin").read_bytes()
