"""PyTorch back ends: eager, which is the reference, and a CUDA graph."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, override

import torch
from torch import Tensor

from udet_ros.backends.backend import ModuleSpec
from udet_ros.utils.arrays import Floats, Image

_WARM_UP_RUNS = 3

_CUDA_LOCK = threading.RLock()
"""Guards the process-wide TF32 switches, and keeps other threads' graphs still during a capture."""


@contextmanager
def without_tf32() -> Iterator[None]:
    """Make float32 on a GPU exact. By default cuDNN rounds it to TF32's 10-bit mantissa."""
    cudnn: Any = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    exact: str | bool
    if hasattr(cudnn, "conv"):
        switches, setting, exact = (cudnn.conv, matmul), "fp32_precision", "ieee"
    else:  # Before torch 2.9, as in NVIDIA's builds for the Jetson.
        switches, setting, exact = (cudnn, matmul), "allow_tf32", False
    with _CUDA_LOCK:
        before = [getattr(switch, setting) for switch in switches]
        try:
            for switch in switches:
                setattr(switch, setting, exact)
            yield
        finally:
            for switch, value in zip(switches, before, strict=True):
                setattr(switch, setting, value)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the collector, because freeing an old CUDA graph during a capture invalidates it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Eager:
    """Runs a module between fixed buffers, with one upload and one download a frame."""

    def __init__(self, spec: ModuleSpec, device: str) -> None:
        self._module = spec.build().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device, self._on_gpu = device, device.startswith("cuda")
        width, height = spec.input_size
        shape = (1, height, width, 3)
        self._host_input = torch.zeros(shape, dtype=torch.uint8, pin_memory=self._on_gpu)
        self._input = self._host_input.to(device, copy=True)
        self.input_buffer: Image = self._host_input[0].numpy()

        # Each named output is a view into one host vector, so that one copy fetches them all.
        examples = self._forward()
        sizes = [example.numel() for example in examples.values()]
        self._host_output = torch.empty(sum(sizes), pin_memory=self._on_gpu)
        self._outputs: dict[str, Floats] = {
            name: part.view(examples[name].shape).numpy()
            for name, part in zip(examples, self._host_output.split(sizes), strict=True)
        }

    def run(self) -> dict[str, Floats]:
        """Process `input_buffer`."""
        self._input.copy_(self._host_input, non_blocking=True)
        self._host_output.copy_(self._compute())  # Blocks until the device has finished.
        return self._outputs

    def _compute(self) -> Tensor:
        """Return all outputs as one vector on the device."""
        return torch.cat([output.flatten() for output in self._forward().values()])

    @torch.no_grad()
    def _forward(self) -> dict[str, Tensor]:
        if not self._on_gpu:
            return dict(self._module(self._input))
        with without_tf32():
            return dict(self._module(self._input))


class CudaGraph(Eager):
    """Replays all of a frame's kernels with one launch."""

    def __init__(self, spec: ModuleSpec, device: str) -> None:
        with _CUDA_LOCK, torch.cuda.device(device):
            super().__init__(spec, device)
            # cuDNN and cuBLAS allocate on their first use of a stream, which a capture forbids.
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(_WARM_UP_RUNS):
                    super()._compute()
            torch.cuda.current_stream().wait_stream(stream)
            self._graph = torch.cuda.CUDAGraph()
            capture = torch.cuda.graph(
                self._graph, stream=stream, capture_error_mode="thread_local"
            )
            with _without_garbage_collection(), capture:
                self._graph_output = super()._compute()

    @override
    def _compute(self) -> Tensor:
        with _CUDA_LOCK, torch.cuda.device(self._device):
            self._graph.replay()
        return self._graph_output
