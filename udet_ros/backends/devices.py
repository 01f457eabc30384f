"""Choosing the device, the back end and the precision."""

import ctypes
import importlib.util
import platform
import sys
from dataclasses import dataclass
from typing import Self

from udet_ros.backends.backend import Backend, ModuleSpec, Precision
from udet_ros.settings import Settings
from udet_ros.utils.errors import UdetError


def choose_device(name: str) -> tuple[str, str]:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. Asking for a GPU never gives the CPU.

    Returns the device, and why `auto` passed over a GPU (empty if it did not).
    """
    if name == "cpu" or (name == "auto" and not _may_have_gpu()):
        return "cpu", ""
    import torch

    gpu = "cuda:0" if name in ("auto", "cuda") else name
    try:
        # A kernel launch also reveals an old driver, or a build without this GPU's architecture.
        torch.ones(1, device=gpu).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = f"the GPU {gpu} cannot be used: {str(error).strip().splitlines()[0]}"
        if name != "auto":
            raise UdetError(cause) from error
        return "cpu", f"{cause}; running on the CPU"
    return gpu, ""


def _may_have_gpu() -> bool:
    """Look for NVIDIA's driver. Asking torch would cost a CPU machine seconds and 500 MB."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Runtime:
    """A choice of back end, device and precision."""

    name: str
    """`cuda-graph`, `openvino` or `torch`."""
    device: str
    precision: Precision
    warning: str = ""
    """Why a GPU that is present is not in use."""

    @classmethod
    def choose(cls, settings: Settings, *, allow_int8: bool) -> Self:
        """Resolve the settings. `auto` is the fastest that the machine and the model allow."""
        name, requested = settings.backend, settings.device
        installed = importlib.util.find_spec("openvino") is not None
        if name == "openvino":
            if not installed:
                raise UdetError("the backend openvino is not installed; run `pip install openvino`")
            if requested.startswith("cuda"):
                raise UdetError(f"the backend openvino runs on the CPU, not on {requested}")
            requested = "cpu"
        device, warning = choose_device(requested)
        reduced = settings.precision == "auto"
        if name == "auto" and device != "cpu":
            return cls("cuda-graph", device, "float16" if reduced else "float32")
        x86 = platform.machine().lower() in ("x86_64", "amd64")
        if name == "openvino" or (name == "auto" and installed and x86):
            return cls("openvino", device, "int8" if reduced and allow_int8 else "float32", warning)
        return cls("torch", device, "float32", warning)

    def compile(self, spec: ModuleSpec) -> Backend:
        """Compile a module that was built for this runtime's precision."""
        if self.name == "openvino":
            from udet_ros.backends.openvino_backend import OpenVino

            return OpenVino(spec)
        from udet_ros.backends.torch_backend import CudaGraph, Eager

        if self.name == "cuda-graph":
            return CudaGraph(spec, self.device)
        return Eager(spec, self.device)

    def __str__(self) -> str:
        return f"{self.name} {self.precision} on {self.device}"
