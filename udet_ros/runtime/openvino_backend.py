"""The OpenVINO back end, which is the default on x86 CPUs."""

import sys
import warnings

import numpy as np
import torch

from udet_ros.arrays import Floats, Image
from udet_ros.runtime.dense import Dense

# Importing OpenVINO reports to Intel, unless its telemetry package cannot be imported.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

_SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    # The default on newer CPUs is bfloat16, whose 8 bits cannot hold a pixel position.
    "INFERENCE_PRECISION_HINT": "f32",
    # A vehicle's other processes share the cores, so the kernel must be free to move threads.
    "ENABLE_CPU_PINNING": False,
}


class OpenVino:
    """The module, traced and compiled for this CPU."""

    def __init__(self, dense: Dense) -> None:
        buffer = np.zeros((1, dense.height, dense.width, 3), np.uint8)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Tracing warns that shapes become constants.
            traced = torch.jit.trace(dense.eval(), torch.from_numpy(buffer), check_trace=False)  # type: ignore[no-untyped-call]
            graph = openvino.convert_model(
                traced, example_input=torch.from_numpy(buffer), input=[buffer.shape]
            )
        compiled = openvino.Core().compile_model(graph, "CPU", _SETTINGS)
        self._request = compiled.create_infer_request()
        self._request.set_input_tensor(openvino.Tensor(buffer, shared_memory=True))
        self.canvas: Image = buffer[0]

    def run(self) -> Floats:
        """Process `canvas`."""
        output: Floats = self._request.infer(share_outputs=True)[0]
        return output
