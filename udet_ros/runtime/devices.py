"""Choosing the device and the back end."""

import importlib.util
import logging
import platform
from dataclasses import dataclass

import torch

from udet_ros.errors import UdetError
from udet_ros.model.network import Network
from udet_ros.runtime.backend import Backend
from udet_ros.runtime.dense import Dense
from udet_ros.runtime.torch_backend import CudaGraph, Eager

_log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. Asking for a GPU never gives the CPU."""
    if name == "cpu" or (name == "auto" and not torch.cuda.device_count()):
        return torch.device("cpu")
    gpu = torch.device("cuda:0" if name in ("auto", "cuda") else name)
    try:
        # A kernel launch also reveals an old driver, or a build without this GPU's architecture.
        torch.ones(1, device=gpu).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = f"the GPU {gpu} cannot be used: {str(error).strip().splitlines()[0]}"
        if name != "auto":
            raise UdetError(cause) from error
        _log.warning("%s; running on the CPU", cause)
        return torch.device("cpu")
    return gpu


@dataclass(frozen=True)
class Engine:
    """A back end on a device."""

    name: str
    """`cuda-graph` (float16), `openvino` or `torch` (both float32)."""
    device: torch.device

    @classmethod
    def choose(cls, device: torch.device, backend: str) -> "Engine":
        """Resolve the `backend` setting. `auto` is the fastest that the device has."""
        installed = importlib.util.find_spec("openvino") is not None
        if backend == "openvino" and not installed:
            raise UdetError("the backend openvino is not installed; run `pip install openvino`")
        if backend == "openvino" and device.type != "cpu":
            raise UdetError(f"the backend openvino runs on the CPU, not on {device}")
        if backend != "auto":
            return cls(backend, device)
        if device.type == "cuda":
            return cls("cuda-graph", device)
        x86 = platform.machine().lower() in ("x86_64", "amd64")
        return cls("openvino" if installed and x86 else "torch", device)

    def compile(self, network: Network, width: int, height: int) -> tuple[Dense, Backend]:
        """Build the dense module for an input size, and the back end that runs it."""
        dense = Dense(network, height, width, half=self.name == "cuda-graph")
        if self.name == "openvino":
            from udet_ros.runtime.openvino_backend import OpenVino

            return dense, OpenVino(dense)
        return dense, (CudaGraph if self.name == "cuda-graph" else Eager)(dense, self.device)

    def __str__(self) -> str:
        return f"{self.name} on {self.device}"
