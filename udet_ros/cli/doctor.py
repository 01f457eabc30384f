"""`udet doctor`."""

import importlib.metadata
import importlib.util
import os
import platform
from collections.abc import Callable
from pathlib import Path

from udet_ros.cli import options as shared
from udet_ros.cli.live import ROS_MODULES, require
from udet_ros.utils.errors import UdetError

_JETSON_RELEASE = Path("/etc/nv_tegra_release")


def register(commands: shared.Commands) -> None:
    """Add the command."""
    parser = shared.add_command(commands, "doctor", run, "", "--model mine.safetensors")
    shared.add_detector(parser, ["device"])


def run(options: shared.Options) -> None:
    """Check the libraries, the GPU, the model, ROS and DDS, and say how to mend each."""
    checks: dict[str, Callable[[], str]] = {
        "torch": _torch,
        "GPU": _gpu,
        "ONNX Runtime": _onnxruntime,
        "model": lambda: _model(options),
        "ROS": _ros,
        "messages": _messages,
        "DDS profile": _profile,
    }
    faults = 0
    for name, check in checks.items():
        try:
            print(f"ok    {name}: {check()}", flush=True)
        except Exception as error:  # A broken installation raises anything.
            faults += 1
            print(f"FAULT {name}: {error}", flush=True)
    if faults:
        raise UdetError(f"{faults} of {len(checks)} checks failed")


def _torch() -> str:
    try:
        import timm
        import torch
    except (ImportError, RuntimeError) as error:
        raise UdetError(f"{error}; run `pip install --upgrade torch torchvision timm`") from error
    return f"{torch.__version__}, with timm {timm.__version__}"


def _gpu() -> str:
    from udet_ros.backends.devices import choose_device

    device, warning = choose_device("auto")
    if warning:
        if _is_jetson():
            raise UdetError(f"{warning}. Install NVIDIA's own torch for your JetPack")
        raise UdetError(f"{warning}. Install a torch built for the CUDA that `nvidia-smi` shows")
    return "there is no NVIDIA driver, so the CPU is used" if device == "cpu" else device


def _is_jetson() -> bool:
    return _JETSON_RELEASE.exists()


def _onnxruntime() -> str:
    from udet_ros.backends.devices import check_onnxruntime, choose_device

    if importlib.util.find_spec("onnxruntime") is None:
        if platform.machine() != "aarch64":
            return "not installed; only your own detector on a GPU needs it"
        wanted = "NVIDIA's onnxruntime-gpu for your JetPack" if _is_jetson() else "onnxruntime"
        raise UdetError(f"without it the CPU runs slowly and no ONNX file runs; install {wanted}")
    builds = importlib.metadata.packages_distributions().get("onnxruntime", [])
    if len(set(builds)) > 1:
        raise UdetError(f"{' and '.join(builds)} overwrite each other; remove both and install one")
    device, warning = choose_device("auto", check_onnxruntime)
    if warning and _is_jetson():
        raise UdetError(f"{warning}. Install NVIDIA's onnxruntime-gpu for your JetPack")
    return f"ONNX files run on {device}" + (f" ({warning})" if warning else "")


def _model(options: shared.Options) -> str:
    detector = shared.load_detector(options)
    detector.warm_up(1242, 375)
    if not detector.calibrated:
        raise UdetError("it runs, but is not calibrated; run `udet calibrate`")
    return f"{detector.model.digest[:16]} is calibrated, and runs as {detector.model.backend}"


def _ros() -> str:
    require("rclpy")
    return f"rclpy can be imported ({os.environ.get('ROS_DISTRO', 'no ROS_DISTRO is set')})"


def _messages() -> str:
    modules = list(ROS_MODULES)[1:]
    for module in modules:
        require(module)
    return ", ".join(modules)


def _profile() -> str:
    from udet_ros.ros.transport import PROFILE_VARIABLES, choose_profile, profile_variable

    profile, reason = choose_profile()
    if profile:
        return f"{profile} is used. Give it to the camera's driver too, in {profile_variable()}"
    for variable in PROFILE_VARIABLES:
        if os.environ.get(variable) and not Path(os.environ[variable]).is_file():
            raise UdetError(f"{variable} names a file that does not exist; correct or unset it")
    if reason.startswith("/dev/shm"):
        raise UdetError(f"{reason}; in Docker, pass --shm-size=1g or --ipc=host")
    return f"yours is used: {reason}"
