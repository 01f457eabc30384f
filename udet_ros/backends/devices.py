"""Choosing the device, the back end and the precision."""

import ctypes
import importlib.util
import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from udet_ros.backends.backend import Backend, GraphSpec, ModuleSpec, Precision
from udet_ros.settings import Settings
from udet_ros.utils.errors import UdetError


def _check_torch(gpu: str) -> None:
    import torch

    # A kernel launch also reveals an old driver, or a build without this GPU's architecture.
    torch.ones(1, device=gpu).sum().item()


def check_onnxruntime(gpu: str) -> None:
    """Raise with the cause unless ONNX Runtime can use this GPU."""
    _require("onnxruntime")
    from udet_ros.backends.onnxruntime_backend import check_gpu

    check_gpu(gpu)


def choose_device(name: str, check: Callable[[str], None] = _check_torch) -> tuple[str, str]:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. Asking for a GPU never gives the CPU.

    Returns the device, and why `auto` passed over a GPU (empty if it did not).
    """
    if name == "cpu" or (name == "auto" and not _may_have_gpu()):
        return "cpu", ""
    gpu = "cuda:0" if name in ("auto", "cuda") else name
    try:
        check(gpu)
    except (RuntimeError, AssertionError, UdetError) as error:
        cause = f"the GPU {gpu} cannot be used: {str(error).strip().splitlines()[0]}"
        if name != "auto":
            raise UdetError(cause) from error
        return "cpu", f"{cause}; running on the CPU"
    return gpu, ""


def _installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _require(name: str) -> None:
    if not _installed(name):
        raise UdetError(f"the backend {name} is not installed; see docs/install.md")


def _cpu_backend() -> str:
    """Return the fastest that is installed."""
    if platform.machine().lower() in ("x86_64", "amd64") and _installed("openvino"):
        return "openvino"
    return "onnxruntime" if _installed("onnxruntime") else "torch"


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
    """`cuda-graph`, `openvino`, `onnxruntime` or `torch`."""
    device: str
    precision: Precision
    """Of a module. An ONNX graph keeps its own."""
    warning: str = ""
    """Why a GPU that is present is not in use."""

    @classmethod
    def choose(cls, settings: Settings, *, allow_int8: bool) -> Self:
        """Resolve the settings. `auto` is the fastest that the machine and the model allow."""
        name, requested = settings.backend, settings.device
        if name in ("openvino", "onnxruntime"):
            _require(name)
        if name == "openvino":
            if requested.startswith("cuda"):
                raise UdetError(f"the backend openvino runs on the CPU, not on {requested}")
            requested = "cpu"
        check = check_onnxruntime if name == "onnxruntime" else _check_torch
        device, warning = choose_device(requested, check)
        reduced = settings.precision == "auto"
        if name == "auto" and device != "cpu":
            return cls("cuda-graph", device, "float16" if reduced else "float32")
        chosen = _cpu_backend() if name == "auto" else name
        int8 = chosen == "openvino" and reduced and allow_int8
        return cls(chosen, device, "int8" if int8 else "float32", warning)

    @classmethod
    def for_graph(cls, settings: Settings) -> Self:
        """Resolve the settings for an ONNX graph, which PyTorch cannot run."""
        if settings.backend == "torch":
            raise UdetError("the backend torch cannot run an ONNX file; use auto")
        if settings.backend != "auto":
            return cls.choose(settings, allow_int8=False)
        device, warning = choose_device(settings.device, check_onnxruntime)
        name = "openvino" if device == "cpu" and _cpu_backend() == "openvino" else "onnxruntime"
        _require(name)
        return cls(name, device, "float32", warning)

    def on_cpu(self) -> Self:
        """Return the same back end on the CPU, where it starts quickly."""
        return type(self)(self.name, "cpu", self.precision)

    def compile(self, spec: ModuleSpec | GraphSpec) -> Backend:
        """Compile a graph, or a module that was built for this runtime's precision."""
        if self.name == "openvino":
            from udet_ros.backends.openvino_backend import OpenVino

            return OpenVino(spec)
        if self.name == "onnxruntime":
            from udet_ros.backends.onnxruntime_backend import OnnxRuntime

            return OnnxRuntime(spec, self.device)
        from udet_ros.backends.torch_backend import CudaGraph, Eager

        assert isinstance(spec, ModuleSpec)
        if self.name == "cuda-graph":
            return CudaGraph(spec, self.device)
        return Eager(spec, self.device)

    def __str__(self) -> str:
        return f"{self.name} {self.precision} on {self.device}"
