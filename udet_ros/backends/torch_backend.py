"""PyTorch back ends: eager, which is the reference, and a CUDA graph."""

import torch

from udet_ros.models.ssd.inference import InferenceModule
from udet_ros.utils.arrays import Floats, Image

_WARM_UP_RUNS = 3


class Eager:
    """Runs the module between fixed buffers, with one upload and one download a frame."""

    def __init__(self, dense: InferenceModule, device: str) -> None:
        self._dense = dense.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device = device
        pinned = device.startswith("cuda")
        shape = (1, dense.packing.height, dense.packing.width, 3)
        self._host_input = torch.zeros(shape, dtype=torch.uint8, pin_memory=pinned)
        self._input = self._host_input.to(device, copy=True)
        self._output = self._dense(self._input)
        self._host_output = torch.empty(self._output.shape, pin_memory=pinned)
        self.canvas: Image = self._host_input[0].numpy()

    def run(self) -> Floats:
        """Process `canvas`."""
        self._input.copy_(self._host_input, non_blocking=True)
        self._compute()
        self._host_output.copy_(self._output)  # Blocks until the device has finished.
        return self._host_output.numpy()

    def _compute(self) -> None:
        self._output = self._dense(self._input)


class CudaGraph(Eager):
    """Replays all of a frame's kernels with one launch."""

    def __init__(self, dense: InferenceModule, device: str) -> None:
        with torch.cuda.device(device):
            super().__init__(dense, device)
            # Libraries set themselves up on first use, which a capture must not see.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_RUNS):
                    super()._compute()
            torch.cuda.current_stream().wait_stream(stream)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                super()._compute()

    def _compute(self) -> None:
        with torch.cuda.device(self._device):
            self._graph.replay()
